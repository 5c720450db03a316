import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import guardcache


@pytest.fixture
def printed_by():
    """The words that a script prints. It must end in time, with status 0 and without complaint."""

    def run(*parts, options=()):
        script = "\n".join(textwrap.dedent(part) for part in parts)
        done = subprocess.run(
            [sys.executable, *options, "-X", "faulthandler", "-c", script],
            cwd=Path(guardcache.__file__).parents[1],
            env={"PYTHONMALLOC": "debug"} | dict(os.environ),  # which overwrites freed memory
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
        return done.stdout.split()

    return run
