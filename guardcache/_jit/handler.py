"""What `jit` does on a miss."""

from __future__ import annotations

import functools
import os
import platform
import sys
import time
import types
import warnings
import weakref
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

from guardcache._errors import GraphBreakError
from guardcache._jit.churn import CallAllowance, Churn
from guardcache.core import CodeCache, Dispatcher, DummyGuardNode, Frame, GuardNodeBase
from guardcache.core.tree import read_if_holds

if TYPE_CHECKING:
    from guardcache._executor import Budget, Dynamism, Point, Refusal, Translation
    from guardcache._pickling.recipes import Recipe
    from guardcache.backends.delegation import Backend

    _Checked = tuple[Translation | Refusal, tuple[Any, ...]]  # with the values of its inputs

_Plan = tuple[Callable[..., Any], tuple[Any, ...]]

# The test suite sets it, for itself and the interpreters that it starts.
_RAISE_INTERNAL_ERRORS = "_GUARDCACHE_RAISE_INTERNAL_ERRORS" in os.environ

SPARE_FRAMES = 300  # enough to inline as deeply as is allowed

# A translation fails if another thread changes what it is reading, and the next one may not.
_ATTEMPTS = 3


class Program:
    """A decorated function with its parts: one for each point where it resumes after a break."""

    def __init__(
        self, cache: CodeCache, backend: Backend | str | None, fullgraph: bool, dynamic: bool | None
    ) -> None:
        self.cache = cache
        self.backend = backend
        self.fullgraph = fullgraph
        self.dynamic = dynamic
        self.allowance = CallAllowance(cache)
        # A part lives as long as an entry leads to it.
        self._parts = weakref.WeakValueDictionary[Hashable, Dispatcher]()

    def dispatcher_at(self, point: Point, namespace: dict[str, Any]) -> Dispatcher:
        from guardcache._executor import part_function

        key = (self.cache._generation, id(point.code), id(namespace), point)
        dispatcher = self._parts.get(key)
        if dispatcher is None:
            place = f"{point.code.co_filename}:{point.instruction.line}"
            cache = self.cache._new_part(place, (point.position, point.parameters))
            handler = MissHandler(self, cache, point)
            made = Dispatcher(part_function(point, namespace), cache, handler)
            dispatcher = self._parts.setdefault(key, made)
        return dispatcher


