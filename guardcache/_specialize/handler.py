"""The miss path of `specialize`: class the call, build once, add the entry."""

import inspect
import time
import types
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from guardcache._errors import GlobalChangeError
from guardcache._pickling.recipes import Recipe
from guardcache._specialize import flights
from guardcache._specialize.canonical import Form
from guardcache._specialize.classifier import Classifier
from guardcache._specialize.environment import Environment
from guardcache._specialize.environment.packages import unwrap
from guardcache._specialize.ledger import Part
from guardcache._specialize.request import Request
from guardcache._specialize.source import files
from guardcache._specialize.specs import Array, Spec
from guardcache._support.text import printable
from guardcache.core import (
    CodeCache,
    Dispatcher,
    DummyGuardNode,
    ExprNodeBase,
    Frame,
    GuardNode,
    GuardNodeBase,
    GuardTree,
    LocalVarExprNode,
)

_Chain = list[GuardNodeBase]
_ALWAYS: _Chain = [DummyGuardNode()]


class _Parameter(NamedTuple):
    name: str
    expr: ExprNodeBase
    slot: int  # its place in `Frame.arguments`
    is_starred: bool


class _Survey:
    """The automatic guards as one walk found them."""

    def __init__(self, nodes: _Chain, form: Form, files: Mapping[str, object] = {}) -> None:
        self.nodes, self.form, self._files = nodes, form, dict(files)
        self._tree = GuardTree([nodes]) if nodes else None

    def holds(self, frame: Frame) -> bool:
        return self._tree is None or self._tree.lookup(frame) is not None

    def has_current_source(self) -> bool:
        return all(files.stamp_of(name) == stamp for name, stamp in self._files.items())

    def describe_change(self, frame: Frame) -> str:
        probe = CodeCache(1)._belong_to("private", "survey")
        probe.insert(self.nodes, None)
        probe.lookup(frame)
        misses = probe._history()[1]
        if misses and misses[-1].expression:
            return str(misses[-1])
        # An object that was held weakly has died, so that no entry could be made.
        return next((str(node) for node in self.nodes if not _holds([node], frame)), "a global")


_NOTHING = _Survey([], "")


class _Memory:
    """What is remembered between misses, until the code changes or the cache is cleared."""

    def __init__(self, code: types.CodeType, cache: CodeCache) -> None:
        self.code, self.generation = code, cache._generation
        self.parameters = _parameters_of(code)
        slots = [parameter.slot for parameter in self.parameters]
        self.inputs = None if slots == sorted(slots) else [p.expr for p in self.parameters]
        self.latest: _Survey | None = None
        # For "raise": what the entries assume, of the function and of code among the arguments.
        self.promised = _NOTHING
        self.promised_by_class = CodeCache(cache.max_entries)._belong_to("private", "promises")


