"""`torch.compile`. A call hits if Dynamo finds an entry for each frame that it looks up.

`guard_complete_hook` tells of the lookups. The callbacks in `torch._dynamo.callback` name no frame
and are lost at `torch._dynamo.reset()`, so `_compile` is wrapped instead.
"""

import contextlib
import dataclasses
import inspect
import itertools
import re
import time
from collections.abc import Callable, Hashable, Iterator
from types import CodeType, MethodType
from typing import Any, NamedTuple

import torch
from torch._C._dynamo.eval_frame import _debug_get_cache_entry_list, set_guard_complete_hook
from torch._dynamo import config, convert_frame, eval_frame, external_utils, utils

from guardcache.core.history.dynamo_tap import DynamoCall, DynamoTap
from guardcache.core.history.journal import Owner
from guardcache.core.records import Break, Miss
from guardcache.profiling.others import traits
from guardcache.profiling.others._torch_guards import (
    Aliases,
    Guards,
    Scope,
    make_dynamic,
    mark_dynamic,
    miss_from,
    origin_in,
)
from guardcache.profiling.others.hooks import replaced
from guardcache.profiling.others.rows import FALLBACK, HIT, MISS, Row
from guardcache.profiling.others.subjects import (
    Subject,
    codes_of,
    folder_of,
    innermost,
    layers_of,
    owner_of,
    tapping,
)
from guardcache.profiling.others.traits import ANY, Remedy, Trait, Traits

_LIMIT = "recompile limit"
_DYNAMOS_DECORATOR = external_utils.wrap_inline(abs).__code__
_serials = itertools.count()


def follow(undo: contextlib.ExitStack) -> None:
    dynamo = _Dynamo(undo.enter_context(tapping("torch", _identify)))
    undo.enter_context(dynamo.hearing_lookups())
    undo.enter_context(replaced(convert_frame, "_compile", dynamo.around_compile))
    undo.enter_context(replaced(eval_frame, "set_skip_guard_eval_unsafe", dynamo.calls.around_end))
    undo.enter_context(replaced(eval_frame, "_callback_from_stance", dynamo.calls.around_start))


class _Compiled(NamedTuple):
    """A frame that Dynamo compiled, or tried to."""

    part: Hashable
    miss: Miss
    entry: Traits | None
    earlier: list[Traits]
    breaks: list[Break]
    seconds: float


