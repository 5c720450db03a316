"""Each way of reaching into a host stays in the modules that the manual lists for it."""

import re
from pathlib import Path

import pytest

import guardcache

PACKAGE = Path(guardcache.__file__).parent
SOURCES = {
    path.relative_to(PACKAGE).as_posix(): path.read_text("utf-8")
    for path in PACKAGE.rglob("*")
    if path.suffix in (".py", ".pyx")
}


@pytest.mark.parametrize(
    ("pattern", "places"),
    [
        (r"register_at_fork|_at_fork_reinit|_module_locks", ["_support/forks.py"]),
        (r"sigaction", ["_support/signals.py"]),
        (r"warnings\.(filters|catch_warnings|simplefilter)", ["_support/quiet.py"]),
        (
            r"\btorch(\.\w+)*\._[a-zA-Z]",
            ["frameworks/_torch/", "core/dynamo.pyx", "_support/forks.py", "profiling/others/"],
        ),
        (r"\bjax(\.\w+)*\._[a-z]", ["frameworks/_jax/", "_support/forks.py", "profiling/others/"]),
        (r"\bpaddle(\.\w+)*\._[a-z]", ["frameworks/_paddle/"]),
    ],
)
def test_only_the_listed_modules_use_it(pattern, places):
    users = [name for name, source in SOURCES.items() if re.search(pattern, source)]
    assert users
    assert [name for name in users if not name.startswith(tuple(places))] == []
