"""`Native`: a C function as the result of `build`. `core/native.pyx` makes the calls."""

import operator
import re
import sys
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple, NoReturn, SupportsIndex, final

from guardcache.core.native import C_TYPES, CALLS_DIRECTLY, MAX_ARGUMENTS, NativeCall

_ARGUMENT = re.compile(
    r"""\s* (?P<name>[^\s.:]+)
    (?: \.(?P<whole>data|size) | \.(?P<per_axis>shape|strides) \[\s*(?P<axis>-?[0-9]{1,2})\s*\] )?
    \s* (?: :\s*(?P<type>\S+) \s* )?""",
    re.VERBOSE,
)


class _Argument(NamedTuple):
    text: str
    name: str
    part: str | None  # None for a number
    axis: int
    type: str


class _Declaration(NamedTuple):
    address: int
    arguments: tuple[_Argument, ...]
    result: str | None
    keep: object
    release_gil: bool

    def __repr__(self) -> str:
        texts = [argument.text for argument in self.arguments]
        return f"Native({self.address:#x}, {texts}, result={self.result!r})"


@final
class Native:
    """The C function at `address`, for `build` to return. A hit calls it without Python code.

    Each of `arguments` is a parameter's `.data`, `.size`, `.shape[i]` or `.strides[i]`, or a number
    with its C type, as in `"n: int32"`. `result` is a C type, or None for `void`. `keep` is what
    owns the code; it lives as long as the entry and any running call.
    """

    __slots__ = ("_declaration",)

    def __init__(
        self,
        address: SupportsIndex,
        arguments: Iterable[str],
        *,
        result: str | None = None,
        keep: object = None,
        release_gil: bool = False,
    ) -> None:
        number = _require_address(address)
        if isinstance(arguments, str | bytes | Set | Mapping) or not isinstance(
            arguments, Iterable
        ):
            raise TypeError(f"arguments must be a list of str, not {type(arguments).__name__}")
        parsed = tuple(_parse(f"arguments[{i}]", text) for i, text in enumerate(arguments))
        if len(parsed) > MAX_ARGUMENTS:
            raise ValueError(f"Native takes at most {MAX_ARGUMENTS} arguments, not {len(parsed)}")
        if result is not None:
            _require_type("result", result)
        if type(release_gil) is not bool:
            raise TypeError(f"release_gil must be a bool, not {type(release_gil).__name__}")
        self._declaration = _Declaration(number, parsed, result, keep, release_gil)

    def __repr__(self) -> str:
        return repr(self._declaration)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Native cannot be pickled, as its address holds only in this process")


def bind(native: Native, kernel: str, parameters: Sequence[str | None]) -> NativeCall:
    """A callable that takes the values of `parameters`, in which None stands for the subscript."""
    declaration = native._declaration
    for argument in declaration.arguments:
        if argument.name not in parameters:
            raise ValueError(
                f"the Native argument {argument.text!r} names {argument.name!r}, but the "
                f"parameters of {kernel} are: {', '.join(filter(None, parameters)) or 'none'}"
            )
    portable = None if CALLS_DIRECTLY else _through_ctypes(declaration)
    return NativeCall(declaration, tuple(parameters), portable)


def _through_ctypes(declaration: _Declaration) -> Callable[..., Any]:
    import ctypes  # Python can be built without it

    renamed = {"float32": "float", "float64": "double", "pointer": "void_p"}
    names = [declaration.result, *(argument.type for argument in declaration.arguments)]
    types: list[Any] = [name and getattr(ctypes, f"c_{renamed.get(name, name)}") for name in names]
    prototype = ctypes.CFUNCTYPE if declaration.release_gil else ctypes.PYFUNCTYPE
    return prototype(*types)(declaration.address)


def _require_address(address: object) -> int:
    if isinstance(address, bool) or not isinstance(address, SupportsIndex):
        raise TypeError(
            f"address must be an int, not {type(address).__name__}. That of a ctypes function is "
            "ctypes.cast(function, ctypes.c_void_p).value"
        )
    number = operator.index(address)
    if not 0 < number <= 2 * sys.maxsize + 1:
        raise ValueError(f"address must be that of a C function, not {number:#x}")
    return number


def _require_type(what: str, name: object) -> None:
    if not isinstance(name, str):
        raise TypeError(f"{what} must be a str such as 'float64', not {type(name).__name__}")
    if name not in C_TYPES:
        raise ValueError(f"{what} must be one of {', '.join(C_TYPES)}, not {name!r}")


def _parse(what: str, text: object) -> _Argument:
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a str, not {type(text).__name__}")
    match = _ARGUMENT.fullmatch(text)
    if match is None or not match["name"].isidentifier():
        raise ValueError(
            f"{what} must be like 'x.data', 'x.size', 'x.shape[0]', 'x.strides[0]' or 'n: int32', "
            f"not {text!r}"
        )
    part = match["whole"] or match["per_axis"]
    if part is None and match["type"] is None:
        raise ValueError(f"{what} needs a C type, as in '{match['name']}: int64', or a part, as in "
                         f"'{match['name']}.data'")  # fmt: skip
    c_type = match["type"] or ("pointer" if part == "data" else "int64")
    _require_type(f"the type in {text!r}", c_type)
    if part == "data" and c_type not in ("pointer", "int64", "uint64"):
        raise ValueError(f"{text!r} is a pointer, which does not fit {c_type}")
    name = unicodedata.normalize("NFKC", match["name"])  # as Python does to a parameter
    return _Argument(text, name, part, int(match["axis"] or 0), c_type)
