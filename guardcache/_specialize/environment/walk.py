"""The state of one walk over all that a function can reach."""

import collections
import types

from guardcache._inspect.assumptions import Assumptions
from guardcache._inspect.sourced import Sourced
from guardcache._specialize.canonical import Form, KeyProblem, class_name, form_of, join
from guardcache._specialize.environment.packages import Packages
from guardcache._specialize.environment.specified import Specified
from guardcache._specialize.problems import without_form
from guardcache.core import (
    AbsenceGuard,
    ConstantExprNode,
    ExprNodeBase,
    GuardBase,
    IdMatchGuard,
    TypeMatchGuard,
    ValueMatchGuard,
)

# By function: the variables around it that only its annotations name, as its decorator saw them.
Captured = dict[types.FunctionType, dict[str, object]]


class Walk:
    """What has been found so far, and what is still to be visited."""

    def __init__(self, captured: Captured, packages: Packages, specified: Specified) -> None:
        self.captured, self.packages, self.is_library = captured, packages, packages.is_library
        self.specified = specified
        self.origin: str | None = None  # the line that the next guards are blamed on
        self.subject = Sourced.constant(None)  # the value that a missing form is blamed on
        self.assumptions = Assumptions(lambda: self.origin)
        self.forms: list[Form] = []
        self.unguarded: list[str] = []  # the reasons why some globals may have no guard
        self.files: dict[str, object] = {}  # the stamp of each whose source was read
        self.readers: dict[tuple[int, int], ExprNodeBase] = {}  # a function for each namespace
        # The fields of `Reads`, gathered from all the code that has been met.
        self.attributes: set[str] = set()
        self.optional_attributes: set[str] = set()
        self.names: set[str] = set()
        self.is_reflective = False
        self.pending: collections.deque[tuple[Sourced, str | None]] = collections.deque()
        self.pending_structs: collections.deque[Sourced] = collections.deque()
        self.namespaces: list[tuple[Sourced, set[str]]] = []  # with the names that have guards
        self.documented: list[Sourced] = []  # those whose `__doc__` has no guard, as none reads it
        self._visited: dict[int, tuple[int, object]] = {}
        self._structs: dict[int, type] = {}

    def queue(self, *values: Sourced) -> None:
        """Have each value guarded as a whole."""
        self.pending += [(value, self.origin) for value in values]

    def queue_attributes(self, owner: Sourced) -> None:
        """Have those of its attributes guarded whose names turn up in any code."""
        self.namespaces.append((owner, set()))

    def queue_fields(self, struct: Sourced) -> None:
        """Have the annotations of a class's fields guarded, if it has any."""
        cls = struct.value
        is_annotated = any(str(name).startswith("__annotat") for name in list(vars(cls)))
        if is_annotated and id(cls) not in self._structs and not self.is_library(cls):
            self._structs[id(cls)] = cls
            self.pending_structs.append(struct)

    def add_to_key(self, form: Form) -> None:
        if form is None:
            form = without_form(self.subject, "globals", self.origin)
        self.forms.append(form)

    def report_unguarded(self, reason: str) -> None:
        remedy = "name what it needs directly, so that the search can follow"
        self.add_to_key(KeyProblem(f"{reason}, so not all that is read is known: {remedy}"))
        self.unguarded.append(reason)

    def check(self, guard: GuardBase, source: ExprNodeBase, form: Form) -> None:
        self.assumptions.also(source, guard)
        self.add_to_key(join(getattr(source, "attr_name", ""), [form]))

    def absent(self, found: Sourced) -> None:
        self.check(AbsenceGuard(), found.source, "absent")

    def same_type(self, found: Sourced) -> None:
        self.check(TypeMatchGuard(type(found.value)), found.source, class_name(type(found.value)))

    def same_object(self, found: Sourced) -> None:
        if isinstance(found.source, ConstantExprNode):
            self.add_to_key(class_name(type(found.value)))
        else:
            self.check(IdMatchGuard(found.value), found.source, class_name(type(found.value)))

    def same_value(self, found: Sourced) -> None:
        try:
            guard = ValueMatchGuard(found.value)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{found.source} cannot be guarded: {error}. Pass it as an argument, or use "
                "on_global_change='ignore'"
            ) from error
        self.check(guard, found.source, form_of(found.value))

    def visit(self, found: Sourced) -> bool:
        """Guard its identity, and say whether this is the first visit to the object."""
        self.same_object(found)
        is_new = id(found.value) not in self._visited
        number, _ = self._visited.setdefault(id(found.value), (len(self._visited), found.value))
        self.add_to_key(f"object {number}")
        return is_new
