"""What was released stays. A line of surface.txt may change only so that old calls still work."""

import pytest

from tests.release import surface

COMPILED = {
    title: stub
    for title, value in surface.exported()
    if isinstance(value, type) and (stub := surface.constructor_in_stub(value)) and stub.args
}


def test_no_public_name_or_signature_has_changed():
    assert sorted(set(surface.pinned()) - set(surface.current())) == []


def test_every_exported_name_and_flag_is_pinned():
    pinned = {line.partition("(")[0] for line in surface.pinned()}
    new = {*dict(surface.exported()), *surface.flags()} - pinned
    assert not new, "if these are meant to be public, run `python tests/release/surface.py`"


@pytest.mark.parametrize("title", COMPILED)
def test_a_compiled_class_takes_the_keywords_in_its_stub(title):
    cls, stub = dict(surface.exported())[title], COMPILED[title]
    keywords = dict.fromkeys(each.arg for each in (*stub.args, *stub.kwonlyargs))
    # The first keyword that is not known is the one that the error names.
    with pytest.raises(TypeError, match="unexpected keyword argument 'unknown'"):
        cls(**keywords, unknown=None)
