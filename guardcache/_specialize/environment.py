"""The automatic guards: on all that a function and its callees read besides their arguments.

A path such as `config.sizes[0]` is followed step by step, and only its end is guarded in full.
Where a module or a class is the end, code may go on to read any attribute of it through a local
variable, so it gets a guard for each attribute name that such code has.
"""

import collections
import enum
import functools
import importlib.util
import sys
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from guardcache._specialize import kinds, libraries
from guardcache._specialize.forms import class_name, form_of
from guardcache._specialize.ledger import ABSENT, OPAQUE, Ledger, Part, class_entry, stored
from guardcache._specialize.paths import COLLECTIONS, take_step
from guardcache._specialize.reads import Import, Path, Step, reads_of
from guardcache.core import (
    AttributeExprNode,
    CallExprNode,
    CellExprNode,
    ConstantExprNode,
    DictKeysMatchGuard,
    Dispatcher,
    ExprNodeBase,
    ExternVarExprNode,
    FunctionExprNode,
    FunctionGlobalExprNode,
    FunctionMatchGuard,
    GlobalVarExprNode,
    ItemExprNode,
    LengthMatchGuard,
    LocalVarExprNode,
    StoredAttributeExprNode,
    TypeExprNode,
    ValueMatchGuard,
)
from guardcache.frameworks import describe_tensor

_MODULES = ExternVarExprNode("sys.modules", sys.modules)
_LAZY_IMPORT = getattr(types, "LazyImportType", ())
_UNTRACEABLE_BUILTINS = {"globals", "eval", "exec", "__import__"}


