"""What the core knows of tensor frameworks: the adapter interface, and who has registered one."""

import abc
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from guardcache.core.tensors.views import TensorReader


class TensorInfo(NamedTuple):
    """The metadata of one tensor at one moment. It does not keep the tensor alive."""

    framework: str
    type: type
    dtype: Hashable
    shape: tuple[int, ...] | None  # None if the sizes are ragged, symbolic or not yet known
    strides: tuple[int, ...] | None = None  # in items; None unless the layout is dense
    layout: str = "strided"  # where there are strides, the core works out "C", "F" or "strided"
    device: str = "cpu"
    requires_grad: bool = False
    is_conj: bool = False
    is_neg: bool = False
    address: int | None = None  # of the first item; the core asks `TensorAdapter.address`
    itemsize: int = 0  # in bytes; 0 if unknown
    is_allocated: bool = True  # whether it has dense storage of its own
    traits: tuple[str, ...] = ()  # whatever else sets its class apart, such as "weak type"


class StandIn(TensorInfo):
    """A `TensorInfo` given to `resolve`, which guards take for the array that it describes."""

    reading: Any


def type_of(value: Any) -> Any:
    """The class of a value, or of the array for which it stands."""
    return value.type if type(value) is StandIn else type(value)


class DistInfo(NamedTuple):
    """How a distributed tensor is spread over processes."""

    mesh_shape: tuple[int, ...]
    process_ids: tuple[int, ...]
    dim_names: tuple[str, ...] | None
    placements: tuple[str, ...]
    local_shape: tuple[int, ...]

    @staticmethod
    def from_tensor(tensor: object) -> "DistInfo | None":
        """None unless `tensor` is a distributed tensor."""
        adapter = adapter_for(type(tensor))
        return None if adapter is None else adapter.dist_info(tensor)


class TensorAdapter(abc.ABC):
    """Tells guards about the tensors of one framework."""

    name: str
    tensor_types: tuple[type, ...]  # their subclasses count too
    dtype_types: tuple[type, ...] = ()  # NumPy's dtypes are always understood

    @abc.abstractmethod
    def describe(self, tensor: Any) -> TensorInfo | None:
        """The tensor's metadata, or None if it cannot be used, which fails every tensor guard."""

    def address(self, tensor: Any) -> int | None:
        """Where the first item of an allocated tensor is. It is only asked for when needed."""
        return None

    def dist_info(self, tensor: Any) -> DistInfo | None:
        """None unless the tensor is distributed."""
        return None

    def device_name(self, device: object) -> str | None:
        """How `describe` spells one of the framework's device objects; None for anything else."""
        return None

    def is_grad_enabled(self) -> bool | None:
        """Whether operators in this thread record gradients; None if there is no such mode."""
        return None


class BuiltInAdapter(TensorAdapter):
    @abc.abstractmethod
    def fast_reader(self, tensor_type: type) -> "TensorReader | None":
        """A quicker way than `describe` to read instances of exactly `tensor_type`."""


class _Deferred(NamedTuple):
    packages: tuple[str, ...]
    load: Callable[[], TensorAdapter]


_by_name: dict[str, TensorAdapter] = {}
_by_type: dict[int, TensorAdapter] = {}  # by address, since hashing a class can run user code
_deferred: dict[str, _Deferred] = {}
listed_addresses = _by_type.keys()  # of the classes that the adapters list


def register_adapter(adapter: TensorAdapter) -> None:
    """Make every tensor guard understand `adapter.tensor_types`, for the rest of the process."""
    if not isinstance(adapter, TensorAdapter):
        raise TypeError(f"adapter must be a TensorAdapter instance, not {adapter!r}")
    name, types = getattr(adapter, "name", None), getattr(adapter, "tensor_types", None)
    if not isinstance(name, str):
        raise TypeError(f"adapter.name must be a str, not {name!r}")
    if not (isinstance(types, tuple) and types and all(isinstance(cls, type) for cls in types)):
        raise TypeError(f"adapter.tensor_types must be a tuple of classes, not {types!r}")
    if name in _by_name or name in _deferred:
        raise ValueError(f"an adapter named {name!r} is already registered")
    for cls in types:
        # Guards that exist rely on a class never changing hands.
        if (owner := adapter_for(cls)) is not None:
            raise ValueError(f"{cls.__name__} already belongs to the adapter {owner.name!r}")
    _install(adapter)


def defer_adapter(name: str, packages: Sequence[str], load: Callable[[], TensorAdapter]) -> None:
    """Call `load` once the module `name` is imported and a class from `packages` turns up."""
    _deferred[name] = _Deferred(tuple(packages), load)


def adapter_for(cls: type) -> TensorAdapter | None:
    """The adapter for the instances of `cls`, if they are tensors."""
    bases = type.__dict__["__mro__"].__get__(cls)
    _load_owner(bases)
    for base in bases:
        if id(base) in _by_type:
            return _by_type[id(base)]
    return None


def adapter_named(name: str) -> TensorAdapter:
    """The adapter of a framework, which must already be imported."""
    if name in _deferred:
        if sys.modules.get(name) is None:
            raise ValueError(f"framework {name!r} is not imported")
        _load(name)
    if name not in _by_name:
        known = ", ".join(sorted({*_by_name, *_deferred}))
        raise ValueError(f"framework must be one of {known}, not {name!r}")
    return _by_name[name]


def imported_adapters() -> list[TensorAdapter]:
    """The adapters of all frameworks that are imported."""
    names = [name for name in list(_deferred) if sys.modules.get(name)]
    return [adapter_named(name) for name in sorted({*names, *_by_name})]


def adapters_after_seeing(value: object) -> list[TensorAdapter]:
    """The loaded adapters, among them that of the framework which `value` comes from."""
    _load_owner(type(value).__mro__)
    return list(_by_name.values())


def _load_owner(bases: tuple[type, ...]) -> None:
    """Load the adapter of the framework that defines one of `bases`."""
    for name, deferred in list(_deferred.items()):
        if sys.modules.get(name) and any(package_of(base) in deferred.packages for base in bases):
            _load(name)


def package_of(cls: type) -> str | None:
    try:
        module = type.__dict__["__module__"].__get__(cls)
    except AttributeError:
        return None
    return module.partition(".")[0] if type(module) is str else None


def _load(name: str) -> None:
    # No lock, as loading imports. Racing threads install equivalent adapters.
    if deferred := _deferred.get(name):
        _install(deferred.load())
        _deferred.pop(name, None)


def _install(adapter: TensorAdapter) -> None:
    adapter = _by_name.setdefault(adapter.name, adapter)
    _by_type.update({id(cls): adapter for cls in adapter.tensor_types})
