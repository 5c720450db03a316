import sys
import textwrap
import types

import pytest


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
def module(monkeypatch):
    """Make an importable module from source."""

    def make(source, name="kernels", **names):
        made = types.ModuleType(name)
        monkeypatch.setitem(sys.modules, name, made)
        vars(made).update(names)
        exec(compile(textwrap.dedent(source), f"{name}.py", "exec"), vars(made))
        return made

    return make
