"""What saved programs need of a framework: names for its operators and constants, and its memory.

Each framework whose programs can be saved has a `SAVING` in the module `saving` of its package.
"""

import abc
import functools
import importlib
import sys
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from guardcache._support.settings import preserving_settings
from guardcache.core import ExprNodeBase, Frame, operands_of, operator_of
from guardcache.core.tensors.adapters import TensorInfo
from guardcache.frameworks.capture import Capture, load_capture
from guardcache.frameworks.loading import import_part, load_if_supported
from guardcache.sir import Op

FRAMEWORKS = ("torch", "paddle")

Bytes = np.ndarray[Any, np.dtype[np.uint8]]


class Memory(NamedTuple):
    """Where the items of a tensor are. Tensors with equal keys share it."""

    key: Hashable
    read: Callable[[], Bytes]
    span: tuple[int, int]  # the addresses from which it is read
    strides: tuple[int, ...]  # these two count items of what `read` gives
    offset: int = 0


class Mode(NamedTuple):
    """A function of `Saving.modes`, its arguments, and the result that a program relies on."""

    name: str
    where: tuple[Any, ...]
    value: Any


class Saving(abc.ABC):
    """One framework, as files see it. Every name starts with the framework's own and a dot."""

    capture: Capture
    constants: Mapping[str, Any]  # dtypes and the like
    dtype_type: type
    device_type: type
    block_types: tuple[type, ...] = ()  # decorators that store the outer mode on themselves
    device_methods: Mapping[str, str]  # those such as `cuda()`, with the kind of device of each
    modes: Mapping[str, Callable[..., Any]]  # they read the settings that a program is held to

    @abc.abstractmethod
    def operators(self) -> Mapping[str, Callable[..., Any]]:
        """All that a file may call. None of them reaches files, raw addresses or other code."""

    def find_operator(self, name: str) -> Callable[..., Any] | None:
        return self.operators().get(name)

    def allows(self, function: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Whether one of the operators may get these arguments."""
        return True

    def with_devices(
        self, op: Op, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> tuple[Op, tuple[Any, ...], dict[str, Any]]:
        """The same call, in which each device is named by an object of `device_type`."""

        def convert(value: Any) -> Any:
            return self.parse_device(value) or value if type(value) in (str, int) else value

        if op.method and op.method in self.device_methods:
            index = next(iter((*args[1:2], kwargs.get("device"))))
            kind = self.device_methods[op.method]
            return Op.of_method("to"), (args[0], convert(kind if index is None else index)), {}
        if op.method == "to":
            args = (args[0], *map(convert, args[1:2]), *args[2:])
        return (
            op,
            args,
            {k: convert(v) if k in ("device", "place") else v for k, v in kwargs.items()},
        )

    @abc.abstractmethod
    def parse_device(self, name: str | int) -> Any:
        """The device that this argument of an operator names, or None."""

    @abc.abstractmethod
    def modes_of(self, expr: ExprNodeBase, value: Any) -> list[Mode] | None:
        """What a file keeps of a guard that has a setting at `value`. None if it is no setting."""

    @abc.abstractmethod
    def turns_on_autocast(self, name: str, value: Any) -> bool:
        """Whether the mode or operator of this name does so, with this as its last value."""

    @abc.abstractmethod
    def device_name(self, device: object) -> str:
        """How tensors on this device spell it. It need not be available."""

    @abc.abstractmethod
    def device(self, name: str) -> Any:
        """The framework's object for a device. Raises an error if tensors cannot be put there."""

    @abc.abstractmethod
    def move(self, tensor: Any, device: Any) -> Any:
        """The tensor itself if it is on the device, or else a copy."""

    @abc.abstractmethod
    def memory_of(self, tensor: Any) -> Memory: ...

    @abc.abstractmethod
    def allocate(self, content: Bytes, device: Any) -> Any:
        """Memory for `tensor_in`."""

    @abc.abstractmethod
    def tensor_in(self, memory: Any, like: TensorInfo, offset: int) -> Any:
        """Raises ValueError if it does not fit."""

    def _mode_of_call(self, expr: ExprNodeBase, value: Any) -> list[Mode] | None:
        """`modes_of` for a setting that is read by calling a function."""
        function = operator_of(expr)
        for name, read in self.modes.items():
            if read is function:
                return [Mode(name, tuple(each.eval(Frame()) for each in operands_of(expr)), value)]
        package = type(self).__module__.rpartition(".")[0]
        is_ours = str(getattr(function, "__module__", "")).startswith(package)
        is_known = any(function is each for each in self.capture.mode_functions)
        return [] if is_ours or is_known else None


def contiguous_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for axis in reversed(range(1, len(shape))):
        strides[axis - 1] = strides[axis] * max(shape[axis], 1)
    return tuple(strides)


@functools.cache
def load_saving(name: str) -> Saving | str:
    """The `Saving` of one of `FRAMEWORKS`, which this imports, or else why there is none."""
    if sys.byteorder != "little":
        return "tensors are stored in little-endian order, and this machine is big-endian"
    try:
        preserving_settings(importlib.import_module, name)
    except ImportError as error:
        return f"{name} cannot be imported: {error}"
    if isinstance(reason := load_capture(name), str):
        return reason
    return load_if_supported(name, lambda: import_part(name, "saving").SAVING)


def savings_in_use() -> list[Saving]:
    """Those of the frameworks that a translation or a file has met. Loading one takes a while."""
    met = [name for name in FRAMEWORKS if f"{__package__}._{name}.capture" in sys.modules]
    return [saving for saving in map(load_saving, met) if isinstance(saving, Saving)]
