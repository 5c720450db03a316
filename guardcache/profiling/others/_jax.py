"""`jax.jit`. A tap sees the calls, and `jax.monitoring` tells which of them compile."""

import contextlib
import dataclasses
import functools
from collections.abc import Hashable, Iterator
from typing import Any

import jax
from jax._src import config, core, dispatch, monitoring
from jax._src.interpreters.batching import BatchTracer
from jax._src.interpreters.partial_eval import DynamicJaxprTrace

from guardcache.core.history.journal import Owner
from guardcache.core.history.tap import Call, Tap
from guardcache.core.records import Miss
from guardcache.core.wording import brief, type_name
from guardcache.profiling.model import Advice
from guardcache.profiling.others.hooks import warn
from guardcache.profiling.others.rows import FALLBACK, Row
from guardcache.profiling.others.subjects import (
    Specializer,
    folder_of,
    owner_of,
    tapping,
    variant_of,
)
from guardcache.profiling.others.traits import Trait, Traits, keep, quoted
from guardcache.profiling.variation import SIZE

_COMPILING = (dispatch.JAXPR_TO_MLIR_MODULE_EVENT, dispatch.BACKEND_COMPILE_EVENT)
_MAX_DEPTH = 4


def follow(undo: contextlib.ExitStack) -> None:
    # The wrappers of one function share its cache.
    by_function = undo.enter_context(tapping("jax", _identify))
    cls = type(jax.jit(_identify))

    def identify(wrapper: Any) -> Any:
        """JAX also makes wrappers of its own, without `_fun`, to run what it has transformed."""
        return by_function.subject_of(wrapper._fun) if hasattr(wrapper, "_fun") else None

    tap = undo.enter_context(tapping("jax", identify, cls))
    listener = functools.partial(_on_event, tap)
    jax.monitoring.register_event_time_span_listener(listener)
    undo.callback(_unregister, listener)


def _unregister(listener: object) -> None:
    try:
        monitoring._event_time_span_listeners.remove(listener)  # JAX 0.7 has no public way
    except ValueError:
        warn("the profile lacks misses of jax: the program cleared the listeners of jax.monitoring")


def _on_event(tap: Tap, event: str, start: float, end: float, **details: object) -> None:
    """Events nest and follow each other, so the time runs from the first to the last."""
    call = tap.current
    if call is not None and (event in _COMPILING or event == dispatch.JAXPR_TRACE_EVENT):
        call.missed |= event in _COMPILING
        call.detail = min(call.detail or start, start)
        call.compile_seconds = max(end - call.detail, 0)


def _identify(function: object) -> "_Function | None":
    owner = owner_of("jax", function, _Function.library)
    if owner is None:
        return None
    name, variant = owner.name, variant_of(function)
    for code in reversed(variant):
        maker = code.co_qualname.partition(".<locals>")[0]
        if code.co_filename.startswith(_Function.library) and maker in vars(jax):
            name = f"{maker}({name})"
    return _Function(owner._replace(name=name), variant)


def is_staging() -> bool:
    """Whether a call now only becomes part of another function that is being traced."""
    trace = core.trace_ctx.trace
    while trace is not None and not isinstance(trace, DynamicJaxprTrace):
        trace = getattr(trace, "parent_trace", None)
    return trace is not None


class _Row(Row):
    def widened(self, entry: Traits) -> int:
        keys = [_bucket(int(t.text)) if t.remedy is _pad else t.compared for t in entry.values()]
        return hash(repr([*entry, *keys]))

    def widening(self, gained_hits: int) -> Advice:
        varying = {path.text for each in self.replay.scenarios.values() for path in each.subjects}
        sizes = quoted(sorted(filter(SIZE.fullmatch, varying)) or ["shape"])
        change = f"Pad {sizes} up to the next power of two, so that calls fall into few buckets."
        return Advice(("buckets",), change, gained_hits)


def _bucket(size: int) -> int:
    return size and 1 << (size - 1).bit_length()


def _pad(paths: list[str], owner: Owner) -> str:
    return f"pad {quoted(paths)} to one size for all calls"


def _make_traced(paths: list[str], owner: Owner) -> str:
    return (
        f"take {quoted(paths)} out of `static_argnums` or `static_argnames`, "
        "if no shape or Python branch depends on it"
    )


