"""Switches off one kind of guard. `python -m tests.fuzz.teeth` finds a seed that notices each.

The kind of a guard is its class. That of an expression guard is the function that asks for it.
"""

import ast
import contextlib
import sys
from pathlib import Path
from unittest import mock

from guardcache import _executor as executor
from guardcache import core
from guardcache._inspect import assumptions
from tests.fuzz.differential import MismatchError, check_library, check_numpy, check_torch

TORCH_KINDS = {"TensorClassGuard", "StridesMatchGuard", "assume_equal"}
LIBRARY_KINDS = {"_get", "_is_registered", "_log", "PresenceGuard", "Numbers._assume_outcome"}
_SEARCH_LIMIT = 5000


def _functions(node, prefix=""):
    for each in ast.iter_child_nodes(node):
        if isinstance(each, ast.ClassDef):
            yield from _functions(each, f"{each.name}.")
        elif isinstance(each, ast.FunctionDef):
            yield prefix + each.name, each


def kinds_in_source():
    """Every kind that the executor's source can emit, whether or not a program reaches it."""
    kinds = set()
    for path in [*Path(executor.__file__).parent.rglob("*.py"), Path(assumptions.__file__)]:
        for name, function in _functions(ast.parse(path.read_text())):
            for callee in (ast.unparse(e.func) for e in ast.walk(function) if type(e) is ast.Call):
                if callee.endswith("Guard"):
                    kinds.add(callee.rpartition(".")[2])
                elif callee.endswith(("assume.truth", "self.truth", "ExprGuardNode")):
                    kinds.add(name)
    return kinds - {"Assumptions.truth"}


def _asker():
    frame = sys._getframe(2)
    if frame.f_code is assumptions.Assumptions.truth.__code__:
        frame = frame.f_back
    return frame.f_code.co_qualname


def _labelled_expr_node(test, origin):
    return core.ExprGuardNode(test, origin=_asker())


def _labelled_node(guard, exprs, origin):
    return core.GuardNode(guard, exprs)


@contextlib.contextmanager
def switched_off(kind):
    """Leave the guards of one kind out of new entries. Gives the set of the kinds that came by."""
    translate, emitted = executor.translate, set()

    def translate_without(*args):
        outcome = translate(*args)
        checks = [node for node in outcome.guards if type(node) is not core.DummyGuardNode]
        kinds = [node.origin or type(core.guard_of(node)).__name__ for node in checks]
        emitted.update(kinds)
        kept = [node for node, its_kind in zip(checks, kinds, strict=True) if its_kind != kind]
        outcome.guards = kept or [core.DummyGuardNode()]
        return outcome

    with (
        mock.patch.object(executor, "translate", translate_without),
        mock.patch.object(assumptions, "ExprGuardNode", _labelled_expr_node),
        mock.patch.object(assumptions, "GuardNode", _labelled_node),
    ):
        yield emitted


def check_for(kind):
    if kind in TORCH_KINDS:
        return check_torch
    return check_library if kind in LIBRARY_KINDS else check_numpy


def first_seeds(check, kinds):
    """Yield each kind with the first seed that has a mismatch without it, or with None."""
    missing = set(kinds)
    for seed in range(_SEARCH_LIMIT):
        if not missing:
            return
        with switched_off(None) as emitted:
            check(seed)
        for kind in sorted(emitted & missing):
            try:
                with switched_off(kind):
                    check(seed)
            except MismatchError:
                missing.remove(kind)
                yield kind, seed
    yield from ((kind, None) for kind in missing)


if __name__ == "__main__":
    wanted = set(sys.argv[1:]) or kinds_in_source()
    for check in check_numpy, check_library, check_torch:
        for kind, seed in first_seeds(check, {each for each in wanted if check_for(each) is check}):
            print(f'    "{kind}": {seed},', flush=True)
