"""How a backend says what its compiled code relies on."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from guardcache.core import GuardBase
from guardcache.sir._statement import Symbol


@dataclass(eq=False)
class Compilation:
    """One call of a backend, and what it has assumed so far."""

    inputs: Sequence[Symbol]
    values: Mapping[Symbol, Any]  # of those inputs that exist yet
    is_first: bool = True  # False if this graph was compiled before, for other inputs
    guards: list[tuple[Symbol, GuardBase]] = field(default_factory=list)
    # The inputs that are likely to pass their guards in all later calls, as weights do.
    steady: set[Symbol] = field(default_factory=set)
    # The built-in compilers also relate inputs to each other. A test gets the values of all.
    tests: list[Callable[[Sequence[Any]], bool]] = field(default_factory=list)

    @contextlib.contextmanager
    def under_way(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[Compilation] = ContextVar("compilation")


def current_compilation() -> Compilation:
    if (compilation := _current.get(None)) is None:
        raise RuntimeError(
            "assume must be called by a backend while it compiles, in the thread that called it"
        )
    return compilation


def assume(symbol: Symbol, guard: GuardBase) -> None:
    """Use what the backend is now compiling only for calls in which this input passes `guard`."""
    if not isinstance(symbol, Symbol):
        raise TypeError(f"symbol must be one of the graph's inputs, not {type(symbol).__name__}")
    if not isinstance(guard, GuardBase):
        raise TypeError(f"guard must be one of guardcache.guards, not {type(guard).__name__}")
    compilation = current_compilation()
    if symbol not in compilation.inputs:
        raise ValueError(f"`{symbol}` is not an input of the graph that is being compiled")
    if symbol in compilation.values and not guard.check(compilation.values[symbol]):
        raise ValueError(f"`{symbol}` fails {guard!r} in the very call that is being compiled")
    compilation.guards.append((symbol, guard))