class _Function(Specializer):
    row_class = _Row
    library = (folder_of("jax"),)

    def __init__(self, owner: Owner, variant: Hashable) -> None:
        super().__init__(owner, variant)
        state = getattr(core, "trace_state_strong_ref", None)  # of which `trace_ctx` is a view
        trace = (core.trace_ctx, "trace") if state is None else (state, "value")
        self.conditions = (*trace, core.eval_trace), (config.disable_jit, "value", False)

    def called(self, call: Call, callee: Any, args: Any, kwargs: Any) -> None:
        if not call.missed:
            if call.raised or (core.trace_ctx.trace is not core.eval_trace and is_staging()):
                return
            if config.disable_jit.value:
                for row in self.rows():
                    row.count(FALLBACK, call.seconds)
                    row.missed(self.placed(Miss("not compiled")), ())
                return
        super().called(call, callee, args, kwargs)

    def count_entries(self, callee: Any) -> int:
        return int(callee._cache_size())

    def describe(self, call: Call, callee: Any, args: Any, kwargs: Any) -> Traits:
        info = callee._jit_info
        names = _positional_names(info.fun_signature, len(args))
        static = {*info.static_argnames, *(names[n] for n in info.static_argnums if _has(names, n))}
        spelled = ", ".join([*names, *(f"{name}=" for name in sorted(kwargs))])
        traits = {"the arguments": Trait("structure", f"({spelled})", remedy=None)}
        for name, value in [*zip(names, args, strict=True), *sorted(kwargs.items())]:
            traits.update(_static(name, value) if name in static else _traced(name, value))
        return traits


def _has(names: list[str], position: int) -> bool:
    return -len(names) <= position < len(names)


def _positional_names(signature: Any, count: int) -> list[str]:
    names, rest = [], "args"
    for each in signature.parameters.values() if signature else ():
        if each.kind == each.VAR_POSITIONAL:
            rest = each.name
        elif each.kind < each.VAR_POSITIONAL:
            names.append(each.name)
    return [*names, *(f"{rest}[{n}]" for n in range(count - len(names)))][:count]


def _static(path: str, value: Any, depth: int = 0) -> Iterator[tuple[str, Trait]]:
    yield f"type({path})", Trait("type", type_name(type(value)))
    options = getattr(type(value), "__dataclass_params__", None)
    if options and options.eq and depth < _MAX_DEPTH:
        for field in dataclasses.fields(value):
            if field.compare:
                yield from _static(f"{path}.{field.name}", getattr(value, field.name), depth + 1)
    elif type(value) in (int, float, complex, bool):
        yield path, Trait("value", brief(value), remedy=keep if depth else _make_traced)
    else:
        cls: Any = type(value)
        is_plain = cls in (str, bytes, tuple) or cls.__hash__ is None
        cause = "identity" if cls.__hash__ is object.__hash__ and value is not None else "value"
        yield path, Trait(cause, brief(value), None if is_plain else hash(value))


def _traced(name: str, value: object) -> Iterator[tuple[str, Trait]]:
    leaves, structure = jax.tree_util.tree_flatten_with_path(value)
    text = str(structure).removeprefix("PyTreeDef(").removesuffix(")")
    yield f"the structure of {name}", Trait("structure", text[:200], hash(text))
    for keys, leaf in leaves:
        path, transformation = name + jax.tree_util.keystr(keys), "none"
        if isinstance(leaf, core.Tracer):
            transformation = "vmap" if isinstance(leaf, BatchTracer) else "a derivative"
        yield f"the transformation of {path}", Trait("structure", transformation, remedy=None)
        while isinstance(leaf, BatchTracer):  # which hides the mapped axis
            leaf = leaf.val
        aval = jax.typeof(leaf)
        weak = "weakly typed " if getattr(aval, "weak_type", False) else ""
        shape = getattr(aval, "shape", ())
        yield f"{path}.dtype", Trait("dtype", f"{weak}{getattr(aval, 'dtype', aval)}")
        yield f"{path}.ndim", Trait("shape", str(len(shape)))
        for axis, size in enumerate(shape):
            remedy = _pad if isinstance(size, int) else keep
            yield f"{path}.shape[{axis}]", Trait("shape", str(size), remedy=remedy)
        if not isinstance(leaf, core.Tracer):
            is_committed = isinstance(leaf, jax.Array) and getattr(leaf, "committed", False)
            text = str(leaf.sharding) if is_committed else "uncommitted"
            yield f"{path}.sharding", Trait("device", text)
