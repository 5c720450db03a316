import runpy
from pathlib import Path

import numpy as np

from guardcache._ops import registry

GENERATOR = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "make_operators.py"))


def test_the_list_of_operators_is_current():
    page = GENERATOR["PAGE"].read_text(encoding="utf-8")
    assert "`np.tensordot`" in page
    assert page == GENERATOR["current_page"](), "run `python docs/make_operators.py`"


def test_a_function_that_this_numpy_lacks_is_still_listed(monkeypatch):
    monkeypatch.delattr(np, "tensordot")
    monkeypatch.setattr(registry, "FUNCTIONS", {})
    before = GENERATOR["table"]()
    rule = registry.DECLARED.pop("np.tensordot")
    registry.rule_for("tensordot")(rule)
    assert not registry.FUNCTIONS
    assert GENERATOR["table"]() == before
