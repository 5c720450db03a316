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
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from guardcache._errors import GraphBreakError
from guardcache._jit.limits import CallBudget, ThrashDetector
from guardcache._pickling.handler import Decoration, PicklableHandler
from guardcache.core import (
    CacheControl,
    CodeCache,
    Dispatcher,
    DummyGuardNode,
    Frame,
    GuardNode,
    GuardNodeBase,
    LocalVarExprNode,
)
from guardcache.core.handler import Answer, Prediction
from guardcache.core.tree import read_if_holds

if TYPE_CHECKING:
    from guardcache._executor import Budget, Dynamism, Point, Refusal, Translation

    _Checked = tuple[Translation | Refusal, tuple[Any, ...]]  # with the values of its inputs

# The test suite sets it, for itself and the interpreters that it starts.
_RAISE_INTERNAL_ERRORS = "_GUARDCACHE_RAISE_INTERNAL_ERRORS" in os.environ

_SWITCH = "GUARDCACHE_DISABLE"

SPARE_FRAMES = 450  # enough to inline as deeply as is allowed

# A translation fails if another thread changes what it is reading, and the next one may not.
_ATTEMPTS = 3


class Program:
    """A decorated function with its parts: one for each point where it resumes after a break."""

    def __init__(self, cache: CodeCache, options: dict[str, Any]) -> None:
        self.cache = CacheControl(cache)
        self.options = options  # as given to `jit`
        self.fullgraph: bool = options["fullgraph"]
        self.backend = None if options["backend"] == "eager" else options["backend"]
        self.is_switched_off = os.environ.get(_SWITCH, "") not in ("", "0")
        self.call_budget = CallBudget()
        self.forget_parts()

    def forget_parts(self) -> None:
        # A part lives as long as an entry leads to it.
        self._parts = weakref.WeakValueDictionary[Hashable, Dispatcher]()
        self.breaks: set[str] = set()  # each cause is counted once, however many entries end there

    def dispatcher_at(self, point: Point, namespace: dict[str, Any]) -> Dispatcher:
        from guardcache._executor import part_function

        parts, key = self._parts, (id(point.code), id(namespace), point)
        dispatcher = parts.get(key)
        if dispatcher is None:
            place = f"{point.code.co_filename}:{point.instruction.line}"
            cache = self.cache.new_part(place, (point.position, point.parameters))
            made = Dispatcher(part_function(point, namespace), cache, MissHandler(self, point))
            dispatcher = parts.setdefault(key, made)
        return dispatcher


