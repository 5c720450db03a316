"""The tensors, devices and constants of frameworks as JSON and back."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from guardcache._errors import LoadError, SaveError
from guardcache._inspect.lookup import is_one_of
from guardcache.core import ArrayClassGuard, GuardBase
from guardcache.core.tensors.adapters import TensorInfo
from guardcache.core.tensors.arrays import reading_for
from guardcache.core.wording import brief
from guardcache.frameworks import describe_tensor
from guardcache.frameworks.capture import framework_of
from guardcache.frameworks.saving import (
    FRAMEWORKS,
    Saving,
    contiguous_strides,
    load_saving,
    savings_in_use,
)
from guardcache.saved._fields import Array, expect, field, item, named, quote, read_shape
from guardcache.sir import MetaInfo, SymbolicSize, ValueKind

Span = tuple[int, int]

_LAYOUTS: dict[str, Callable[..., Any]] = {
    "C": contiguous_strides,
    "F": lambda shape: contiguous_strides(shape[::-1])[::-1],
    "strided": lambda shape: tuple(2 * step for step in contiguous_strides(shape)),
}


def is_of_framework(name: object) -> bool:
    return type(name) is str and name.partition(".")[0] in FRAMEWORKS


def saving_named(name: object) -> Saving:
    """The framework with which a name such as "torch.relu" starts. This imports it."""
    if not is_of_framework(name):
        raise LoadError(f"{quote(name)} belongs to no framework")
    framework = str(name).partition(".")[0]
    saving = load_saving(framework)
    if isinstance(saving, str):
        raise LoadError(f"it needs {framework}, but {saving}")
    return saving


def saving_of(value: object) -> Saving | None:
    """The framework of a tensor, a constant, a function, or a class that files have a name for."""
    if issubclass(type(value), type):
        owners = (s for s in savings_in_use() if is_one_of(value, tuple(_classes(s).values())))
        return next(owners, None)
    name = framework_of(value)
    saving = name and load_saving(name)
    return None if isinstance(saving, str) else saving


def is_unique_to_framework(value: object) -> bool:
    """Whether it is a class or a constant that is the same object in every process."""
    saving = saving_of(value)
    named = (*_classes(saving).values(), *saving.constants.values()) if saving else ()
    return is_one_of(value, named)


@functools.cache
def _classes(saving: Saving) -> dict[str, type]:
    capture = saving.capture
    kinds = dict(zip(("Tensor", "Parameter"), capture.tensor_types, strict=True))
    kinds |= {"dtype": saving.dtype_type, "device": saving.device_type}
    kinds |= {cls.__name__: cls for cls in capture.shape_types}
    return {f"{capture.name}.{name}": cls for name, cls in kinds.items()}


class TensorWriter:
    """Collects the tensors of one file. It appends their memory to `arrays`."""

    def __init__(self, arrays: list[Array]) -> None:
        self.is_used = False  # whether the file needs a framework at all
        self.records: list[dict[str, Any]] = []
        self.devices: set[str] = set()  # of all tensors, arguments and results included
        self.spans: dict[int, Span] = {}  # where each of those arrays was read from, by its id
        self._arrays = arrays
        self._tensors: dict[int, tuple[int, Any]] = {}  # kept alive, so that ids stay unique
        self._memories: dict[Hashable, int] = {}

    def write(self, value: Any) -> Any:
        """Spell a value of a framework. None if it is not one that a file can hold."""
        saving = saving_of(value)
        if saving is None:
            return None
        self.is_used = True
        if issubclass(type(value), type):
            return next(({"type": n} for n, cls in _classes(saving).items() if cls is value), None)
        if is_one_of(type(value), saving.capture.tensor_types):
            return {"tensor": self._position_of(saving, value)}
        if isinstance(value, saving.device_type):
            return {"device": [saving.capture.name, saving.device_name(value)]}
        names = (n for n, c in saving.constants.items() if type(c) is type(value) and c == value)
        return next(({"object": name} for name in names), None)

    def memory_of(self, value: object) -> Array | None:
        """The array that holds a tensor which has been written."""
        if id(value) not in self._tensors:
            return None
        return self._arrays[self.records[self._tensors[id(value)][0]]["memory"]]  # type: ignore[no-any-return]

    def describe(self, like: TensorInfo | MetaInfo) -> dict[str, Any]:
        """What every record of a tensor says. A size that is no int is any size."""
        cls = like.type if isinstance(like, TensorInfo) else like.python_type
        class_name, dtype = self.write(cls), self.write(like.dtype)
        if class_name is None or dtype is None:
            raise SaveError(f"the format cannot hold a {cls.__name__} of {like.dtype}")
        if isinstance(like, TensorInfo) and (like.is_conj or like.is_neg or like.traits):
            raise SaveError(
                "the format cannot hold a lazily conjugated or otherwise unusual tensor"
            )
        self.devices.add(like.device)
        return {
            "type": class_name["type"],
            "dtype": dtype["object"],
            "shape": [size if isinstance(size, int) else None for size in like.shape or ()],
            "device": like.device,
            "requires_grad": like.requires_grad,
        }

    def _position_of(self, saving: Saving, tensor: Any) -> int:
        if id(tensor) not in self._tensors:
            info = describe_tensor(tensor)
            if info is None or not saving.capture.meta_of(info) or info.device == "meta":
                raise SaveError(f"{brief(tensor)} is not a dense tensor with memory of its own")
            record, memory = self.describe(info), saving.memory_of(tensor)
            if memory.key not in self._memories:
                self._memories[memory.key] = len(self._arrays)
                self._arrays.append(memory.read())
                self.spans[id(self._arrays[-1])] = memory.span
            place = {"strides": list(memory.strides), "offset": memory.offset}
            self._tensors[id(tensor)] = len(self.records), tensor
            self.records.append(record | place | {"memory": self._memories[memory.key]})
        return self._tensors[id(tensor)][0]


class TensorReader:
    """Makes the tensors of one file, and says where everything goes.

    What ran on an accelerator goes to `device`. What ran on the CPU does so only if all of it did.
    """

    def __init__(
        self, document: dict[str, Any], arrays: Sequence[Array], device: str | None
    ) -> None:
        """Without a device, as when `save` checks its file, everything is put on the CPU."""
        saved = expect(document.get("devices", []), list, "'devices'")
        self.devices = [expect(each, str, "a device") for each in saved]
        self._keeps_cpu = any(each != "cpu" for each in self.devices)
        self._device = device
        self._found: dict[tuple[Saving, str], Any] = {}
        memories: dict[tuple[Saving, int], Any] = {}
        records = expect(document.get("tensors", []), list, "'tensors'")
        self._tensors = [self._read_tensor(each, arrays, memories) for each in records]

    def tensor(self, position: object) -> Any:
        return item(self._tensors, position, "tensor")

    def named_class(self, name: object) -> type:
        return named(_classes(saving_named(name)), name, "type")

    def constant(self, name: object) -> Any:
        return named(saving_named(name).constants, name, "object")

    def device(self, saving: Saving, saved: str) -> Any:
        name = "cpu" if saved == "cpu" and self._keeps_cpu else self._device or "cpu"
        if (saving, name) not in self._found:
            try:
                self._found[saving, name] = saving.device(name)
            except Exception as error:  # each framework and device has errors of its own
                reason = str(error).strip().partition("\n")[0][:200]
                raise LoadError(
                    f"{saving.capture.name} cannot use device {name!r}: {reason}"
                ) from None
        return self._found[saving, name]

    def require_same_kind_of_device(self, saving: Saving) -> None:
        """Autocast gives other dtypes on other kinds of devices, and the graph relies on them."""
        kinds = {each.partition(":")[0] for each in self.devices}
        kind = saving.device_name(self.device(saving, "")).partition(":")[0]
        if self._device and kind not in (kinds - {"cpu"} or kinds):
            raise LoadError(
                f"it uses autocast on {quote(sorted(kinds))}, so it cannot run on {kind!r}"
            )

    def read_class(self, record: object) -> tuple[TensorInfo, list[int | None]]:
        """What `TensorWriter.describe` wrote: all but the shape, and then the shape."""
        name = field(record, "type", str)
        saving, cls = saving_named(name), self.named_class(name)
        dtype = self.constant(field(record, "dtype", str))
        if cls not in saving.capture.tensor_types or type(dtype) is not saving.dtype_type:
            raise LoadError(f"there is no tensor of type {name} and dtype {dtype}")
        device = saving.device_name(self.device(saving, field(record, "device", str)))
        grad = field(record, "requires_grad", bool)
        info = TensorInfo(saving.capture.name, cls, dtype, None, device=device, requires_grad=grad)
        return info, read_shape(record)

    def meta(self, record: object) -> MetaInfo:
        info, sizes = self.read_class(record)
        shape = tuple(SymbolicSize.unknown() if size is None else size for size in sizes)
        meta = MetaInfo(shape, info.dtype, info.device, info.requires_grad, kind=ValueKind.TENSOR)
        return dataclasses.replace(meta, tensor_type=info.type)

    def guard(self, record: object, layout: object, minimum: int) -> GuardBase:
        info, sizes = self.read_class(record)
        shape = tuple(max(minimum, 2) if size is None else size for size in sizes)
        example = info._replace(shape=shape, strides=named(_LAYOUTS, layout, "layout")(shape))
        ranges = [(minimum, sys.maxsize) if size is None else (size, size) for size in sizes]
        return ArrayClassGuard(reading_for(example, True), ranges, ignore=("writeable",))

    def _read_tensor(
        self, record: object, arrays: Sequence[Array], memories: dict[tuple[Saving, int], Any]
    ) -> Any:
        info, shape = self.read_class(record)
        saving, position = saving_named(info.framework), field(record, "memory", int)
        strides, offset = field(record, "strides", list), field(record, "offset", int)
        numbers: tuple[Any, ...] = (*shape, *strides, offset)
        if len(strides) != len(shape) or not all(type(n) is int and n >= 0 for n in numbers):
            raise LoadError(
                f"a tensor cannot have shape {quote(shape)} and strides {quote(strides)}"
            )
        content = item(arrays, position, "array")
        if content.dtype != np.uint8 or content.ndim != 1:
            raise LoadError(f"array {position} is not the memory of a tensor")
        device = self.device(saving, field(record, "device", str))
        try:
            if (saving, position) not in memories:
                memories[saving, position] = saving.allocate(content, device)
            like = info._replace(shape=numbers[: len(shape)], strides=tuple(strides))
            return saving.tensor_in(memories[saving, position], like, offset)
        except (ValueError, RuntimeError, TypeError, OverflowError) as error:
            reason = quote(str(error).strip().partition("\n")[0])
            raise LoadError(f"a tensor in array {position} cannot be made: {reason}") from None
