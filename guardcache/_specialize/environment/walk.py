"""The state of one walk over all that a function can reach."""

import collections
import types
from typing import Any

from guardcache._inspect import kinds
from guardcache._inspect.usage import Step
from guardcache._specialize.environment.packages import packages_behind
from guardcache._specialize.environment.paths import take_step
from guardcache._specialize.ledger import Ledger, Part
from guardcache.core import ExprNodeBase

# By function: the variables around it that only its annotations name, as its decorator saw them.
Captured = dict[types.FunctionType, dict[str, object]]


class Walk:
    """What has been found so far, and what is still to be visited."""

    def __init__(self, captured: Captured, own_packages: set[str], refused: set[str]) -> None:
        self.ledger = Ledger()
        self.own_packages = set(own_packages)
        self.adopted: set[str] = set()  # installed ones, of kernels that are behind a wrapper
        self.adopted_functions = 0
        self._refused = refused  # adopted ones that could not be searched
        self.libraries: set[str] = set()  # the packages that have been taken on trust
        self.captured = captured
        self.files: dict[str, object] = {}  # the stamp of each whose source was read
        self.pending: collections.deque[tuple[Part, str | None]] = collections.deque()
        self.readers: dict[tuple[int, int], ExprNodeBase] = {}  # a function for each namespace
        self.loose_names: set[str] = set()
        self.optional_names: set[str] = set()  # loose names whose absence is no error
        self.mentioned_names: set[str] = set()  # those that are assigned to as well
        self.is_reflective = False
        self.open_objects: list[tuple[ExprNodeBase, Any, set[str]]] = []
        self.structs: collections.deque[tuple[ExprNodeBase, type]] = collections.deque()
        self._met_structs: dict[int, type] = {}

    def later(self, expr: ExprNodeBase, value: object) -> None:
        """Have the value guarded as a whole."""
        self.pending.append(((expr, value), self.ledger.origin))

    def leave_open(self, expr: ExprNodeBase, owner: object) -> None:
        """Have those of its attributes guarded whose names turn up in any code."""
        self.open_objects.append((expr, owner, set()))

    def later_fields(self, expr: ExprNodeBase, cls: type) -> None:
        """Have the annotations of its fields guarded, if it has any."""
        is_annotated = any(str(name).startswith("__annotat") for name in list(vars(cls)))
        if is_annotated and id(cls) not in self._met_structs and not self.is_library(cls):
            self._met_structs[id(cls)] = cls
            self.structs.append((expr, cls))

    def adopt(self, kernel: object) -> None:
        """Search the package of a function that is compiled, and of those that it forwards to."""
        self.own_packages.add(kinds.package_of(kernel))
        found = packages_behind(kernel) - self.own_packages - self._refused
        self.adopted |= found
        self.own_packages |= found

    def is_library(self, value: object) -> bool:
        package = kinds.package_of(value)
        if package in self.own_packages or not kinds.is_installed(value):
            return False
        self.libraries.add(package)
        return True

    def follow_path(self, expr: ExprNodeBase, value: Any, steps: tuple[Step, ...]) -> None:
        for position, step in enumerate(steps):
            reached = take_step(self.ledger, expr, value, step)
            if reached is None:
                rest = [str(step.key) for step in steps[position:] if step.is_attribute]
                self.loose_names.update(rest)
                break
            expr, value = reached
        self.later(expr, value)
