"""Reading values from the frame, and what examining one assumes."""

import abc
import operator
import types
from typing import Any

import numpy as np

from guardcache import _ops as ops
from guardcache._executor.errors import Unsupported
from guardcache._executor.state.budget import Budget
from guardcache._executor.state.dynamism import Dynamism
from guardcache._executor.state.frames import SymbolicFrame
from guardcache._executor.state.nesting import require_small_bound
from guardcache._executor.state.path import PathState
from guardcache._executor.state.variables import (
    Class,
    Constant,
    External,
    Function,
    GlobalScope,
    GraphValue,
    Instance,
    Iterator,
    Mapping,
    MappingView,
    Method,
    NewInstance,
    Number,
    OuterCell,
    Range,
    Sequence,
    Slice,
    Tensor,
    Variable,
)
from guardcache._inspect.lookup import is_immutable_class, is_one_of, mro_of, name_of
from guardcache.backends.needs import Needs
from guardcache.core import (
    AbsenceGuard,
    AttributeExprNode,
    CellExprNode,
    ClassEntryExprNode,
    ConstantExprNode,
    ExprNodeBase,
    Frame,
    FunctionMatchGuard,
    IdMatchGuard,
    ItemExprNode,
    LengthMatchGuard,
    LocalVarExprNode,
    TypeExprNode,
    ValueMatchGuard,
    expected_by,
    stored_item,
)
from guardcache.sir import MetaInfo, ValueKind

SCALAR_TYPES = frozenset({type(None), bool, int, float, complex, str, bytes})
_FIXED_TYPES = (types.MethodDescriptorType, types.WrapperDescriptorType, type(np.ndim))
_FIXED_VALUES = (..., NotImplemented, np.issubdtype, np.finfo, np.iinfo)
MAX_PATH_SPELLING = 600
_LONG_TEXT = 10_000

global_scopes = operator.attrgetter("__globals__", "__builtins__")


def _is_fixed_object(value: Any) -> bool:
    """Whether knowing which object this is means knowing all that it does."""
    cls = type(value)
    if cls is types.BuiltinFunctionType:
        owner = value.__self__
        return owner is None or type(owner) is types.ModuleType or is_immutable_class(owner)
    if issubclass(cls, np.dtype):
        return value.base.names is None
    if cls is types.CodeType or is_one_of(cls, _FIXED_TYPES) or is_one_of(value, _FIXED_VALUES):
        return True
    return is_immutable_class(value) or ops.find_function(value) is not None


