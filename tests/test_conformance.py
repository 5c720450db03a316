"""The conformance scenarios, if they are checked out beside the repository."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SUITE = ROOT.parent / "shared" / "conformance"


@pytest.mark.skipif(not SUITE.is_dir(), reason="the conformance suite is not there")
def test_jit_changes_no_behaviour():
    result = subprocess.run(
        [sys.executable, SUITE / "run.py", *sorted(SUITE.glob("cases_*.py"))],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
