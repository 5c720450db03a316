"""`jit`: a Dispatcher whose misses go to the executor."""

from __future__ import annotations

import functools
import platform
import time
import types
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from guardcache._errors import GraphBreakError
from guardcache.core import CodeCache, Dispatcher, DummyGuardNode, Frame

if TYPE_CHECKING:
    from guardcache.executor import Dynamism, Refusal, Translation
    from guardcache.executor.payload import Backend

_F = TypeVar("_F", bound=Callable[..., Any])
_Plan = tuple[Callable[..., Any], tuple[Any, ...]]

_RAISE_INTERNAL_ERRORS = False  # the test suite sets it
_LOSSES_PER_REVIEW = 32


@overload
def jit(
    fn: _F,
    *,
    backend: Literal["eager"] | Backend = ...,
    fullgraph: bool = ...,
    dynamic: bool | None = ...,
    max_entries: int | None = ...,
) -> _F: ...


@overload
def jit(
    fn: None = None,
    *,
    backend: Literal["eager"] | Backend = ...,
    fullgraph: bool = ...,
    dynamic: bool | None = ...,
    max_entries: int | None = ...,
) -> Callable[[_F], _F]: ...


def jit(
    fn: Any = None,
    *,
    backend: Literal["eager"] | Backend = "eager",
    fullgraph: bool = False,
    dynamic: bool | None = None,
    max_entries: int | None = 64,
) -> Any:
    """Translate a function on its first call, and reuse the result while its guards hold.

    The decorated function behaves as the undecorated one. A call that cannot be translated runs as
    plain Python, or raises `GraphBreakError` if `fullgraph` is set. `backend` is `"eager"` or a
    `callable(sir, example_inputs)` that compiles a graph. At most `max_entries` translations are
    kept. Sizes and numbers are specialised whatever `dynamic` says.
    """
    if isinstance(backend, str) and backend != "eager":
        raise ValueError(f"backend must be 'eager' or a callable, not {backend!r}")
    if not isinstance(backend, str) and not callable(backend):
        raise TypeError(f"backend must be 'eager' or a callable, not {type(backend).__name__}")
    if not isinstance(fullgraph, bool):
        raise TypeError(f"fullgraph must be True or False, not {fullgraph!r}")
    if dynamic is not None and not isinstance(dynamic, bool):
        raise TypeError(f"dynamic must be True, False or None, not {dynamic!r}")
    CodeCache(max_entries)  # rejects a bad limit now, not when the decorator is applied

    def decorate(target: Any) -> Any:
        if isinstance(target, staticmethod | classmethod):
            return type(target)(decorate(target.__func__))
        if isinstance(target, types.MethodType):
            return types.MethodType(decorate(target.__func__), target.__self__)
        if isinstance(target, Dispatcher) and isinstance(target._handler, _MissHandler):
            return decorate(target._function)
        if not isinstance(target, types.FunctionType):
            raise TypeError(f"fn must be a Python function or method, not {type(target).__name__}")
        cache = CodeCache(max_entries)
        compiler = None if isinstance(backend, str) else backend
        handler = _MissHandler(cache, compiler, fullgraph, dynamic)
        return Dispatcher(target, cache, handler)

    return decorate if fn is None else decorate(fn)