class MissHandler(PicklableHandler):
    """Translates a call that missed, adds its entry, and says how to run it."""

    kind = "jit"
    preserves_behaviour = True  # so the executor may inline the function in place of the wrapper

    def __init__(self, program: Program, start: Point | None) -> None:
        self._program, self._start = program, start
        self.dynamic = program.options["dynamic"]
        self._thrashing = ThrashDetector()
        self._dynamism: Dynamism | None = None
        self._has_noted_depth = False

    def reset(self) -> None:
        self._program.forget_parts()
        self._thrashing, self._dynamism = ThrashDetector(), None

    def on_miss(self, frame: Frame, cache: CacheControl) -> Answer | None:
        code, fullgraph = _code_of(frame), self._program.fullgraph
        if self._program.is_switched_off:  # every call runs plain, even with `fullgraph`
            _run_plain(
                cache, [DummyGuardNode()], *_place(code), f"jit is switched off by {_SWITCH}"
            )
            return None
        if not fullgraph and _is_near_recursion_limit():
            self._note_too_deep(code, cache)
            return None
        from guardcache import _executor as executor  # only now, to keep `import guardcache` quick

        if not executor.IS_SUPPORTED:
            _warn_of_unknown_python()
            reason = f"jit cannot translate Python {platform.python_version()}"
            self._refuse(executor.Refusal([DummyGuardNode()], *_place(code), reason), cache)
            return None
        # A function that asks for a graph must never run plain, however much that costs.
        if not fullgraph and self._thrashing.should_give_up(code, cache.stats()):
            return None

        started = time.perf_counter()
        try:
            try:
                outcome, values = self._translate(frame)
            except RecursionError:
                if fullgraph:
                    raise
                self._note_too_deep(code, cache)
                return None
            if isinstance(outcome, executor.Refusal):
                self._refuse(outcome, cache)
                return None
            return self._install(outcome, values, frame, cache)
        except BaseException as error:  # such as an interrupt, which must still end a `with`
            if self._start is None or not self._start.instruction.is_protected:
                raise
            function: Any = frame.function
            place = self._start, function.__globals__
            return executor.throw_into_part, (*place, error, *frame.arguments)
        finally:
            cache.record_compile(time.perf_counter() - started)

    def _note_too_deep(self, code: types.CodeType, cache: CacheControl) -> None:
        """Such a call runs plain and gets no entry, since the next may come from higher up."""
        if not self._has_noted_depth:
            self._has_noted_depth = True
            limit = sys.getrecursionlimit()
            reason = f"a call came too near the recursion limit, {limit}, to be translated"
            cache.record_break(*_place(code), reason)

    def decoration(self, function: types.FunctionType) -> Decoration:
        from guardcache._jit import decoration

        return decoration(function, dict(self._program.options))

    def predict_guards(self, frame: Frame, dynamic: bool) -> Prediction | None:
        if self._program.is_switched_off:
            return None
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

        dynamism = self._dynamism = self._dynamism or executor.Dynamism(self.dynamic)
        call_budget, whole = self._program.call_budget, self._program.cache
        for _ in range(_ATTEMPTS):
            share = call_budget.next_share(_code_of(frame), whole.stats(), self._start is None)
            budget = executor.Budget(1 if self._program.fullgraph else share)
            try:
                return self._translate_with(frame, dynamism, budget)
            except RecursionError:
                raise
            except Exception as error:
                refusal = _internal_error(frame, error)
            finally:
                call_budget.count(share * budget.total / budget.limit, budget.has_run_out)
        self._thrashing.count_failure()
        return refusal, ()

    def _translate_with(self, frame: Frame, dynamism: Dynamism, budget: Budget) -> _Checked:
        from guardcache import _executor as executor
        from guardcache.backends.needs import needs_of

        program = self._program
        is_eager = program.backend is None
        parts = None if program.fullgraph else executor.Parts(program.dispatcher_at, is_eager)
        needs = needs_of(program.backend, program.options["control_flow"])
        outcome = executor.translate(frame, dynamism, budget, needs, self._start, parts)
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
        self, translation: Translation, values: tuple[Any, ...], frame: Frame, cache: CacheControl
    ) -> Answer | None:
        from guardcache.backends.delegation import compile_entry
        from guardcache.backends.timing import Timer

        backend = self._program.backend
        sources = dict(zip(translation.graph.inputs, translation.inputs, strict=True))
        timer = Timer(functools.partial(_record_compile, weakref.ref(self._program)))
        with timer.counting(by_caller=True):
            try:
                entry = compile_entry(
                    translation.graph, translation.result, translation.location, backend, values
                )
            except Exception as error:
                if callable(backend) or isinstance(error, ImportError):
                    raise  # the user's own compiler or installation failed, and they must see how
                self._thrashing.count_failure()
                self._refuse(_internal_error(frame, error), cache)
                return None
            held = {s for s, source in sources.items() if type(source) is not LocalVarExprNode}
            entry.compile_ahead(values, held)
        assumed = [GuardNode(guard, [sources[symbol]]) for symbol, guard in entry.guards]
        inputs = [sources[symbol] for symbol in entry.parameters]
        translation.graph = entry.graph
        # Counted first, or a thread that hits at once would take the function for one with none.
        cache.record_compile(0.0, entry.graphs)
        cache.add(
            [*translation.guards, *assumed], entry.function, inputs=inputs, detail=translation
        )
        stop, counted = translation.stop, self._program.breaks
        if stop and not stop.is_consequence and str(stop) not in counted:
            counted.add(str(stop))
            cache.record_break(stop.file, stop.line, stop.reason)
        known = dict(zip(sources, values, strict=True))
        return entry.function, tuple(known[symbol] for symbol in entry.parameters)

    def _refuse(self, refusal: Refusal, cache: CacheControl) -> None:
        must_raise = self._program.fullgraph and not refusal.is_own_error
        guards = [] if must_raise else refusal.guards
        _run_plain(cache, guards, refusal.file, refusal.line, refusal.reason)
        if must_raise:
            raise GraphBreakError(str(refusal))


def _record_compile(program: weakref.ref[Program], seconds: float) -> None:
    if (alive := program()) is not None:
        alive.cache.record_compile(seconds)


def _run_plain(
    cache: CacheControl, guards: list[GuardNodeBase], file: str, line: int, reason: str
) -> None:
    """Record why a call runs as plain Python. Later ones do so at once if they pass `guards`."""
    cache.record_break(file, line, reason)
    if guards:
        cache.add(guards, None, inputs=[], detail=f"runs as plain Python: {file}:{line}: {reason}")


def _raise_under_test(error: Exception) -> None:
    if _RAISE_INTERNAL_ERRORS:  # as a class that the function's own errors cannot be taken for
        raise AssertionError("internal error in guardcache") from error


def _internal_error(frame: Frame, error: Exception) -> Refusal:
    """No guards say which calls would fail again, so this refusal makes no entry."""
    from guardcache._executor import Refusal

    _raise_under_test(error)
    return Refusal([], *_place(_code_of(frame)), f"internal error in guardcache: {error!r}")


def _is_near_recursion_limit() -> bool:
    limit = sys.getrecursionlimit()
    try:
        sys._getframe(max(limit - SPARE_FRAMES, limit // 2))
    except ValueError:
        return False
    return True


def _place(code: types.CodeType) -> tuple[str, int]:
    return code.co_filename, code.co_firstlineno


def _code_of(frame: Frame) -> types.CodeType:
    assert frame.code is not None, "a dispatcher's frames have code"
    return frame.code


@functools.cache
def _warn_of_unknown_python() -> None:
    message = f"jit does not know Python {platform.python_version()}; functions run untranslated"
    warnings.warn(message, RuntimeWarning, stacklevel=3)