class MissHandler:
    """Has a callable built for a call that missed.

    A chain starts with the function's automatic guards, which entries share. Then come the
    context, the arguments, the automatic guards of code among them, and the compiler's own.
    """

    kind = "specialize"

    def __init__(
        self,
        function: types.FunctionType,
        cache: CodeCache,
        build: Callable[[Request], Callable[..., Any]],
        specs: dict[str, Spec],
        context: tuple[Callable[[], object], ...],
        on_global_change: str,
    ) -> None:
        self._function, self._cache, self._build = function, cache, build
        self._specs, self._context, self._on_change = specs, context, on_global_change
        self._memory = _Memory(function.__code__, cache)
        layers = [each for each in unwrap(function) if isinstance(each, types.FunctionType)]
        self._captured = {layer: files.capture(layer) for layer in layers}
        names = [parameter.name for parameter in self._memory.parameters]
        for name in specs:
            if name not in names:
                raise ValueError(
                    f"params names {name!r}, but the parameters of {function.__qualname__} are: "
                    f"{', '.join(names) or 'none'}"
                )

    def __call__(self, frame: Frame) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        ticket = self._cache._ticket(frame)
        memory, code = self._memory, frame.code
        assert code is not None, "a dispatcher's frames have code"
        if memory.code is not code or memory.generation != self._cache._generation:
            memory = self._memory = _Memory(code, self._cache)

        classifier, arguments, classes = Classifier(), {}, {}
        for probe in self._context:
            classifier.context(probe)
        for name, expr, slot, is_starred in memory.parameters:
            classify = classifier.starred if is_starred else classifier.argument
            arguments[name] = value = frame.arguments[slot]
            classes[name] = classify(expr, value, self._specs.get(name))
        values = tuple(arguments.values())

        def find_or_build() -> Callable[..., Any]:
            built: Callable[..., Any] | None = self._cache._peek(frame)
            if built is None:
                return self._add_entry(frame, memory, classifier, arguments, classes, ticket)
            self._cache._retract_miss()  # another thread has just built it
            return built

        return flights.in_turn((self, *classifier.checks), find_or_build), values

    def reduce(self, dispatcher: Dispatcher) -> str | tuple[Any, ...]:
        from guardcache._pickling.functions import reduce

        return reduce(dispatcher)

    def recipe(self, function: types.FunctionType) -> Recipe:
        from guardcache._specialize import specialize

        options = {
            "build": self._build,
            "params": dict(self._specs),
            "context": self._context,
            "max_entries": self._cache.max_entries,
            "on_global_change": self._on_change,
        }
        return specialize, function, options

    def _add_entry(
        self,
        frame: Frame,
        memory: _Memory,
        classifier: Classifier,
        arguments: dict[str, Any],
        classes: dict[str, Any],
        ticket: object,
    ) -> Callable[..., Any]:
        selection: _Chain = [GuardNode(guard, [expr]) for guard, expr in classifier.checks]
        if self._on_change == "raise":
            self._require_unchanged(frame, memory.promised)
            self._require_unchanged(frame, memory.promised_by_class.lookup(frame, _NOTHING))
        own, brought = self._survey(frame, memory, classifier.to_follow)
        forms = [own.form, *classifier.forms, brought.form]
        request = Request(self._function, arguments, classes, forms)
        built, extra = self._compile(request)

        if self._on_change == "ignore":
            own = brought = _NOTHING
        # If something changed meanwhile, nobody knows which value the compiler saw.
        if not (own.holds(frame) and _holds(selection, frame) and brought.holds(frame)):
            return built
        if not _holds(extra, frame):
            _warn(f"a guard given to request.guard() fails for the call of {self._name} that it "
                  "was built for, so the result is not cached", 5)  # fmt: skip
            return built
        chain = [*own.nodes, *selection, *brought.nodes, *extra]
        self._cache._add(chain or _ALWAYS, built, inputs=memory.inputs, ticket=ticket)
        if self._on_change == "raise":
            memory.promised = own
            if brought.nodes:
                memory.promised_by_class.insert(selection, brought)
        return built

    @property
    def array_specs(self) -> dict[str, Array]:
        """For profiles, whose advice must keep what these already say."""
        return {name: spec for name, spec in self._specs.items() if isinstance(spec, Array)}

    @property
    def _name(self) -> str:
        return self._function.__qualname__

    def _compile(self, request: Request) -> tuple[Callable[..., Any], _Chain]:
        started = time.perf_counter()
        try:
            built = self._build(request)
        finally:
            extra = request._close()
            self._cache._record_compile(time.perf_counter() - started)
        if not callable(built):
            raise TypeError(
                f"build must return a callable for {self._name}, not {type(built).__name__}"
            )
        return built, extra

    def _survey(self, frame: Frame, memory: _Memory, code: list[Part]) -> tuple[_Survey, _Survey]:
        """The automatic guards of the function, and of the code among its arguments."""
        latest = memory.latest
        if not code and latest is not None and latest.holds(frame) and latest.has_current_source():
            return latest, _NOTHING
        try:
            environment = Environment(self._function, self._captured)
            own = _Survey(*environment.ledger.take(), environment.files)
            environment.follow(code)
        except ValueError:
            if self._on_change != "ignore":
                raise
            return _Survey([], None), _NOTHING  # only the key needed it
        if self._on_change != "ignore":
            for blind_spot in environment.ledger.blind_spots:
                _warn(f"{blind_spot}, so {self._name} may read globals that are not guarded. Add "
                      "them to context, or say on_global_change='ignore'", 6)  # fmt: skip
        memory.latest = own
        return own, _Survey(*environment.ledger.take()) if code else _NOTHING

    def _require_unchanged(self, frame: Frame, promised: _Survey) -> None:
        if not promised.holds(frame):
            raise GlobalChangeError(
                f"{self._name} was built for a value that has since changed: "
                f"{promised.describe_change(frame)}. Restore it, or call guardcache.clear()"
            )


def _holds(chain: _Chain, frame: Frame) -> bool:
    return not chain or GuardTree([chain]).lookup(frame) is not None


def _warn(message: str, depth: int) -> None:
    """Blame the user's call, which is `depth` frames above the caller."""
    warnings.warn(printable(message), RuntimeWarning, stacklevel=depth + 2)


def _parameters_of(code: types.CodeType) -> list[_Parameter]:
    """In signature order, where `*args` comes before the keyword-only ones."""
    named = code.co_argcount + code.co_kwonlyargcount
    has_args = bool(code.co_flags & inspect.CO_VARARGS)
    slots = [*range(code.co_argcount), *[named] * has_args, *range(code.co_argcount, named)]
    if code.co_flags & inspect.CO_VARKEYWORDS:
        slots.append(named + has_args)
    names = code.co_varnames
    return [_Parameter(names[s], LocalVarExprNode(names[s]), s, s >= named) for s in slots]