class Environment:
    """Walks what `function` can reach, and writes a check for each thing into `ledger`."""

    def __init__(self, function: types.FunctionType) -> None:
        self.ledger = Ledger()
        self._own_packages = {kinds.package_of(function)}
        self._pending: collections.deque[tuple[Part, str | None]] = collections.deque()
        self._readers: dict[tuple[int, int], ExprNodeBase] = {}  # a function for each namespace
        self._loose_names: set[str] = set()
        self._is_reflective = False
        self._open_objects: list[tuple[ExprNodeBase, Any, set[str]]] = []
        self.ledger.note(form_of((function.__qualname__, function.__code__)))
        self._read_body(FunctionExprNode(), function)
        self._settle()

    def follow(self, arguments: Iterable[Part]) -> None:
        """Go on into the functions, classes and modules that a call was given."""
        self.ledger.origin = None
        for expr, value in arguments:
            self._later(expr, value)
        self._settle()

    def _later(self, expr: ExprNodeBase, value: object) -> None:
        self._pending.append(((expr, value), self.ledger.origin))

    def _settle(self) -> None:
        while True:
            while self._pending:
                (expr, value), self.ledger.origin = self._pending.popleft()
                self._guard_whole(expr, value)
            for expr, owner, guarded in self._open_objects:
                self._guard_loose_names(expr, owner, guarded)
            if not self._pending:
                return

    def _is_library(self, value: object) -> bool:
        return kinds.is_installed(value) and kinds.package_of(value) not in self._own_packages

    # Functions

    def _read_body(self, expr: ExprNodeBase, function: types.FunctionType) -> None:
        code = function.__code__
        reads = reads_of(code)
        self._loose_names.update(reads.loose_names)
        for path, line in reads.paths.items():
            self.ledger.origin = f"{code.co_filename}:{line}"
            find = self._find_global if path.scope == "global" else self._find_cell
            self._walk(*find(expr, function, path), path.steps)
        for statement in reads.imports:
            self._guard_import(function, statement)

    def _find_cell(self, expr: ExprNodeBase, function: types.FunctionType, path: Path) -> Part:
        is_root = isinstance(expr, FunctionExprNode)
        found = LocalVarExprNode(path.name) if is_root else CellExprNode(expr, path.name)
        cell = (function.__closure__ or ())[function.__code__.co_freevars.index(path.name)]
        try:
            return found, cell.cell_contents
        except ValueError:
            return found, ABSENT

    def _find_global(self, expr: ExprNodeBase, function: Any, path: Path) -> Part:
        name, names, builtins = path.name, function.__globals__, function.__builtins__
        if isinstance(names.get(name), _LAZY_IMPORT):
            eval(name, names)  # reading it puts the real object in its place
        if name not in names and name in _UNTRACEABLE_BUILTINS:
            self.ledger.note(None)
            self.ledger.blind_spots.append(f"{function.__qualname__} uses {name}()")
        reader = self._readers.setdefault((id(names), id(builtins)), expr)
        is_root = isinstance(reader, FunctionExprNode)
        found = GlobalVarExprNode(name) if is_root else FunctionGlobalExprNode(reader, name)
        return found, names.get(name, builtins.get(name, ABSENT))

    def _guard_import(self, function: types.FunctionType, statement: Import) -> None:
        names = function.__globals__
        try:
            __import__(statement.name, names, None, statement.members, statement.level)
            relative = "." * statement.level + statement.name
            name = importlib.util.resolve_name(relative, names.get("__package__"))
        except Exception:  # perhaps in a branch that is never taken
            name = statement.name
        for module in dict.fromkeys([name, name.partition(".")[0]]):
            self._later(
                ItemExprNode(_MODULES, ConstantExprNode(module)), sys.modules.get(module, ABSENT)
            )

    def _guard_function(self, expr: ExprNodeBase, function: types.FunctionType) -> None:
        self.ledger.check(FunctionMatchGuard(function), expr, form_of(function.__code__))
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):  # more defaults would only let more calls succeed
                self._later(AttributeExprNode(expr, name), getattr(function, name))
        if vars(function):
            self._open_objects.append((expr, function, set()))
        self._read_body(expr, function)

    def _walk(self, expr: ExprNodeBase, value: Any, steps: tuple[Step, ...]) -> None:
        for position, step in enumerate(steps):
            reached = take_step(self.ledger, expr, value, step)
            if reached is None:
                rest = [str(step.key) for step in steps[position:] if step.is_attribute]
                self._loose_names.update(rest)
                break
            expr, value = reached
        self._later(expr, value)

    # Whole values

    def _guard_whole(self, expr: ExprNodeBase, value: Any) -> None:
        ledger, cls = self.ledger, type(value)
        self._is_reflective |= libraries.is_reflective(value)
        if value is ABSENT:
            ledger.absent(expr)
        elif kinds.is_plain(value):
            ledger.same_value(expr, value)
        elif not ledger.meet(expr, value):
            return
        elif isinstance(value, types.FunctionType) and not self._is_library(value):
            self._guard_function(expr, value)
        elif cls in libraries.HOLDERS:
            if cls is Dispatcher:
                self._own_packages.add(kinds.package_of(value._function))
            for name in libraries.HOLDERS[cls]:
                self._later(AttributeExprNode(expr, name), getattr(value, name))
        elif kinds.is_bound(value):
            ledger.note(value.__name__)
            self._later(AttributeExprNode(expr, "__self__"), value.__self__)
        elif isinstance(value, type | types.ModuleType):
            self._guard_namespace(expr, value)
        else:
            self._guard_object(expr, value)

    def _guard_namespace(self, expr: ExprNodeBase, owner: Any) -> None:
        is_library = self._is_library(owner)
        if isinstance(owner, types.ModuleType):
            self.ledger.note(form_of(owner))
        elif is_library:
            self.ledger.note(form_of(owner) or (None if "<locals>" in owner.__qualname__ else ""))
            self.ledger.note(class_name(owner))
            return
        else:
            self.ledger.note(class_name(owner))
            if not self._is_library(type(owner)):
                self._later(TypeExprNode(expr), type(owner))
            if isinstance(owner, enum.EnumType):
                self.ledger.note(form_of(dict(owner.__members__)))
            for index, base in enumerate(owner.__bases__):  # `super()` finds what a name hides
                if base is not object:
                    bases = AttributeExprNode(expr, "__bases__")
                    self._later(ItemExprNode(bases, ConstantExprNode(index)), base)
            # Syntax calls special methods unnamed, and a library's base class may call any.
            has_library_base = any(map(self._is_library, owner.__mro__[:-1]))
            for name, member in list(vars(owner).items()):
                if (has_library_base or _is_special(name)) and self._is_written_method(member):
                    self._later(*_member(expr, owner, name))
        self._open_objects.append((expr, owner, set()))

    def _is_written_method(self, member: object) -> bool:
        function = member.__func__ if isinstance(member, staticmethod | classmethod) else member
        if not isinstance(function, types.FunctionType) or self._is_library(function):
            return False
        return function.__code__.co_name != "__annotate__" and not (
            function.__code__.co_qualname.startswith("__create_fn__")  # made by `dataclass`
        )

    def _guard_loose_names(self, expr: ExprNodeBase, owner: Any, guarded: set[str]) -> None:
        """Guard the attributes of `owner` that code may read through a local variable."""
        is_class, is_module = isinstance(owner, type), isinstance(owner, types.ModuleType)
        is_own = (is_class or is_module) and not self._is_library(owner)
        members = dict(vars(owner) if is_class else kinds.namespace_of(owner))
        names = set(self._loose_names)
        if is_own and (self._is_reflective or "__dict__" in names):
            names.update(members)
            if "__dict__" not in guarded:
                guarded.add("__dict__")
                count = LengthMatchGuard(len(members))
                self.ledger.check(count, AttributeExprNode(expr, "__dict__"), "")
        for name in sorted(name for name in names - guarded if not _is_special(name)):
            guarded.add(name)
            if is_class:
                self._guard_member(expr, owner, name)
            elif is_own or name in members:
                self._walk(expr, owner, (Step(True, name),))

    def _guard_member(self, expr: ExprNodeBase, cls: type, name: str) -> None:
        source = next((base for base in cls.__mro__ if name in vars(base)), None)
        if source is None:
            return
        found, member = _member(expr, cls, name)
        is_accessor = hasattr(type(member), "__get__") and not callable(member)
        is_inert = (
            is_accessor and type(member) not in libraries.HOLDERS and self._is_library(type(member))
        )
        if is_inert or self._is_library(source):
            self.ledger.same_object(found, member)
        else:
            self._later(found, member)

    def _guard_object(self, expr: ExprNodeBase, value: Any) -> None:
        cls = type(value)
        is_own = not self._is_library(cls)
        if is_own:
            self._later(TypeExprNode(expr), cls)
        if isinstance(value, enum.Enum):
            self.ledger.note(form_of(value))
            for name, held in list(vars(value).items()):
                if _is_member_state(name, held):
                    self._later(AttributeExprNode(expr, name), held)
            return
        if isinstance(value, np.ndarray):
            self.ledger.same_value(expr, value)
            return
        has_state = is_own or cls is types.SimpleNamespace
        if isinstance(value, collections.defaultdict):
            self._later(AttributeExprNode(expr, "default_factory"), value.default_factory)
        if libraries.is_mutable_tensor(value):
            state = CallExprNode(libraries.tensor_state, expr)
            self.ledger.check(ValueMatchGuard(libraries.tensor_state(value)), state, None)
        if isinstance(value, COLLECTIONS):
            self._guard_items(expr, value)
        elif isinstance(value, int | float | str | bytes):
            self.ledger.note(form_of(value))
        elif libraries.is_filled_by_user(value) and not is_own:
            self.ledger.note(form_of(cls))
            has_state = True
        elif has_state:
            bases = [base for base in cls.__mro__[:-1] if base is not types.SimpleNamespace]
            if not all(map(kinds.is_python_class, bases)):
                self.ledger.note(None)  # it has state that Python does not show
        else:
            self._guard_library_object(expr, value)
        if has_state:
            self._guard_state(expr, value)

    def _guard_items(self, expr: ExprNodeBase, value: Any) -> None:
        items: Iterable[tuple[object, object]]
        exact: Callable[[Any], Any] = dict if isinstance(value, Mapping) else tuple
        if type(value) not in (dict, list, tuple):
            expr = CallExprNode(exact, expr)
        snapshot = exact(value)
        if kinds.is_plain(snapshot) and type(value) not in (dict, list, tuple):
            self.ledger.same_value(expr, snapshot)
            return
        if isinstance(snapshot, dict):
            self.ledger.check(DictKeysMatchGuard(snapshot), expr, form_of(tuple(snapshot)))
            items = snapshot.items()
            if not kinds.is_plain(tuple(snapshot)):
                for index, key in enumerate(snapshot):
                    keys = CallExprNode(tuple, expr)
                    self._later(ItemExprNode(keys, ConstantExprNode(index)), key)
        else:
            has_order = not isinstance(value, set | frozenset)
            self.ledger.check(LengthMatchGuard(len(snapshot)), expr, "" if has_order else None)
            items = enumerate(snapshot)
        for key, item in items:
            self._later(ItemExprNode(expr, ConstantExprNode(key)), item)

    def _guard_state(self, expr: ExprNodeBase, value: object) -> None:
        state = dict(kinds.namespace_of(value))
        if class_entry(type(value), "__dict__") is not ABSENT:
            names = AttributeExprNode(expr, "__dict__")
            self.ledger.check(DictKeysMatchGuard(state), names, form_of(tuple(state)))
            for name, held in state.items():
                if type(name) is str and stored(value, name) is held:
                    self._later(StoredAttributeExprNode(expr, name), held)
                else:
                    self._later(ItemExprNode(names, ConstantExprNode(name)), held)
        for base in type(value).__mro__:
            for name, member in vars(base).items():
                if isinstance(member, types.MemberDescriptorType) and not _is_special(name):
                    self._later(AttributeExprNode(expr, name), getattr(value, name, ABSENT))

    def _guard_library_object(self, expr: ExprNodeBase, value: Any) -> None:
        """Trust it to stay as it is, but for the user's functions that it wraps."""
        members = dict(kinds.namespace_of(value))
        if "py_func" in members:  # Numba compiles it into its callers, wherever it comes from
            self._own_packages.add(kinds.package_of(members["py_func"]))
        wrapped: list[Part] = [
            (AttributeExprNode(expr, name), held)
            for name, held in members.items()
            if callable(value) and self._is_own_code(held)
        ]
        if isinstance(value, types.FunctionType):
            cells = [Path("cell", name, ()) for name in value.__code__.co_freevars]
            found = [self._find_cell(expr, value, cell) for cell in cells]
            wrapped += [part for part in found if self._is_own_code(part[1])]
        if libraries.is_single_dispatch(value):
            wrapped.append((AttributeExprNode(expr, "registry"), members["registry"]))
        for part in wrapped:
            self._later(*part)
        self.ledger.note(libraries.wrapper_form(value, members) if wrapped else form_of(value))
        if describe_tensor(value) is None and libraries.is_buffer(value):
            self.ledger.same_value(CallExprNode(bytes, expr), bytes(value))
        if members and not kinds.is_code(value):
            self._open_objects.append((expr, value, set()))

    def _is_own_code(self, value: object) -> bool:
        if isinstance(value, types.FunctionType):
            inner = vars(value).get("__wrapped__")
            return not self._is_library(value) or (inner is not value and self._is_own_code(inner))
        if isinstance(value, type | types.ModuleType) or not kinds.is_code(value):
            return False
        inner = kinds.namespace_of(value).get("__wrapped__")
        return isinstance(value, functools.partial) or self._is_own_code(inner)


def _member(expr: ExprNodeBase, cls: type, name: str) -> Part:
    """A class's entry, unbound, even if its metaclass intercepts reads."""
    if (member := stored(cls, name)) is not OPAQUE:
        return StoredAttributeExprNode(expr, name), member
    return CallExprNode(class_entry, expr, ConstantExprNode(name)), class_entry(cls, name)


def _is_member_state(name: str, held: object) -> bool:
    """Whether this attribute of an enum's member can change, and is not the enum's bookkeeping."""
    if name == "_value_":
        return not isinstance(held, int | float | str | bytes | types.NoneType)
    return not (name.startswith("_") and name.endswith("_"))


def _is_special(name: object) -> bool:
    return not isinstance(name, str) or (name.startswith("__") and name.endswith("__"))
