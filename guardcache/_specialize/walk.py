"""The state of one walk over all that a function can reach."""

import collections
import types
from typing import Any

from guardcache._specialize import kinds
from guardcache._specialize.ledger import Ledger, Part
from guardcache._specialize.paths import take_step
from guardcache._specialize.reads import Step
from guardcache.core import ExprNodeBase


class Walk:
    """What has been found so far, and what is still to be visited."""

    def __init__(self, function: types.FunctionType) -> None:
        self.ledger = Ledger()
        self.own_packages = {kinds.package_of(function)}
        self.pending: collections.deque[tuple[Part, str | None]] = collections.deque()
        self.readers: dict[tuple[int, int], ExprNodeBase] = {}  # a function for each namespace
        self.loose_names: set[str] = set()
        self.optional_names: set[str] = set()  # loose names whose absence is no error
        self.mentioned_names: set[str] = set()  # those that are assigned to as well
        self.is_reflective = False
        self.open_objects: list[tuple[ExprNodeBase, Any, set[str]]] = []

    def later(self, expr: ExprNodeBase, value: object) -> None:
        """Have the value guarded as a whole."""
        self.pending.append(((expr, value), self.ledger.origin))

    def leave_open(self, expr: ExprNodeBase, owner: object) -> None:
        """Have those of its attributes guarded whose names turn up in any code."""
        self.open_objects.append((expr, owner, set()))

    def is_library(self, value: object) -> bool:
        return kinds.is_installed(value) and kinds.package_of(value) not in self.own_packages

    def follow_path(self, expr: ExprNodeBase, value: Any, steps: tuple[Step, ...]) -> None:
        for position, step in enumerate(steps):
            reached = take_step(self.ledger, expr, value, step)
            if reached is None:
                rest = [str(step.key) for step in steps[position:] if step.is_attribute]
                self.loose_names.update(rest)
                break
            expr, value = reached
        self.later(expr, value)
