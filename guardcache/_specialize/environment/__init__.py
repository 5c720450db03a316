"""The automatic guards: on all that a function and its callees read besides their arguments.

A path such as `config.sizes[0]` is followed step by step, and only its end is guarded as a whole,
which may find more to guard. Each guard also adds a canonical form to the key.

    walk            the guards and forms so far, and the queues of what is still to be visited
    packages        which packages are searched, and which are libraries, trusted not to change
    specified       which variables `globals` has given a spec
    paths           from a global or a cell to the end of a path
    functions       a function's code, defaults and source, and the paths that it reads
    annotations     what stands in an annotation
    namespaces      a module or a class, and the attributes that code reads from unknown owners
    user_classes    the members and special methods of the user's own classes
    instances       any other object: its items, its attributes and its class
    wrappers        the user's code inside a library's object
"""

import types
from collections.abc import Mapping

from guardcache._inspect import kinds
from guardcache._inspect.lookup import ABSENT, instance_dict
from guardcache._inspect.packages import package_of
from guardcache._inspect.reads import names_in_template
from guardcache._inspect.sourced import Sourced
from guardcache._specialize.canonical import Form, digest, form_of, join
from guardcache._specialize.classifier import Classifier
from guardcache._specialize.environment.functions import guard_fields, guard_function, guard_reads
from guardcache._specialize.environment.instances import guard_instance
from guardcache._specialize.environment.namespaces import guard_attributes, guard_namespace
from guardcache._specialize.environment.packages import Packages
from guardcache._specialize.environment.specified import Specified
from guardcache._specialize.environment.walk import Captured, Walk
from guardcache._specialize.objects import libraries
from guardcache._specialize.objects.stable_forms import language_of, registered_form
from guardcache._specialize.specs import Const, Spec
from guardcache._support.extent import TooLarge
from guardcache.core import (
    Dispatcher,
    ExprNodeBase,
    FunctionExprNode,
    GuardNodeBase,
    function_of,
    operands_of,
)


class Environment:
    """Walks what `function` can reach."""

    def __init__(
        self, function: types.FunctionType, captured: Captured, specs: Mapping[str, Spec]
    ) -> None:
        self._function = function
        self.walk = Walk(captured, Packages(), Specified(function, specs))
        self._taken = 0  # how many of the walk's guards `take` has given
        self._search([], is_new=True)

    def follow(self, arguments: list[Sourced]) -> None:
        """Go on into the functions, classes and modules that a call was given."""
        self._search(arguments, is_new=False)

    def take(self) -> tuple[list[GuardNodeBase], Form]:
        """The guards that are new since the last call, and one form for them."""
        nodes, forms = self.walk.assumptions.nodes()[self._taken :], self.walk.forms
        self._taken, self.walk.forms = self._taken + len(nodes), []
        return nodes, digest(join("environment", forms))

    def _search(self, arguments: list[Sourced], is_new: bool) -> None:
        packages = self.walk.packages
        while True:
            try:
                if is_new:
                    self._start()
                self.walk.origin = None
                self.walk.queue(*arguments)
                _empty_queues(self.walk)
            except Exception:  # a large package reaches objects that raise at a mere look
                if not packages.give_up_on_installed():
                    raise
            else:
                if packages.is_consistent():
                    return
            packages.restart()
            self.walk = Walk(self.walk.captured, packages, self.walk.specified)
            self._taken, is_new = 0, True

    def _start(self) -> None:
        walk, function = self.walk, self._function
        walk.subject = Sourced(function, FunctionExprNode())
        walk.packages.add_kernel(function)
        walk.add_to_key(form_of((function.__qualname__, function.__code__)))
        for package in sorted(walk.packages.unsearchable):
            walk.report_unguarded(f"the package {package} cannot be searched")
        guard_reads(walk, walk.subject)


def _empty_queues(walk: Walk) -> None:
    while True:
        while walk.pending:
            found, walk.origin = walk.pending.popleft()
            try:
                _guard_whole(walk, found)
            except TooLarge as error:
                raise ValueError(
                    f"what {_root_of(found.source)} leads to cannot be guarded: {error}. Pass it "
                    "as an argument, or use on_global_change='ignore'"
                ) from None
        while walk.pending_structs:
            guard_fields(walk, walk.pending_structs.popleft())
        for owner, guarded in walk.namespaces:
            guard_attributes(walk, owner, guarded)
        while walk.documented and ("__doc__" in walk.attributes or "getdoc" in walk.names):
            walk.queue(walk.documented.pop().attribute("__doc__"))
        if not walk.pending:
            return


def _root_of(expr: ExprNodeBase) -> ExprNodeBase:
    while operands_of(expr):
        expr = operands_of(expr)[0]
    return expr


def _guard_whole(walk: Walk, found: Sourced) -> None:
    walk.subject, spec = found, walk.specified.by_source.get(found.source)
    if spec is None or found.value is ABSENT:
        _guard_automatically(walk, found)
    else:
        _guard_by_spec(walk, found, spec)


def _guard_automatically(walk: Walk, found: Sourced) -> None:
    value, cls = found.value, type(found.value)
    walk.is_reflective |= libraries.is_reflective(value)
    if value is ABSENT:
        walk.absent(found)
    elif kinds.is_plain(value):
        walk.same_value(found)
        walk.attributes.update(names_in_template(value))
    elif not walk.visit(found):
        return
    elif registered_form(value) is not None:
        _guard_by_spec(walk, found, Const())
        if not walk.is_library(cls):  # the methods that code calls by name
            walk.queue_attributes(found.cls())
    elif isinstance(value, types.FunctionType) and _is_searched(walk, value):
        walk.packages.count_function(value)
        guard_function(walk, found)
    elif cls in libraries.WRAPPER_FIELDS:
        if issubclass(cls, Dispatcher):
            walk.packages.add_kernel(function_of(value))
        walk.queue(*map(found.attribute, libraries.WRAPPER_FIELDS[cls]))
        if instance_dict(value):
            walk.queue_attributes(found)
    elif kinds.is_bound(value):
        walk.add_to_key(value.__name__)
        walk.queue(found.attribute("__self__"))
    elif isinstance(value, type | types.ModuleType):
        guard_namespace(walk, found)
    else:
        guard_instance(walk, found)


def _is_searched(walk: Walk, function: types.FunctionType) -> bool:
    """So is an installed helper in a kernel language, unless it is one of the language's own."""
    return not walk.is_library(function) or language_of(function) not in (
        None,
        package_of(function),
    )


def _guard_by_spec(walk: Walk, found: Sourced, spec: Spec) -> None:
    """Guard it as if it were an argument."""
    classifier = Classifier("globals", walk.origin)
    classifier.argument(found.source, found.value, spec)
    for guard, source in classifier.checks:
        walk.assumptions.also(source, guard)
    walk.add_to_key(join("classed", classifier.forms))
    for each in classifier.to_follow:
        if each.source == found.source:  # which must not go by its spec again
            _guard_automatically(walk, each)
        else:
            walk.queue(each)
