"""The miss path of `specialize`: class the call, build once, add the entry."""

import inspect
import operator
import time
import types
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from guardcache._errors import GlobalChangeError
from guardcache._inspect.sourced import Sourced
from guardcache._native import Native, bind
from guardcache._pickling.handler import Decoration, PicklableHandler
from guardcache._specialize import single_flight
from guardcache._specialize.canonical import Form, KeyProblem
from guardcache._specialize.classifier import Classifier
from guardcache._specialize.environment import Environment
from guardcache._specialize.environment.packages import unwrap
from guardcache._specialize.objects.stable_forms import registrations
from guardcache._specialize.request import Request, close
from guardcache._specialize.source import files
from guardcache._specialize.specs import Const
from guardcache._specialize.stand_ins import with_stand_ins
from guardcache.core import (
    CacheControl,
    CacheView,
    DummyGuardNode,
    ExprNodeBase,
    Frame,
    GuardNode,
    GuardNodeBase,
    GuardTree,
    LocalVarExprNode,
    private_cache,
)
from guardcache.core.handler import Answer
from guardcache.core.wording import warn_caller

_Chain = list[GuardNodeBase]
_ALWAYS: _Chain = [DummyGuardNode()]


class _Parameter(NamedTuple):
    name: str
    expr: ExprNodeBase
    slot: int  # its place in `Frame.arguments`
    is_starred: bool


class _AutomaticGuards:
    """The automatic guards as one walk found them."""

    def __init__(self, nodes: _Chain, form: Form, files: Mapping[str, object] = {}) -> None:
        self.nodes, self.form, self._files = nodes, form, dict(files)
        self._tree = GuardTree([nodes]) if nodes else None
        self._registrations = registrations()

    def holds(self, frame: Frame) -> bool:
        return self._tree is None or self._tree.lookup(frame) is not None

    def is_current(self) -> bool:
        """Whether a new walk would read the same source, and know the same stable forms."""
        is_unedited = all(files.stamp_of(name) == stamp for name, stamp in self._files.items())
        return is_unedited and self._registrations == registrations()

    def describe_change(self, frame: Frame) -> str:
        probe = private_cache(1)
        probe.insert(self.nodes, None)
        probe.lookup(frame)
        misses = CacheView(probe).journal.recent_misses()
        if misses and misses[-1].expression:
            return str(misses[-1])
        # An object that was held weakly has died, so that no entry could be made.
        return next((str(node) for node in self.nodes if not _holds([node], frame)), "a global")


_NOTHING = _AutomaticGuards([], "")


class _State:
    """What is remembered between misses, until the code changes or the cache is cleared."""

    def __init__(self, code: types.CodeType, max_entries: int | None) -> None:
        self.code = code
        self.parameters = _parameters_of(code)
        slots = [parameter.slot for parameter in self.parameters]
        self.inputs = None if slots == sorted(slots) else [p.expr for p in self.parameters]
        self.latest: _AutomaticGuards | None = None
        # For "raise": what the entries assume, of the function and of code among the arguments.
        self.assumed = _NOTHING
        self.assumed_by_class = private_cache(max_entries)