class _MissHandler:
    """Translates a call that missed, adds its entry, and says how to run it."""

    preserves_behaviour = True  # so the executor may inline the function in place of the wrapper

    def __init__(
        self, cache: CodeCache, backend: Backend | None, fullgraph: bool, dynamic: bool | None
    ) -> None:
        self._cache = cache
        self._backend = backend
        self._fullgraph = fullgraph
        self._churn = _Churn(cache)
        self._dynamic = dynamic
        self._dynamism: Dynamism | None = None
        self._generation = cache._generation

    def __call__(self, frame: Frame) -> _Plan | None:
        from guardcache import executor  # only now, to keep `import guardcache` quick

        if not executor.IS_SUPPORTED:
            _warn_of_unknown_python()
            reason = f"jit cannot translate Python {platform.python_version()}"
            self._refuse(_refusal_of_all(frame, reason))
            return None
        # A function that asks for a graph must never run plain, however much that costs.
        if not self._fullgraph and self._churn.is_hopeless(_code_of(frame)):
            return None

        started, graphs = time.perf_counter(), 0
        try:
            outcome = self._translate(frame)
            if isinstance(outcome, executor.Refusal):
                self._refuse(outcome)
                return None
            plan = self._install(outcome, frame)
            graphs = outcome.count_graphs(self._backend) if plan else 0
            return plan
        finally:
            self._cache._record_compile(time.perf_counter() - started, graphs=graphs)

    def _translate(self, frame: Frame) -> Translation | Refusal:
        from guardcache import executor

        if self._dynamism is None or self._generation != self._cache._generation:
            self._dynamism = executor.Dynamism(self._dynamic)
            self._generation = self._cache._generation
        try:
            outcome = executor.translate(frame, self._dynamism)
            if executor.guards_hold(outcome, frame):
                return outcome
            raise RuntimeError("the new guards reject the call that made them")
        except Exception as error:
            return self._internal_error(frame, error)

    def _install(self, translation: Translation, frame: Frame) -> _Plan | None:
        try:
            values = tuple(expr.eval(frame) for expr in translation.inputs)
            payload = translation.compile(self._backend, values)
        except Exception as error:
            if self._backend is not None:
                raise  # the user's own compiler failed, and its author needs to see how
            self._refuse(self._internal_error(frame, error))
            return None
        self._cache._add(
            translation.guards, payload, inputs=translation.inputs, detail=translation.graph
        )
        return payload, values

    def _internal_error(self, frame: Frame, error: Exception) -> Refusal:
        if _RAISE_INTERNAL_ERRORS:
            raise error
        # No guards say which calls would fail again, so no entry is made.
        self._churn.count_failure()
        refusal = _refusal_of_all(frame, f"internal error in guardcache: {error!r}")
        refusal.guards = []
        return refusal

    def _refuse(self, refusal: Refusal) -> None:
        self._cache._record_break(refusal.file, refusal.line, refusal.reason)
        if self._fullgraph and not refusal.is_own_error:
            raise GraphBreakError(str(refusal))
        if refusal.guards:
            detail = f"runs as plain Python: {refusal}"
            self._cache._add(refusal.guards, None, inputs=[], fallback=True, detail=detail)


class _Churn:
    """Notices when translations are thrown away faster than they are reused."""

    def __init__(self, cache: CodeCache) -> None:
        self._cache = cache
        self._reset()

    def _reset(self) -> None:
        self._generation = self._cache._generation
        self._has_given_up = False
        self._translations = self._failures = 0
        self._reviewed_losses = self._reviewed_reuses = 0

    def count_failure(self) -> None:
        self._failures += 1

    def is_hopeless(self, code: types.CodeType) -> bool:
        """Whether to run this miss plain. If not, count the translation that follows."""
        if self._generation != self._cache._generation:
            self._reset()
        if self._has_given_up:
            return True
        counters = self._cache._counters()
        losses = counters.evictions + counters.invalidations + self._failures
        reuses = counters.hits + counters.misses + counters.fallbacks - self._translations
        if losses - self._reviewed_losses >= _LOSSES_PER_REVIEW:
            self._has_given_up = 2 * (reuses - self._reviewed_reuses) < _LOSSES_PER_REVIEW
            self._reviewed_losses, self._reviewed_reuses = losses, reuses
        self._translations += 1
        if self._has_given_up:
            warnings.warn(
                f"jit keeps losing entries of {code.co_qualname} without reusing them, so its "
                "misses now run as plain Python. guardcache.explain() shows what changes between "
                "calls, and guardcache.clear() starts afresh.",
                RuntimeWarning,
                stacklevel=3,
            )
        return self._has_given_up


def _refusal_of_all(frame: Frame, reason: str) -> Refusal:
    from guardcache.executor import Refusal

    code = _code_of(frame)
    return Refusal([DummyGuardNode()], code.co_filename, code.co_firstlineno, reason)


def _code_of(frame: Frame) -> types.CodeType:
    assert frame.code is not None, "a dispatcher's frames have code"
    return frame.code


@functools.cache
def _warn_of_unknown_python() -> None:
    message = f"jit does not know Python {platform.python_version()}; functions run untranslated"
    warnings.warn(message, RuntimeWarning, stacklevel=3)
