import sys
import textwrap
import types

import pytest

from guardcache import specialize
from guardcache._specialize.objects import stable_forms


class Compiler:
    """Records its requests. What it builds gives the number of the build, from 1."""

    def __init__(self):
        self.requests = []

    def __call__(self, request):
        self.requests.append(request)
        number = len(self.requests)
        return lambda *args: number

    @property
    def keys(self):
        return [request.key for request in self.requests]


@pytest.fixture
def compiler():
    return Compiler()


@pytest.fixture
def own_forms(monkeypatch):
    """Start with no stable forms, and leave none behind."""
    monkeypatch.setattr(stable_forms, "_forms", {})


@pytest.fixture
def module(monkeypatch):
    """Make an importable module from source."""

    def make(source, name="kernels", **names):
        made = types.ModuleType(name)
        monkeypatch.setitem(sys.modules, name, made)
        vars(made).update(names)
        exec(compile(textwrap.dedent(source), f"{name}.py", "exec"), vars(made))
        return made

    return make


@pytest.fixture
def assert_rebuilds(compiler):
    """`kernels.kernel` must hit until `change` is run in its module, and then build once more."""

    def check(kernels, change, *args, **options):
        kernel = specialize(compiler, **options)(kernels.kernel)
        assert {kernel(*args) for _ in range(30)} == {1}
        exec(change, vars(kernels))
        assert [kernel(*args), kernel(*args)] == [2, 2]
        first, second = compiler.keys
        assert first is None or first != second

    return check
