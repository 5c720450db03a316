"""What the executor needs of a framework in order to turn its calls into statements.

Each framework that is captured has a `CAPTURE` in the module `capture` of its package.
That module is imported when a translation first meets one of the framework's values.
"""

import abc
import contextlib
import functools
import operator
import sys
import types
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from guardcache._errors import GuardCacheError
from guardcache._inspect.lookup import mro_of
from guardcache._support.signals import uninterrupted
from guardcache.core import ExprNodeBase
from guardcache.core.tensors.adapters import TensorInfo, package_of
from guardcache.frameworks.loading import import_part, load_if_supported
from guardcache.frameworks.modes import ModeRule, Modes, Setting, applied
from guardcache.sir import MetaInfo, Op, Size, Statement, Symbol, SymbolicSize, ValueKind
from guardcache.sir.internal import Condition, map_symbols, symbols_in

_FRAMEWORKS = ("torch", "paddle")
_MAX_CACHED = 4096

Strides = tuple[int, ...]

SET_ATTRIBUTE = Op.of_function(setattr)  # (tensor, name, value)
CALL_LAYER = Op("call", operator.call)  # (layer, *args, **kwargs)


class CannotCaptureError(GuardCacheError):
    """The call has to run for real, as a graph break. The message tells the user why."""


@dataclass(frozen=True)
class Inference:
    """What a call does. It is cached, so it holds no tensor and no layer.

    Operands go by the names of their symbols. `result` has the form of the real result: tuples and
    lists (subclasses too, if named or if `cls(items)` makes one) of a `MetaInfo` for each new
    tensor or number, a `Same` for an operand that is always returned itself, None, and, in a query,
    sizes and constants.
    """

    result: Any
    is_query: bool = False  # the metas and modes give `result` and nothing else happens
    mutates: tuple[str, ...] = ()  # operands whose contents or flags are written
    aliases: tuple[str, ...] = ()  # operands that a result may be, or be a view of
    changed: Mapping[str, MetaInfo] = field(default_factory=dict)  # new metas of operands
    conditions: tuple[Condition, ...] = ()  # on symbolic sizes, which the executor guards
    has_certain_flags: bool = True  # False if `requires_grad` of a result is only a guess
    # Operands whose strides may decide the class or the gradient flag of a result, by making it a
    # copy, a view or the operand itself. Unless those strides were given, both are only guesses.
    # A query that needs strides has no answer without them.
    needs_strides: tuple[str, ...] = ()
    view_strides: tuple[Strides | None, ...] = ()  # per result, if it is a view of given strides


@dataclass(frozen=True)
class Same:
    """The result of an in-place operator: the operand of this name."""

    name: str


@dataclass(frozen=True)
class Shape:
    """The answer `cls(sizes)` to a query, for a class that cannot hold symbolic sizes."""

    cls: type
    sizes: list[Size]


@dataclass(frozen=True, eq=False)
class LayerOperand:
    """The first argument of `CALL_LAYER`. Layers with equal keys give equal metas."""

    name: str
    layer: Any  # the real one, which inference must not run or change: see `Call.bind`
    key: Hashable


@dataclass(frozen=True, kw_only=True)
class LayerScheme:
    """Where a framework's layers keep their state. The executor derives their guards from it.

    Every other item of a layer's `__dict__` is a plain attribute, and is guarded by value.
    """

    base: type  # its `__call__` runs the hooks and `forward`; its `__getattr__` finds the members
    package: str  # the prefix of the modules that define the framework's own layers
    generic_modules: tuple[str, ...]  # those of them that define only bases and containers
    stores: tuple[str, ...]  # dicts of parameters, buffers and sublayers, in the order of lookup
    hooks: tuple[str, ...]  # containers that must be empty, or attributes that must be None
    ignored: frozenset[str] = frozenset()  # bookkeeping that no call depends on
    global_hooks: tuple[tuple[types.ModuleType, str], ...] = ()  # containers that must be empty
    call_steps: tuple[str, ...] = ()  # methods that `__call__` runs if a subclass defines them
    # By qualified name, the functions that only note a new layer for the framework's own tracer.
    tracer_notes: tuple[str, ...] = ()
    containers: tuple[type, ...] = ()  # layers that only hold others, which an own layer may have