class _Call(NamedTuple):
    """A call, sorted into its class."""

    state: _State
    classifier: Classifier
    arguments: dict[str, Any]
    classes: dict[str, Any]
    options: dict[str, Any]

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for the calls of one class."""
        return tuple(self.classifier.checks)


class MissHandler(PicklableHandler):
    """Has a callable built for a call that missed.

    A chain starts with the function's automatic guards, which entries share. Then come the
    context, the arguments and options, the automatic guards of code among them, and the
    compiler's own.
    """

    kind = "specialize"
    own_attributes = ("resolve", "replace", "discard")

    def __init__(self, function: types.FunctionType, settings: dict[str, Any]) -> None:
        self._function, self._settings = function, settings  # as `specialize` has checked them
        self._specs, self._on_change = settings["params"], settings["on_global_change"]
        self.keyword_options = settings["options"]
        self._building: dict[CacheControl, tuple[object, ...]] = {}  # the class of each build
        self._state = self._new_state(function.__code__)
        layers = [each for each in unwrap(function) if isinstance(each, types.FunctionType)]
        self._captured = {layer: files.capture(layer) for layer in layers}
        names = [parameter.name for parameter in self._state.parameters]
        self.specs = {name: self._specs.get(name, settings["default"]) for name in names}
        for name in self._specs:
            if name not in names:
                raise ValueError(
                    f"params names {name!r}, but the parameters of {function.__qualname__} are: "
                    f"{', '.join(names) or 'none'}"
                )
        for name in settings["globals"]:
            if name in names:
                raise ValueError(
                    f"globals names {name!r}, which is a parameter of {function.__qualname__}: "
                    "give its spec in params"
                )

    def reset(self) -> None:
        self._state = self._new_state(self._state.code)

    def on_miss(self, frame: Frame, cache: CacheControl) -> Answer:
        call = self._classify(frame)

        def find_or_build() -> Callable[..., Any]:
            try:
                self._building[cache] = call.key  # before looking: see `replace`
                if (built := cache.look_up_again(frame)) is not None:
                    return built
                return self._add_entry(frame, cache, call, None)
            finally:
                self._building.pop(cache, None)

        values = tuple(call.arguments.values())
        return single_flight.run((self, *call.key), find_or_build), values

    def replace(self, frame: Frame, cache: CacheControl, built: object) -> None:
        """It waits for no build, since that build may be waiting for it."""
        call = self._classify(frame)
        payload = self._callable(built, call, "replace must be given")
        if not cache.replace(frame, payload):
            self._add_entry(frame, cache, call, payload)
        # A build that starts from now on finds an entry, and an earlier one may have added its own.
        self._abandon_builds(call)
        cache.replace(frame, payload)

    def discard(self, frame: Frame, cache: CacheControl) -> bool:
        self._abandon_builds(self._classify(frame))
        return cache.discard(frame)

    def with_stand_ins(self, frame: Frame) -> tuple[object, ...] | None:
        """The arguments of a call that is not to run, if a `TensorInfo` stands for an array."""
        assert frame.code is not None, "a dispatcher's frames have code"
        values = list(frame.arguments)
        for name, _, slot, _ in _parameters_of(frame.code):
            spec = self._specs.get(name, self._settings["default"])
            values[slot] = with_stand_ins(name, values[slot], spec)
        return None if all(map(operator.is_, values, frame.arguments)) else tuple(values)

    def decoration(self, function: types.FunctionType) -> Decoration:
        from guardcache._specialize import specialize

        return specialize, function, dict(self._settings)

    def _new_state(self, code: types.CodeType) -> _State:
        return _State(code, self._settings["max_entries"])

    def _classify(self, frame: Frame) -> _Call:
        state, code = self._state, frame.code
        assert code is not None, "a dispatcher's frames have code"
        if state.code is not code:
            state = self._state = self._new_state(code)

        classifier, arguments, classes = Classifier(), {}, {}
        for probe in self._settings["context"]:
            classifier.context(probe)
        for name, expr, slot, is_starred in state.parameters:
            classify = classifier.starred if is_starred else classifier.argument
            arguments[name] = value = frame.arguments[slot]
            classes[name] = classify(expr, value, self._specs.get(name, self._settings["default"]))
        options = dict(zip(self.keyword_options, frame.arguments[len(arguments) :], strict=True))
        for name in sorted(options):  # the key does not depend on the order of their declaration
            classifier.forms.append(f"option {name}")
            classifier.argument(LocalVarExprNode(name), options[name], Const())
        return _Call(state, classifier, arguments, classes, options)

    def _abandon_builds(self, call: _Call) -> None:
        """Those in progress for this class will serve their own calls, and add no entry."""
        for cache, key in self._building.copy().items():
            if key == call.key:
                cache.revoke()

    def _add_entry(
        self, frame: Frame, cache: CacheControl, call: _Call, built: Callable[..., Any] | None
    ) -> Callable[..., Any]:
        """Add an entry for the call's class. Unless its callable is given, it is built."""
        state, classifier = call.state, call.classifier
        selection: _Chain = [GuardNode(guard, [expr]) for guard, expr in classifier.checks]
        if self._on_change == "raise":
            self._require_unchanged(frame, state.assumed)
            self._require_unchanged(frame, state.assumed_by_class.lookup(frame, _NOTHING))
        own, of_arguments = self._automatic_guards(frame, state, classifier.to_follow)
        extra: _Chain = []
        if built is None:
            forms = [own.form, *classifier.forms, of_arguments.form]
            request = Request(self._function, call.arguments, call.classes, forms, call.options)
            result, extra = self._compile(request, cache)
            built = self._callable(result, call, "build must return")

        if self._on_change == "ignore":
            own = of_arguments = _NOTHING
        # If something changed meanwhile, nobody knows which value the compiler saw.
        if not (own.holds(frame) and _holds(selection, frame) and of_arguments.holds(frame)):
            return built
        if not _holds(extra, frame):
            warn_caller(
                f"a guard given to request.guard() fails for the call of {self._name} that it "
                f"was built for, so the result is not cached: {_describe_failure(extra, frame)}"
            )
            return built
        chain = [*own.nodes, *selection, *of_arguments.nodes, *extra]
        cache.add(chain or _ALWAYS, built, inputs=state.inputs)
        if self._on_change == "raise":
            state.assumed = own
            if of_arguments.nodes:
                state.assumed_by_class.insert(selection, of_arguments)
        return built

    @property
    def _name(self) -> str:
        return self._function.__qualname__

    def _compile(self, request: Request, cache: CacheControl) -> tuple[object, _Chain]:
        started = time.perf_counter()
        try:
            built = self._settings["build"](request)
        finally:
            extra = close(request)
            cache.record_compile(time.perf_counter() - started)
        return built, extra

    def _callable(self, built: object, call: _Call, demand: str) -> Callable[..., Any]:
        if isinstance(built, Native):
            names = [None] * self._settings["subscript"] + [*call.arguments]
            built = bind(built, self._name, names)
        if not callable(built):
            raise TypeError(f"{demand} a callable for {self._name}, not {type(built).__name__}")
        return built

    def _automatic_guards(
        self, frame: Frame, state: _State, code: list[Sourced]
    ) -> tuple[_AutomaticGuards, _AutomaticGuards]:
        """The automatic guards of the function, and of the code among its arguments."""
        latest = state.latest
        if not code and latest is not None and latest.holds(frame) and latest.is_current():
            return latest, _NOTHING
        try:
            environment = Environment(self._function, self._captured, self._settings["globals"])
            own = _AutomaticGuards(*environment.take(), environment.walk.files)
            environment.follow(code)
        except ValueError as error:
            if self._on_change != "ignore":
                raise
            return _AutomaticGuards([], KeyProblem(str(error))), _NOTHING  # only the key needed it
        for name in environment.walk.specified.unknown_names():
            raise ValueError(
                f"globals names {name!r}, but {self._name} has no such global, and nothing that it "
                "calls reads one"
            )
        if self._on_change != "ignore":
            for reason in environment.walk.unguarded:
                warn_caller(
                    f"{reason}, so {self._name} may read globals that are not guarded. Add "
                    "them to context, or say on_global_change='ignore'"
                )
        state.latest = own
        return own, _AutomaticGuards(*environment.take()) if code else _NOTHING

    def _require_unchanged(self, frame: Frame, assumed: _AutomaticGuards) -> None:
        if not assumed.holds(frame):
            raise GlobalChangeError(
                f"{self._name} was built for a value that has since changed: "
                f"{assumed.describe_change(frame)}. Restore it, or call guardcache.clear()"
            )


def _holds(chain: _Chain, frame: Frame) -> bool:
    return not chain or GuardTree([chain]).lookup(frame) is not None


def _describe_failure(chain: _Chain, frame: Frame) -> str:
    """The first guard that fails, and what it finds."""
    ends = (n for n in range(len(chain)) if not _holds(chain[: n + 1], frame))
    last = next(ends, len(chain) - 1)
    probe = private_cache(1)
    probe.insert(chain[: last + 1], None)
    probe.lookup(frame)
    misses = CacheView(probe).journal.recent_misses()
    how = f" ({misses[-1].difference})" if misses and misses[-1].expression else ""
    return f"`{chain[last]}`{how}"


def _parameters_of(code: types.CodeType) -> list[_Parameter]:
    """In signature order, where `*args` comes before the keyword-only ones."""
    named = code.co_argcount + code.co_kwonlyargcount
    has_args = bool(code.co_flags & inspect.CO_VARARGS)
    slots = [*range(code.co_argcount), *[named] * has_args, *range(code.co_argcount, named)]
    if code.co_flags & inspect.CO_VARKEYWORDS:
        slots.append(named + has_args)
    names = code.co_varnames
    return [_Parameter(names[s], LocalVarExprNode(names[s]), s, s >= named) for s in slots]