class Trace(PathState, abc.ABC):
    """What every rule is given: the state of its path, and the ways to learn more of a value."""

    def __init__(self, frame: Frame, dynamism: Dynamism, budget: Budget, needs: Needs) -> None:
        assert frame.code is not None, "only the frame of a call can be translated"
        super().__init__(frame.code, dynamism, budget)
        self.frame = frame
        self.needs = needs
        self.code = frame.code
        self.function: Any = frame.function
        # What is known of classes, by their ids.
        self.class_entries: dict[tuple[int, str, int], External | None] = {}
        self.base_positions: dict[tuple[int, int], int | None] = {}
        self.large_keys: set[type] = set()  # `int` and `Address`, which could be equal

    @abc.abstractmethod
    def call(self, callee: Variable, /, *args: Variable, **kwargs: Variable) -> Variable:
        """Translate a call, and return its result."""

    def tail_call(self, callee: Variable, /, *args: Variable, **kwargs: Variable) -> Variable:
        """Translate a call whose result and errors the rule passes on untouched."""
        return self.call(callee, *args, **kwargs)

    @abc.abstractmethod
    def inline(self, function: Function, arguments: dict[str, Variable]) -> Variable:
        """Translate the body of a function, and return its result."""

    @abc.abstractmethod
    def step(self, frame: SymbolicFrame, may_begin_loop: bool = True) -> None:
        """Run an instruction, or all of the loop or the branch that it begins."""

    @abc.abstractmethod
    def examine_for_framework(self, source: ExprNodeBase, value: object) -> Variable | None:
        """Examine a tensor, an operator or a constant of a framework. None for anything else."""

    def external(self, source: ExprNodeBase, value: object) -> External:
        """Return the one variable for an expression that earlier guards prove to exist."""
        if source not in self.externals:
            self.budget.spend(1)
            self.externals[source] = External(value, source=source)
        return self.externals[source]

    def read(self, source: ExprNodeBase) -> External:
        """Like `external`, where the value is not at hand."""
        return self.external(source, source.eval(self.frame))

    def fetch(self, source: ExprNodeBase) -> External | None:
        """Read an expression that may name nothing, and assume that this stays as it is."""
        if source in self.externals:
            return self.externals[source]
        try:
            value = source.eval(self.frame)
        except (KeyError, IndexError, AttributeError, NameError):
            self.assume.also(source, AbsenceGuard())
            return None
        except LookupError as error:
            raise Unsupported(str(error)) from None
        self.assume.present(source)
        return self.external(source, value)

    def field(self, owner: Variable, name: str) -> External:
        """Read an attribute that the C type of `owner` always has."""
        assert owner.source is not None
        return self.read(AttributeExprNode(owner.source, name))

    def item(self, source: ExprNodeBase, key: object) -> External | None:
        return self.fetch(stored_item(source, key))

    def class_of(self, variable: Variable) -> Class | Constant:
        """Return the class of a variable, assuming nothing else about it."""
        match variable:
            case External(value=value, source=ExprNodeBase() as source):
                if variable.cls is None:
                    self.assume.of_type(source, type(value))
                    variable.cls = self.pinned_class(type(value), TypeExprNode(source))
                return variable.cls
            case Instance() | NewInstance() | Sequence():
                return variable.cls
            case Class(value=value, source=ExprNodeBase() as source):
                is_fixed = type(value) is type  # which cannot be exchanged for another
                return Constant(type) if is_fixed else self.class_of(self.external(source, value))
            case Constant() | Number():
                return Constant(type(variable.value))
            case Slice():
                return Constant(slice)
            case Range():
                return Constant(range)
            case GraphValue():
                return Constant(variable.meta.python_type)
            case Tensor(meta=meta):
                return self.pinned_class(meta.python_type, ConstantExprNode(meta.python_type))
            case Mapping():
                return Constant(dict)
            case Function():
                return Constant(types.FunctionType)
            case Method(function=function) if not isinstance(self.examine(function), Constant):
                return Constant(types.MethodType)
            case MappingView(mapping=mapping, part=part):
                return Constant(type(getattr(mapping.base(), part)()))
            case Iterator(cls=Constant() as cls):
                return cls
        raise Unsupported(f"the type of a {type(variable).__name__.lower()} is needed")

    def examine(self, variable: Variable) -> Variable:
        """Assume enough about a variable to use it. The result is never an External.

        A symbolic number becomes a constant, and so does a slice or a range of such numbers.
        """
        if type(variable) is Number:
            return self.numbers.specialize(variable)
        if type(variable) is Slice:
            return Constant(slice(*map(self.known, variable.bounds)))
        if type(variable) is Range:
            return Constant(range(*map(self.known, variable.bounds)))
        if type(variable) is not External:
            return variable
        if variable.examined is None:
            variable.examined = self._classify(variable)
        return variable.examined

    def symbolic(self, variable: Variable) -> Variable:
        """Examine a variable, but leave a number that varies between calls symbolic."""
        if type(variable) is External and is_one_of(type(variable.value), (int, float)):
            assert variable.source is not None
            if variable.examined is None:
                variable = self.numbers.read(variable.source, variable.value) or variable
        if type(variable) is Number:
            return self.numbers.current(variable)
        return variable if type(variable) is Slice else self.examine(variable)

    def known(self, variable: Variable) -> Any:
        """Return the immutable Python value that a variable has on every call."""
        variable = self.examine(variable)
        if isinstance(variable, Constant):
            return variable.value
        if isinstance(variable, Sequence) and variable.cls.value is tuple:
            items = self.items_of(variable)
            with self.nesting.walk(variable):
                values = tuple([self.known(item) for item in items])
            if any(type(value) in (float, complex) and value != value for value in values):
                raise Unsupported("a tuple that holds NaN compares by identity")
            return values
        if isinstance(variable, Tensor):
            raise Unsupported("a Python value depends on the contents of a tensor")
        if isinstance(variable, GraphValue):
            raise Unsupported("a Python value depends on the contents of an array")
        raise Unsupported(f"{self.describe(variable)} is used where a constant is needed")

    def items_of(self, sequence: Sequence) -> list[Variable]:
        """Return the items as they are now, after every change that reaches this sequence."""
        if sequence.source is not None:
            return self.heap.items_of(sequence, self.external)
        assert sequence.items is not None
        return sequence.items

    def describe(self, variable: Variable) -> str:
        # The place on the stack where a break has left a constant would tell the user nothing.
        is_left = isinstance(variable, Constant) and str(variable.source).startswith("<value ")
        if variable.source is not None and not is_left:
            return f"`{variable.source}`"
        if isinstance(variable, Constant):
            return f"`{getattr(variable.value, '__qualname__', variable.value)}`"
        if isinstance(variable, NewInstance | Sequence):
            return f"a new {name_of(variable.cls.value)}"
        if isinstance(variable, Number):
            return "a number"
        if isinstance(variable, Tensor):
            return "a tensor"
        if isinstance(variable, GraphValue):
            meta = variable.symbol and variable.symbol.meta
            return "a number" if meta and meta.kind is ValueKind.NUMBER else "an array"
        return "a new object"

    def function_at(
        self, source: ExprNodeBase, function: types.FunctionType, code: types.CodeType
    ) -> Function:
        """`code` is the one that is guarded: another thread may have replaced it since."""
        cells = AttributeExprNode(source, "__closure__")
        closure: list[Variable] = []
        for index, name in enumerate(code.co_freevars):
            content = CellExprNode(source, name) if self.frames else LocalVarExprNode(name)
            cell = ItemExprNode(cells, ConstantExprNode(index))
            closure.append(OuterCell((function.__closure__ or ())[index], content, source=cell))
        # Guards pin the globals of each function, so those of one module can share their reads.
        scopes = tuple(map(id, global_scopes(function)))
        scope = self.scopes.setdefault(scopes, GlobalScope(function, source))
        return Function(code, scope, closure, source=source)

    def is_named_tuple(self, cls: Class | Constant) -> bool:
        if cls.source is None or not _adds_only_names_to_tuple(cls.value):
            return False
        for name in ("__getitem__", "__iter__", "__len__"):
            self.assume.identical(ClassEntryExprNode(cls.source, name), vars(tuple)[name])
        return True

    def pinned_class(self, cls: type, source: ExprNodeBase) -> Class | Constant:
        if is_immutable_class(cls):
            return Constant(cls)
        # Guards pin every expression for a class to the same object, so the first serves for all.
        if id(cls) not in self.classes:
            self.classes[id(cls)] = Class(cls, source=source)
        return self.classes[id(cls)]

    def _graph_input(self, source: ExprNodeBase, value: Any) -> GraphValue:
        symbol = self.graph.input(source)
        if type(value) is np.ndarray:
            symbol.meta = self.numbers.read_array(source, value)
        else:
            self.assume.of_type(source, type(value))
            symbol.meta = MetaInfo.from_numpy(value)
        return GraphValue(self.numbers.oracle, source=source, symbol=symbol)

    def _classify(self, variable: External) -> Variable:
        value, source = variable.value, variable.source
        assert source is not None
        cls = type(value)
        if is_one_of(cls, SCALAR_TYPES):
            if (cls is str or cls is bytes) and len(value) > _LONG_TEXT:  # the guard will keep it
                self.class_of(variable)
                self.assume.also(source, LengthMatchGuard(len(value)))  # in case it is refused
                self.budget.allocate(len(value))
            self.assume.exactly(source, ValueMatchGuard(value))
            return Constant(value, source=source)
        if cls is np.ndarray or (issubclass(cls, np.generic) and is_immutable_class(cls)):
            return self._graph_input(source, value)
        if of_framework := self.examine_for_framework(source, value):
            return of_framework
        if _is_fixed_object(value):
            self.assume.identical(source, value)
            return Constant(value, source=source)
        if cls is types.FunctionType:
            self.assume.exactly(source, guard := FunctionMatchGuard(value))
            return self.function_at(source, value, expected_by(guard))
        if issubclass(cls, type):
            self.assume.also(source, IdMatchGuard(value))
            if not mro_of(value):
                raise Unsupported(f"the class `{source}` is still being made")
            return self.pinned_class(value, source)
        if len(str(source)) > MAX_PATH_SPELLING:  # expressions may only nest so deep
            raise Unsupported(
                "an object is reached through too many others: "
                f"its path is over {MAX_PATH_SPELLING} characters"
            )
        known_class = self.class_of(variable)
        if cls is list or cls is tuple or self.is_named_tuple(known_class):
            return Sequence(known_class, None, value, source=source)
        if cls is dict:
            return Mapping(None, value, source=source)
        if cls is types.MethodType:
            function, receiver = self.field(variable, "__func__"), self.field(variable, "__self__")
            return Method(function, receiver, source=source)
        if cls is slice or cls is range:
            bounds = [self.field(variable, name) for name in ("start", "stop", "step")]
            for bound in bounds:
                require_small_bound(bound)
            return Constant(cls(*[self.known(bound) for bound in bounds]), source=source)
        return Instance(known_class, value, source=source)


def _adds_only_names_to_tuple(cls: type) -> bool:
    if type(cls) is not type or not issubclass(cls, tuple) or cls.__dictoffset__:
        return False
    inherited = vars(tuple).keys() - {"__new__", "__repr__", "__doc__", "__getnewargs__"}
    inherited -= {"__class_getitem__"}
    inherited |= {"__bool__", "__del__", "__radd__", "__array__", "__reversed__"}
    return all(inherited.isdisjoint(vars(base)) for base in cls.__mro__[:-2])