class _Dynamo:
    def __init__(self, tap: Any) -> None:
        self._tap, self.calls = tap, DynamoTap(tap.subject_of, self._ended)
        self._makers: dict[str, Owner] = {}  # of the entries, by `compile_id`
        self._hook = self.calls.on_lookup

    @contextlib.contextmanager
    def hearing_lookups(self) -> Iterator[None]:
        self.calls.programs_hook = set_guard_complete_hook(self._hook)
        try:
            yield
        finally:
            self._take_hook_back()
            set_guard_complete_hook(self.calls.programs_hook)

    def _take_hook_back(self) -> bool:
        """Whether the program had set one of its own in the meantime."""
        if (found := set_guard_complete_hook(self._hook)) is self._hook:
            return False
        self.calls.programs_hook = found
        return True

    def _ended(self, call: DynamoCall, variables: dict[str, Any]) -> None:
        with self._noting_errors():
            call.has_run |= self._take_hook_back()
            call.subject.ended(call, variables)

    def around_compile(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def compile_frame(code: CodeType, names: Any, values: Any, *args: Any, **rest: Any) -> Any:
            call = self.calls.current
            if call is None or call.subject is None:
                return original(code, names, values, *args, **rest)
            attempt = _Attempt(code, {"G": names, "L": values}, call.subject, self._makers)
            try:
                result = original(code, names, values, *args, **rest)
                attempt.made = result.guarded_code
                return result
            except Exception as error:
                attempt.fail(error)
                raise
            finally:
                call.has_run |= attempt.made is not None
                with self._noting_errors():
                    call.compiled += (attempt.outcome(),)

        return compile_frame

    @contextlib.contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the program must not get it
            self._tap.failure = f"{type(error).__name__}: {error}"


class _Attempt:
    """One run of Dynamo's compiler, and what it leaves in Dynamo's own logs."""

    def __init__(
        self, code: CodeType, scope: Scope, subject: "_Function", makers: dict[str, Owner]
    ) -> None:
        self._code, self._scope, self._subject, self._makers = code, scope, subject, makers
        self._aliases = subject.aliases_in(code)
        self._reasons = len(utils.guard_failures.get(code, ()))
        self._breaks = len(utils.graph_break_reasons)
        self._problem: str | None = None
        self._started = time.perf_counter()
        self.made: Any = None

    def fail(self, error: Exception) -> None:
        self._problem = next(iter(str(error).splitlines()), type(error).__name__)
        if "recompilelimit" in type(error).__name__.lower() or _LIMIT in self._problem:
            self._problem = _LIMIT

    def outcome(self) -> _Compiled:
        seconds, code = time.perf_counter() - self._started, self._code
        owner, found = self._subject.owner, _entries_of(code)
        entries = {str(each.compile_id): self._guards_of(each) for each in found}
        call = None
        if self.made is not None:
            call = self._guards_of(self.made).with_values(self._scope)
            self._makers[str(self.made.compile_id)] = owner
            if self._aliases:  # all the functions under one decorator share its frame
                entries = {n: e for n, e in entries.items() if self._makers.get(n, owner) == owner}
        elif entries:
            call = next(iter(entries.values())).for_call(self._scope)
        miss = Miss("first call") if found and not entries else self._explain(entries, call or {})
        if self._problem == _LIMIT:
            miss, call = _past_limit(miss, call, _LIMIT)
        elif self.made is None:
            call = None
        elif call is not None and miss.expression in call:
            self._note_if_fixed(call, miss.expression)
        if code.co_name.startswith("torch_dynamo_resume_in"):
            miss = dataclasses.replace(miss, resumes_at=f"{code.co_filename}:{code.co_firstlineno}")
        earlier = [each.traits for each in entries.values()]
        return _Compiled(_part_of(code), miss, call, earlier, list(self._stops()), seconds)

    def _guards_of(self, entry: Any) -> Guards:
        return Guards(entry.guard_manager, self._subject.fixed, self._aliases)

    def _explain(self, entries: dict[str, Guards], call: Traits) -> Miss:
        reasons = utils.guard_failures.get(self._code, [])[self._reasons :]
        if not entries:
            return miss_from(reasons[0], call, self._aliases) if reasons else Miss("first call")
        name = list(entries)[traits.nearest([each.traits for each in entries.values()], call)]
        reason = next((each for each in reasons if each.startswith(f"{name}: ")), None)
        miss = traits.miss_between(entries[name].traits, call)
        miss = miss or (miss_from(reason, call, self._aliases) if reason else Miss("unknown"))
        return dataclasses.replace(miss, guard_made_at=reason and origin_in(reason))

    def _note_if_fixed(self, entry: Traits, path: str) -> None:
        """If Dynamo was free to make it symbolic and did not, then the code needs its value."""
        was_free = config.automatic_dynamic_shapes or not config.assume_static_by_default
        if was_free and entry[path].key != ANY and f"{path} < 2" not in entry:
            self._subject.fixed.add(path)
            entry[path] = entry[path]._replace(remedy=traits.keep)

    def _stops(self) -> Iterator[Break]:
        for each in utils.graph_break_reasons[self._breaks :]:
            if each.graph_break and each.user_stack:
                place, reason = each.user_stack[-1], each.reason.splitlines()[0]
                if reason.startswith("generic_jump"):
                    reason = "a branch depends on a value that Dynamo does not know, such as data"
                yield Break(place.filename, place.lineno or 0, reason)
        name = f"`{self._subject.owner.name if self._aliases else self._code.co_name}`"
        name = re.sub(r"torch_dynamo_resume_in_(.+)_at_(\d+)`", r"\1` after line \2", name)
        reason = f"Dynamo gave up on {name}: {self._problem}"
        if self._problem == _LIMIT:
            reason = (
                f"Dynamo reached its recompile limit for {name}, "
                "so calls that miss now run as plain Python"
            )
        if self._problem is not None:
            yield Break(self._code.co_filename, self._code.co_firstlineno, reason)


def _entries_of(code: CodeType) -> list[Any]:
    """Those that Dynamo has not invalidated, the last used first."""
    return [each for each in _debug_get_cache_entry_list(code) if each.code is not None]


def _part_of(code: CodeType) -> Hashable:
    return code.co_name, code.co_filename, code.co_firstlineno


def _past_limit(miss: Miss, call: Traits | None, cause: str) -> tuple[Miss, Traits | None]:
    """The call got no entry, so one just like it misses again, unless what differs is ignored."""
    if call is not None and (differs := call.get(miss.expression or "")) is not None:
        again = Trait("", "", next(_serials), differs.remedy, differs.is_global)
        return dataclasses.replace(miss, cause=cause), call | {f"{miss.expression}#": again}
    return dataclasses.replace(miss, cause=cause), None


def _module_of(function: Any) -> Any:
    """The module whose call this is, if it is one."""
    if isinstance(function, MethodType):
        is_call = function.__func__.__name__ in ("_call_impl", "_wrapped_call_impl")
        function = function.__self__ if is_call else None
    else:
        function = getattr(function, "__wrapped__", None)
    return function if isinstance(function, torch.nn.Module) else None


def _identify(function: Any) -> "_Function | None":
    if (module := _module_of(function)) is not None:
        code = getattr(innermost(module.forward), "__code__", None)
        owner = Owner.of_code("torch", f"{type(module).__qualname__}.forward", code)
        return _Function(owner, [function, *layers_of(module.forward)])
    found = owner_of("torch", function, _Function.library)
    return found and _Function(found, [*layers_of(function)])


class _Row(Row):
    def remedy_for(self, path: str) -> Remedy:
        """A mark does not reach the tensors that cross a graph break."""
        remedy = super().remedy_for(path)
        return make_dynamic if remedy is mark_dynamic and len(self.observers) > 1 else remedy


class _Function(Subject):
    row_class = _Row
    library = (folder_of("torch"),)

    def __init__(self, owner: Owner, layers: list[object]) -> None:
        super().__init__(owner)
        self.fixed: set[str] = set()
        self._codes = codes_of(layers)
        self._is_method = any(isinstance(each, MethodType) for each in layers)
        self._stopped: _Compiled | None = None  # the last frame that reached the limit
        self._entries: dict[str, Guards] = {}  # of its own frame, by their `compile_id`

    def aliases_in(self, frame: CodeType) -> Aliases:
        """The function's parameters, if the frame is that of a decorator which passes them on."""
        own, passes_on = self.owner.code, inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
        if own in (None, frame) or frame not in self._codes or ~frame.co_flags & passes_on:
            return {}
        args, kwargs = frame.co_varnames[frame.co_argcount + frame.co_kwonlyargcount :][:2]
        names = own.co_varnames[: own.co_argcount + own.co_kwonlyargcount]
        # Dynamo's own decorator is around the module or the bound method, which it calls `fn`.
        is_outside = self._is_method and frame is _DYNAMOS_DECORATOR
        positional = names[frame.co_argcount + is_outside : own.co_argcount]
        aliases = {f"L['{args}'][{at}]": name for at, name in enumerate(positional)}
        aliases |= {f"L['{kwargs}']['{name}']": name for name in names}
        return aliases | ({"L['fn']": "self"} if is_outside else {})

    def ended(self, call: DynamoCall, variables: dict[str, Any]) -> None:
        """Count a call that was no plain hit. `variables` are those of Dynamo's wrapper."""
        compiled = call.compiled
        seconds = sum(each.seconds for each in compiled)
        stopped = [each for each in compiled if each.miss.cause == _LIMIT]
        self._stopped = stopped[0] if stopped else self._stopped
        is_plain = stopped or not call.has_run or (call.has_failed and not compiled)
        plain_seconds = max(call.seconds - seconds, 0) if is_plain else 0
        for row in self.rows():
            row.count(FALLBACK if is_plain else MISS if compiled else HIT, plain_seconds)
            row.compile_seconds += seconds
        if is_plain and not compiled:
            compiled = (self._not_compiled(call, variables),)
        if compiled:
            miss = (stopped or compiled)[0].miss
            if not call.has_run and miss.cause != _LIMIT:
                miss = dataclasses.replace(miss, cause="not compiled")
            miss = self.placed(miss)
            for row in self.rows():
                _record(row, miss, compiled)

    def _not_compiled(self, call: DynamoCall, variables: dict[str, Any]) -> _Compiled:
        """Dynamo no longer says why, so the arguments are compared with the entries."""
        function = variables["fn"]
        if isinstance(function, MethodType) and (module := _module_of(function)) is not None:
            function = module.forward
        code = getattr(function, "__code__", None)
        found = _entries_of(code) if code and call.has_failed else []
        is_full = self._stopped is not None or len(found) >= config.recompile_limit
        cause = _LIMIT if is_full and call.has_failed else "not compiled"
        if code is None or not found:
            return _Compiled(None, Miss(cause), None, [], [], 0)
        if self._entries.keys() != {str(each.compile_id) for each in found}:
            context = self.fixed, self.aliases_in(code)
            self._entries = {str(e.compile_id): Guards(e.guard_manager, *context) for e in found}
        earlier = [each.traits for each in self._entries.values()]
        scope = _scope_of(function, variables["args"], variables["kwargs"])
        wanted = next(iter(self._entries.values())).for_call(scope)
        miss = traits.miss_between(earlier[traits.nearest(earlier, wanted)], wanted)
        if miss is None and (later := self._stopped) and later.part != _part_of(code):
            # The values of a later frame are out of reach, so the same one is taken to differ.
            miss = dataclasses.replace(later.miss, actual="another value")
            return _Compiled(
                later.part, *_past_limit(miss, later.entry, cause), later.earlier, [], 0
            )
        return _Compiled(
            _part_of(code), *_past_limit(miss or Miss(cause), wanted, cause), earlier, [], 0
        )


def _record(row: Row, miss: Miss, compiled: tuple[_Compiled, ...]) -> None:
    for each in compiled:
        row.holds(each.earlier, each.part)
        for stop in each.breaks:
            row.broke(stop)
    row.missed(miss, [(each.part, each.entry) for each in compiled])


def _scope_of(function: Any, args: tuple[object, ...], kwargs: dict[str, object]) -> Scope:
    if isinstance(function, MethodType):
        function, args = function.__func__, (function.__self__, *args)
    values: dict[str, object] = {}
    with contextlib.suppress(TypeError, ValueError):  # the call was wrong, or a cell is empty
        bound = inspect.signature(function, follow_wrapped=False).bind(*args, **kwargs)
        bound.apply_defaults()
        values |= bound.arguments
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        values |= {name: cell.cell_contents for name, cell in cells}
    return {"L": values, "G": function.__globals__}
