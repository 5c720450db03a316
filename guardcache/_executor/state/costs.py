"""What a call will cost to fold or to infer, foreseen from its arguments.

Most take time and memory in proportion to their arguments. The others are listed here by name, so
that `operator.mul`, `operator.imul` and `str.__mul__` share one estimate.
"""

import math
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from guardcache._executor.state.budget import Budget
from guardcache.sir import Op, Symbol
from guardcache.sir.internal import example_of

_BITS_PER_STEP = 2048  # dividing ints takes time with the square of their length
_FIELD = re.compile(r"\{[^{}]*(?:\{[^{}]*\}[^{}]*)*|%(?:\([^)%]*\))?[-#+ \d.*]*")
_DIGITS = re.compile(r"\d{1,18}")


def charge(budget: Budget, function: Callable[..., Any], values: Sequence[Any]) -> None:
    """Pay for `function(*values)`. The values of keywords come last."""
    name = "str.format" if function is str.format else getattr(function, "__name__", "").strip("_")
    texts, integers = [], []
    for value in _leaves(values):
        if type(value) is int:
            integers.append(abs(value))
        elif type(value) is str or type(value) is bytes:
            texts.append(value)
    budget.read(sum(map(len, texts)))
    if name in _TEXT_SIZES and (texts or name == "to_bytes"):
        count = max((n for n in integers if n <= sys.maxsize), default=0)  # others raise at once
        budget.require_room(_TEXT_SIZES[name](values, texts, count))
    if name == "contains" and type(values[0]) is range and type(values[-1]) is not int:
        budget.spend(abs((values[0].stop - values[0].start) // values[0].step) // 64)
    bits = sum(map(int.bit_length, integers))
    if len(integers) == len(values) and (name, len(values)) in _BITS:
        bits = max(bits, _BITS[name, len(values)](*integers))
    budget.spend((bits // _BITS_PER_STEP) ** 2)


def pieces_of(op: Op, args: Sequence[Any], kwargs: dict[str, Any], framework: str) -> int:
    """Into how many tensors a call cuts its first argument, if it takes that from a number."""
    name = op.name.rpartition(".")[2].removeprefix("unsafe_").removesuffix("_copy")
    by_rows = name in ("unbind", "unstack")
    if (
        not (by_rows or name.endswith(("split", "chunk")))
        or not args
        or type(args[0]) is not Symbol
    ):
        return 0
    named = [value for key, value in kwargs.items() if key not in ("dim", "axis")]
    numbers = [1] * by_rows + [*args[1:], *named, 0, 0]
    count, axis = numbers[0], kwargs.get("dim", kwargs.get("axis", numbers[1]))
    shape = args[0].meta.shape if args[0].meta else ()
    if type(count) is not int or type(axis) is not int or not -len(shape) <= axis < len(shape):
        return 0
    is_length = by_rows or (name, framework) == ("split", "torch")
    return example_of(shape[axis]) // max(count, 1) if is_length else max(count, 0)


def _leaves(values: Sequence[Any]) -> Iterator[Any]:
    for value in values:
        if type(value) is tuple:
            yield from _leaves(value)
        else:
            yield value


def _replaced(values: Sequence[Any], texts: list[Any], count: int) -> int:
    if len(texts) != 3 or len(set(map(type, texts))) > 1:
        return 0
    text, old, new = texts
    return int(text.count(old)) * len(new)


def _formatted(values: Sequence[Any], texts: list[Any], count: int) -> int:
    """Each field of a template may be padded, and may repeat the longest argument."""
    fields = _FIELD.findall(str(texts[0]))
    widths = [int(digits) for field in fields for digits in _DIGITS.findall(field)]
    widths += [count for field in fields if "*" in field or "{" in field[1:]]
    return sum(widths) + len(fields) * max(map(len, texts[1:]), default=0)


def _specified(values: Sequence[Any], texts: list[Any], count: int) -> int:
    return sum(map(int, _DIGITS.findall(str(texts[-1])))) if len(values) == 2 else 0


# The bytes of a result. `count` is the largest int among the arguments.
_TEXT_SIZES: dict[str, Callable[[Sequence[Any], list[Any], int], int]] = {
    **dict.fromkeys(
        ("mul", "imul", "rmul", "expandtabs"), lambda values, texts, count: len(texts[0]) * count
    ),
    **dict.fromkeys(
        ("center", "ljust", "rjust", "zfill", "to_bytes"), lambda values, texts, count: count
    ),
    **dict.fromkeys(("str.format", "mod", "imod"), _formatted),
    "format": _specified,
    "replace": _replaced,
    "join": lambda values, texts, count: len(texts[0]) * len(texts) + sum(map(len, texts)),
}


def _power(base: int, exponent: int) -> int:
    return max(base - 1, 0).bit_length() * exponent


# By name and number of arguments: the bits of an int that takes as long to divide.
_BITS: dict[tuple[str, int], Callable[..., int]] = {
    **{(name, 2): _power for name in ("pow", "ipow")},
    **{(name, 2): lambda number, places: places for name in ("lshift", "ilshift")},
    **{(name, 1): lambda n: _power(n, n) for name in ("factorial", "perm")},
    **{(name, 2): lambda n, k: _power(n, min(n, k)) for name in ("comb", "perm")},
    ("round", 2): lambda number, places: _power(10, places),
    ("pow", 3): lambda base, exponent, modulus: (
        modulus.bit_length() * math.isqrt(2 * exponent.bit_length())
    ),
}
