"""The automatic guards: on all that a function and its callees read besides their arguments.

A path such as `config.sizes[0]` is followed step by step, and only its end is guarded in full:
by `functions`, `namespaces` or `instances`, each of which may find more to guard.
"""

import types
from typing import Any

from guardcache._inspect import kinds
from guardcache._inspect.usage import names_in_template
from guardcache._specialize.canonical import form_of
from guardcache._specialize.environment.functions import guard_fields, guard_function, guard_reads
from guardcache._specialize.environment.instances import guard_instance
from guardcache._specialize.environment.namespaces import guard_loose_names, guard_namespace
from guardcache._specialize.environment.walk import Captured, Walk
from guardcache._specialize.ledger import ABSENT, Ledger, Part
from guardcache._specialize.objects import libraries
from guardcache._support.extent import TooLarge
from guardcache.core import (
    AttributeExprNode,
    Dispatcher,
    ExprNodeBase,
    FunctionExprNode,
    function_of,
    operands_of,
)

_MAX_ADOPTED_FUNCTIONS = 250  # past that it is a whole library, and each hit would be slow


class Environment:
    """Walks what `function` can reach, and writes a check for each thing into `ledger`."""

    def __init__(self, function: types.FunctionType, captured: Captured) -> None:
        self._function = function
        self._refused: set[str] = set()
        self._walk = Walk(captured, set(), self._refused)
        self._search([], is_new=True)

    @property
    def ledger(self) -> Ledger:
        return self._walk.ledger

    @property
    def files(self) -> dict[str, object]:
        return self._walk.files

    def follow(self, arguments: list[Part]) -> None:
        """Go on into the functions, classes and modules that a call was given."""
        self._search(arguments, is_new=False)

    def _search(self, arguments: list[Part], is_new: bool) -> None:
        while True:
            walk = self._walk
            try:
                if is_new:
                    self._start(walk)
                walk.ledger.origin = None
                for expr, value in arguments:
                    walk.later(expr, value)
                _settle(walk)
            except Exception:  # a large package reaches objects that raise at a mere look
                if not walk.adopted:
                    raise
                self._refused |= walk.adopted
                walk.own_packages -= walk.adopted
            else:
                if walk.libraries.isdisjoint(walk.own_packages):
                    return
            # Start again, as a package has changed sides since it was first met.
            self._walk = Walk(walk.captured, walk.own_packages, self._refused)
            self._walk.adopted, is_new = walk.adopted - self._refused, True

    def _start(self, walk: Walk) -> None:
        walk.adopt(self._function)
        walk.ledger.note(form_of((self._function.__qualname__, self._function.__code__)))
        for package in sorted(self._refused):
            walk.ledger.note(None)
            walk.ledger.blind_spots.append(f"the package {package} cannot be searched")
        guard_reads(walk, FunctionExprNode(), self._function)


def _settle(walk: Walk) -> None:
    while True:
        while walk.pending:
            (expr, value), walk.ledger.origin = walk.pending.popleft()
            try:
                _guard_whole(walk, expr, value)
            except TooLarge as error:
                raise ValueError(
                    f"what {_root_of(expr)} leads to cannot be guarded: {error}. Pass it as an "
                    "argument, or use on_global_change='ignore'"
                ) from None
        while walk.structs:
            guard_fields(walk, *walk.structs.popleft())
        for expr, owner, guarded in walk.open_objects:
            guard_loose_names(walk, expr, owner, guarded)
        if not walk.pending:
            return


def _root_of(expr: ExprNodeBase) -> ExprNodeBase:
    while operands_of(expr):
        expr = operands_of(expr)[0]
    return expr


def _guard_whole(walk: Walk, expr: ExprNodeBase, value: Any) -> None:
    ledger, cls = walk.ledger, type(value)
    walk.is_reflective |= libraries.is_reflective(value)
    if value is ABSENT:
        ledger.absent(expr)
    elif kinds.is_plain(value):
        ledger.same_value(expr, value)
        walk.loose_names.update(names_in_template(value))
    elif not ledger.meet(expr, value):
        return
    elif isinstance(value, types.FunctionType) and not walk.is_library(value):
        walk.adopted_functions += kinds.package_of(value) in walk.adopted
        if walk.adopted_functions > _MAX_ADOPTED_FUNCTIONS:
            raise TooLarge(f"it reaches more than {_MAX_ADOPTED_FUNCTIONS} functions")
        guard_function(walk, expr, value)
    elif cls in libraries.HOLDERS:
        if cls is Dispatcher:
            walk.adopt(function_of(value))
        for name in libraries.HOLDERS[cls]:
            walk.later(AttributeExprNode(expr, name), getattr(value, name))
        if kinds.namespace_of(value):
            walk.leave_open(expr, value)
    elif kinds.is_bound(value):
        ledger.note(value.__name__)
        walk.later(AttributeExprNode(expr, "__self__"), value.__self__)
    elif isinstance(value, type | types.ModuleType):
        guard_namespace(walk, expr, value)
    else:
        guard_instance(walk, expr, value)