class Capture(abc.ABC):
    """One framework, as the executor sees it."""

    name: str
    tensor_types: tuple[type, ...]  # exact: the plain class first, then those of parameters
    constant_types: tuple[type, ...]  # immutable, hashable and defined by `==`, as dtypes are
    grad_attribute: str  # the tensor's attribute that tells `MetaInfo.requires_grad`
    layers: LayerScheme
    shape_types: tuple[type, ...] = ()  # subclasses of tuple, which are read item by item
    rows_method: str | None = None  # gives all that iteration over a tensor does, in one call
    gives_numbers = False  # whether inference takes `int` and `float` as operators
    mode_functions: Mapping[Any, ModeRule] = {}  # those that read or change a setting
    layout_modes: tuple[ExprNodeBase, ...] = ()  # like `modes`, for `strides_of_results`
    compiler_queries: tuple[Any, ...] = ()  # true in code that is translated for its compiler
    # They ask if an operand or a mode overrides the operators. True for one that takes a sequence.
    override_queries: Mapping[Any, bool] = {}

    def __init__(self) -> None:
        self._cache: dict[Hashable, Inference] = {}

    @abc.abstractmethod
    def modes(self) -> Iterable[ExprNodeBase]:
        """Expressions for the thread's state that inference depends on, such as the grad mode.

        Each hit evaluates them all and compares their values, so avoid Python code. The list may
        depend on the state, as long as earlier ones tell the cases apart.
        """

    def modes_of_call(
        self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Iterable[ExprNodeBase]:
        """Like `modes`, for the state that only some calls depend on."""
        return ()

    def why_unavailable(self) -> str | None:
        """Why nothing can be captured in the present modes, if so. `modes` must reveal it."""
        return None

    def after_modes(
        self, statements: Iterable[Statement]
    ) -> contextlib.AbstractContextManager[None]:
        """Within this, the modes are as these statements leave them. After it, as they are now."""
        modes = Modes({})
        touched: dict[Setting, Any] = {}
        for each in statements:
            if not each.outputs and not each.inputs and each.op.function in self.mode_functions:
                self.mode_functions[each.op.function](modes, *each.args, **each.kwargs)
                touched |= modes.changes
        return applied({setting: modes[setting] for setting in touched})

    def is_wrapper(self, function: object) -> bool:
        """Whether this operator is Python code that is worth opening, to call what it calls."""
        return False

    def shorten(self, statement: Statement) -> Statement:
        """The same call for the default backend, without the Python code around its kernel."""
        return statement

    def precompute(self, statements: Sequence[Statement], result: Any) -> Sequence[Statement]:
        """A whole entry for the default backend, with constants for what no call can change."""
        return statements

    def is_constant(self, value: object) -> bool:
        return any(type(value) is cls for cls in self.constant_types)

    @abc.abstractmethod
    def function_name(self, value: object) -> str | None:
        """How to print `value` if it is one of the framework's operators; None if it is not.

        A Python function that is not an operator is inlined.
        """

    @abc.abstractmethod
    def member_kind(self, tensor_type: type, name: str) -> Literal["method", "attribute"] | None:
        """How `tensor.<name>` is captured. None is a graph break."""

    def is_own_layer(self, cls: type) -> bool:
        """Whether a call of such a layer is one statement. Otherwise its `forward` is inlined."""
        name, layers = cls.__module__, self.layers
        is_own = name.startswith(layers.package) and name not in layers.generic_modules
        return is_own and getattr(sys.modules.get(name), cls.__name__, None) is cls

    @abc.abstractmethod
    def run_inference(self, call: "Call") -> Inference:
        """Find out what the call does, without any side effect.

        Raise `NotSupportedTensorArgumentError(message, symbol.name)` to be asked again with that
        number, or that tensor's sizes, made constant; without a name, or with TypeError, all are.
        Raise `CannotCaptureError` for a graph break. A size in the result may be
        `SymbolicSize.unknown()`: the graph then reads it from the real tensor when it is needed.
        """

    def strides_of_results(self, call: "Call") -> tuple[Strides | None, ...]:
        """The exact strides of each result, given those of all operands, as far as it is known."""
        return ()

    def meta_of(self, info: TensorInfo) -> MetaInfo | None:
        """The meta of an input of one of `tensor_types`; None if it cannot be captured."""
        if info.shape is None or info.strides is None or not info.is_allocated:
            return None
        return MetaInfo(
            info.shape,
            info.dtype,
            info.device,
            info.requires_grad,
            kind=ValueKind.TENSOR,
            tensor_type=info.type,
        )

    def infer(
        self,
        op: Op,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        modes: Hashable,
        strides: Mapping[str, Strides],
        settings: Mapping[Setting, Any],
    ) -> Inference:
        """`run_inference`, cached.

        `modes` are the present values of all the call's modes, and `settings` are the changes that
        the function will have made to them by the time of the call.
        """
        arguments = _key_of((args, *kwargs.items()))
        key = op.name, op.attribute or op.function, arguments, modes, *strides.items()
        key += (frozenset(settings.items()),)
        inference = self._cache.get(key)
        if inference is None:
            if len(self._cache) >= _MAX_CACHED:
                self._cache.clear()
            call = Call(self, op, args, kwargs, strides)
            inference = uninterrupted(self._infer_with, settings, call)
            if not _has_unknown_size(inference.result):  # each call makes its own
                self._cache[key] = inference
        return inference

    def _infer_with(self, settings: Mapping[Setting, Any], call: "Call") -> Inference:
        with applied(settings):
            return self.run_inference(call)


@dataclass
class Call:
    """`op(*args, **kwargs)`, as inference gets it.

    `op` is an operator, a function of the `operator` module, a method, an attribute,
    `SET_ATTRIBUTE` or `CALL_LAYER`. Arguments are constants and `Symbol`s, nested in tuples, lists
    and slices. A symbol is a tensor, whose sizes may be symbolic or unknown, or a Python int or
    float; `meta.value` is the size that an int stands for. `strides` are those that an earlier
    answer asked for. Other tensors can have any.
    """

    capture: Capture
    op: Op
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    strides: Mapping[str, Strides]

    def __post_init__(self) -> None:
        metas = {each.name: each.meta for each in symbols_in((self.args, self.kwargs)) if each.meta}
        self.tensors = {name: m for name, m in metas.items() if m.kind is ValueKind.TENSOR}
        self.numbers = {name: m for name, m in metas.items() if name not in self.tensors}
        self.layer: LayerOperand | None = self.args[0] if self.op is CALL_LAYER else None
        self.metas = metas

    def bind(
        self, operands: Mapping[str, Any], convert: Callable[[Any], Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """The arguments with these operands. A layer is copied, with `convert` of each tensor."""
        args, kwargs = map_symbols((list(self.args), self.kwargs), lambda s: operands[s.name])
        if self.layer:
            args[0] = self._copy(self.layer.layer, convert)
        return args, kwargs

    def _copy(self, member: Any, convert: Callable[[Any], Any]) -> Any:
        if type(member) is list:
            return [self._copy(each, convert) for each in member]
        if not isinstance(member, self.capture.layers.base):
            return convert(member) if type(member) in self.capture.tensor_types else member
        layer: Any = object.__new__(type(member))
        for name, value in vars(member).items():
            if name in self.capture.layers.stores:
                value = type(value)({key: self._copy(each, convert) for key, each in value.items()})
            vars(layer)[name] = self._copy(value, convert)
        return layer


def _has_unknown_size(result: Any) -> bool:
    if isinstance(result, MetaInfo):
        return any(isinstance(n, SymbolicSize) and n.is_data_dependent for n in result.shape)
    return isinstance(result, tuple | list) and any(map(_has_unknown_size, result))


def _key_of(value: Any) -> Hashable:
    kind: Any = type(value)
    if kind is Symbol:
        sizes = (*value.meta.shape, value.meta.value)
        return value.name, value.meta, *[s.example for s in sizes if isinstance(s, SymbolicSize)]
    if kind is LayerOperand:
        return value.name, value.key
    if kind is slice:
        return kind, _key_of((value.start, value.stop, value.step))
    if kind is tuple or kind is list:
        return kind, *map(_key_of, value)
    return kind, repr(value) if kind is float or kind is complex else value


def capture_of(value: Any, is_class: bool = False) -> Capture | None:
    """The capture of the framework of a value, or of a class's instances, if that is supported."""
    name = _imported([package_of(value)]) if is_class else framework_of(value)
    capture = name and load_capture(name)
    return None if isinstance(capture, str) else capture


def framework_of(value: object) -> str | None:
    """The framework that defines this function, or a base of this value's class."""
    cls = type(value)
    if cls is types.FunctionType or cls is types.BuiltinFunctionType:
        module = value.__module__
        packages = [module.partition(".")[0] if type(module) is str else None]
    elif cls is types.MethodDescriptorType:
        packages = [package_of(value.__objclass__)]  # type: ignore[attr-defined]
    else:
        # The order is None for some builtin classes until their first use.
        packages = [package_of(base) for base in mro_of(cls) or ()]
    return _imported(packages)


def _imported(packages: list[str | None]) -> str | None:
    return next((name for name in _FRAMEWORKS if name in packages and sys.modules.get(name)), None)


@functools.cache
def load_capture(name: str) -> Capture | str:
    """The capture of this framework, or else why there is none."""
    return load_if_supported(name, lambda: uninterrupted(import_part, name, "capture").CAPTURE)