class MissHandler:
    """Translates a call that missed, adds its entry, and says how to run it."""

    kind = "jit"
    preserves_behaviour = True  # so the executor may inline the function in place of the wrapper

    def __init__(self, program: Program, cache: CodeCache, start: Point | None) -> None:
        self._program = program
        self._cache = cache
        self._start = start
        self._churn = Churn(cache)
        self._has_passed_over = False
        self._dynamism: Dynamism | None = None
        self._generation = cache._generation

    def __call__(self, frame: Frame) -> _Plan | None:
        if not self._program.fullgraph and _is_near_recursion_limit():
            self._pass_over(frame)
            return None
        from guardcache import _executor as executor  # only now, to keep `import guardcache` quick

        ticket = self._cache._ticket(frame)
        if not executor.IS_SUPPORTED:
            _warn_of_unknown_python()
            reason = f"jit cannot translate Python {platform.python_version()}"
            self._refuse(_refusal_of_all(frame, reason), ticket)
            return None
        # A function that asks for a graph must never run plain, however much that costs.
        if not self._program.fullgraph and self._churn.is_hopeless(_code_of(frame)):
            return None

        self._cache._note_compiling()
        started = time.perf_counter()
        try:
            try:
                outcome, values = self._translate(frame)
            except RecursionError:
                if self._program.fullgraph:
                    raise
                self._pass_over(frame)
                return None
            if isinstance(outcome, executor.Refusal):
                self._refuse(outcome, ticket)
                return None
            return self._install(outcome, values, frame, ticket)
        finally:
            self._program.cache._record_compile(time.perf_counter() - started)

    def _pass_over(self, frame: Frame) -> None:
        """Run this call plain and make no entry, since the next may come from higher up."""
        if not self._has_passed_over:
            self._has_passed_over, code = True, _code_of(frame)
            limit = sys.getrecursionlimit()
            reason = f"a call came too near the recursion limit, {limit}, to be translated"
            self._program.cache._record_break(code.co_filename, code.co_firstlineno, reason)

    def reduce(self, dispatcher: Dispatcher) -> str | tuple[Any, ...]:
        from guardcache._pickling.functions import reduce

        return reduce(dispatcher)

    def recipe(self, function: types.FunctionType) -> Recipe:
        from guardcache._jit import recipe

        options = {
            "backend": "eager" if self._program.backend is None else self._program.backend,
            "fullgraph": self._program.fullgraph,
            "dynamic": self._program.dynamic,
            "max_entries": self._cache.max_entries,
        }
        return recipe(function, options)

    @property
    def dynamic(self) -> bool | None:
        return self._program.dynamic

    def rehearse(self, frame: Frame, dynamic: bool) -> tuple[list[GuardNodeBase], bool] | None:
        """For profiles: the guards that this call would get, and whether it would run plain.

        With `dynamic`, they are those of `jit(dynamic=True)`. Nothing is compiled or added.
        """
        from guardcache import _executor as executor

        dynamism = executor.Dynamism(True) if dynamic else self._dynamism
        if dynamism is None:
            return None
        try:
            outcome, _ = self._translate_with(frame, dynamism, executor.Budget())
        except Exception as error:
            _raise_under_test(error)
            return None
        return outcome.guards, isinstance(outcome, executor.Refusal)

    def _translate(self, frame: Frame) -> _Checked:
        from guardcache import _executor as executor

        if self._dynamism is None or self._generation != self._cache._generation:
            self._dynamism = executor.Dynamism(self._program.dynamic)
            self._generation = self._cache._generation
        allowance = self._program.allowance
        for _ in range(_ATTEMPTS):
            share = allowance.next_share(_code_of(frame), self._start is None)
            budget = executor.Budget(1 if self._program.fullgraph else share)
            try:
                return self._translate_with(frame, self._dynamism, budget)
            except RecursionError:
                raise
            except Exception as error:
                refusal = _internal_error(frame, error)
            finally:
                allowance.count(share * budget.total / budget.limit, budget.has_run_out)
        self._churn.count_failure()
        return refusal, ()

    def _translate_with(self, frame: Frame, dynamism: Dynamism, budget: Budget) -> _Checked:
        from guardcache import _executor as executor

        program = self._program
        is_eager = program.backend is None
        parts = None if program.fullgraph else executor.Parts(program.dispatcher_at, is_eager)
        outcome = executor.translate(frame, dynamism, budget, self._start, parts)
        budget.pay_for_guards(len(outcome.guards))
        inputs = () if isinstance(outcome, executor.Refusal) else outcome.inputs
        values = read_if_holds(outcome.guards, inputs, frame)
        if values is None:
            raise RuntimeError(
                "the new guards reject the call that made them; does another thread change what "
                "the function reads?"
            )
        return outcome, values

    def _install(
        self, translation: Translation, values: tuple[Any, ...], frame: Frame, ticket: object
    ) -> _Plan | None:
        from guardcache.backends.delegation import compile_entry

        backend = self._program.backend
        try:
            payload, translation.graph, graphs = compile_entry(
                translation.graph, translation.result, translation.location, backend, values
            )
        except Exception as error:
            if callable(backend) or isinstance(error, ImportError):
                raise  # the user's own compiler or installation failed, and they need to see how
            self._churn.count_failure()
            self._refuse(_internal_error(frame, error), ticket)
            return None
        # Counted first, or a thread that hits at once would take the function for one with none.
        self._program.cache._record_compile(0.0, graphs)
        self._cache._add(
            translation.guards,
            payload,
            inputs=translation.inputs,
            detail=translation,
            ticket=ticket,
        )
        if stop := translation.stop:
            self._program.cache._record_break(stop.file, stop.line, stop.reason)
        return payload, values

    def _refuse(self, refusal: Refusal, ticket: object) -> None:
        self._program.cache._record_break(refusal.file, refusal.line, refusal.reason)
        if self._program.fullgraph and not refusal.is_own_error:
            raise GraphBreakError(str(refusal))
        if refusal.guards:
            detail = f"runs as plain Python: {refusal}"
            self._cache._add(
                refusal.guards, None, inputs=[], fallback=True, detail=detail, ticket=ticket
            )


def _raise_under_test(error: Exception) -> None:
    if _RAISE_INTERNAL_ERRORS:  # as a class that the function's own errors cannot be taken for
        raise AssertionError("internal error in guardcache") from error


def _internal_error(frame: Frame, error: Exception) -> Refusal:
    _raise_under_test(error)
    refusal = _refusal_of_all(frame, f"internal error in guardcache: {error!r}")
    refusal.guards = []  # none say which calls would fail again, so no entry is made
    return refusal


def _is_near_recursion_limit() -> bool:
    limit = sys.getrecursionlimit()
    try:
        sys._getframe(max(limit - SPARE_FRAMES, limit // 2))
    except ValueError:
        return False
    return True


def _refusal_of_all(frame: Frame, reason: str) -> Refusal:
    from guardcache._executor import Refusal

    code = _code_of(frame)
    return Refusal([DummyGuardNode()], code.co_filename, code.co_firstlineno, reason)


def _code_of(frame: Frame) -> types.CodeType:
    assert frame.code is not None, "a dispatcher's frames have code"
    return frame.code


@functools.cache
def _warn_of_unknown_python() -> None:
    message = f"jit does not know Python {platform.python_version()}; functions run untranslated"
    warnings.warn(message, RuntimeWarning, stacklevel=3)
