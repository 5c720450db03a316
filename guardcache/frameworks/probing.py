"""Finding a framework's C++ state, so that guards can read it without linking.

Each of a framework's accessors costs as much as a whole cache hit, yet only reads a field. The
offsets are not assumed: they are looked for in sample tensors, without following any pointer that
the framework has not vouched for. If one is missing, guards use DLPack. Likewise, an exported
function stands in for a query about a mode only if the two are seen to agree.
"""

import contextlib
import ctypes
import struct
from collections.abc import Callable, Sequence
from typing import Any

from guardcache.core.mirrors import mirror

WORD = 8
CAN_PROBE = ctypes.sizeof(ctypes.c_void_p) == WORD


def read(layout: str, address: int) -> tuple[int, ...]:
    return struct.unpack(layout, ctypes.string_at(address, struct.calcsize(layout)))


def find(layout: str, samples: Sequence[tuple[int, ...]], size: int) -> int:
    """The first offset at which each sample, an address and then values, has its values."""
    for offset in range(0, size - struct.calcsize(layout) + 1, WORD):
        if all(read(layout, sample[0] + offset) == sample[1:] for sample in samples):
            return offset
    raise LookupError(layout)


def find_filled(address: int, size: int, change: Callable[[], object]) -> int:
    """The offset of the first word that is null until `change` runs."""
    before = read(f"{size // WORD}Q", address)
    change()
    after = read(f"{size // WORD}Q", address)
    return [(was, now != 0) for was, now in zip(before, after, strict=True)].index((0, True)) * WORD


def find_switch(layout: str, address: int, size: int, switch: Callable[[bool], object]) -> int:
    """The first offset at which there is 1 after `switch(True)` and 0 after `switch(False)`."""

    def follows(offset: int, is_on: bool) -> bool:
        switch(is_on)
        return read(layout, address + offset) == (is_on,)

    for offset in range(0, size, struct.calcsize(layout)):
        if follows(offset, True) and follows(offset, False):
            return offset
    raise LookupError(layout)


def wrapped_address(instance: object) -> int:
    """That of the C++ object behind a pybind11 instance, which starts with a pointer to it."""
    return read("Q", id(instance) + object.__basicsize__)[0]


def mirror_function(
    query: Callable[[], object],
    library: str,
    symbol: str,
    result: Any,
    blocks: Sequence[Callable[[], contextlib.AbstractContextManager[Any]]],
    owner: int = 0,
) -> None:
    """Let a function, or a method of `owner`, answer for `query` if it does in all the `blocks`."""
    with contextlib.suppress(AttributeError, OSError):  # not every platform exports it
        function = ctypes.PyDLL(library)[symbol]
        function.restype = result
        pairs = set()
        for block in blocks:
            with block():
                pairs.add((function(ctypes.c_size_t(owner)), query()))
        if all(len(set(side)) == len(pairs) for side in zip(*pairs, strict=True)):
            address = ctypes.cast(function, ctypes.c_void_p).value
            mirror(query, ctypes.sizeof(result), address or 0, owner)


def mirror_flag(query: Callable[[], object], library: str, symbol: str) -> None:
    """Let a bool that all threads share answer for `query`."""
    with contextlib.suppress(OSError, ValueError):
        flag = ctypes.c_bool.in_dll(ctypes.PyDLL(library), symbol)
        if flag.value is query():
            mirror(query, 1, 0, ctypes.addressof(flag))
