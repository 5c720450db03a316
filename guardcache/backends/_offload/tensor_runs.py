"""Statements that were written for a framework, handed to that framework's compiler.

Inductor drops a copy, and fuses the store that it was made for, as in `x[1:] = x[:-1].clone()`. Its
loop then reads what it has just written. So it gets no store whose source can come from the memory
that is written to.

An error in one of its parallel loops ends the process. So it gets no statement that could raise
because of the value of an integer, as an index or a divisor can.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from guardcache.backends._offload.target import Target
from guardcache.backends.eager import compile_function
from guardcache.sir import Op, Statement, StatementKind, Symbol, ValueKind
from guardcache.sir.internal import Run, index_parts, is_static, split_into_runs, symbols_in

# Any value of an integer operand is valid for these, and for their in-place forms.
_SAFE_ON_INTEGERS = (
    "abs add all amax amin and any argmax argmin bfloat16 bool cat clamp clone contiguous copy"
    " cumsum double eq expand flatten float ge gt half iadd iand imul int invert ior isub ixor le"
    " long lt masked_fill max maximum min minimum mul ne neg or permute repeat reshape squeeze"
    " stack sub sum to transpose truediv type_as unsqueeze view where xor"
)


def compile_tensor_runs(
    statements: Sequence[Statement], outputs: Sequence[Symbol], target: Target, notes: list[object]
) -> Iterator[Statement]:
    """`statements`, with one call in the place of each run on the target's own tensors."""
    eligible = {each for each in statements if _is_eligible(each, target)}
    if not eligible:
        yield from statements
        return
    reasons = dict.fromkeys(_overlapping_stores(statements), "it may read what it writes")
    for each in statements:
        symbols = (*each.inputs, *each.outputs)
        if any(s.meta and str(s.meta.dtype) in target.uncompiled_dtypes for s in symbols):
            reasons[each] = "this version would not round to half precision"
        if each in eligible and _may_raise_on_integers(each):
            reasons[each] = "a bad index or divisor could end the process"
    notes += dict.fromkeys(
        f"# not compiled by {target.name}: {each.op}, as {reason}"
        for each, reason in reasons.items()
        if each in eligible
    )
    eligible -= reasons.keys()
    for is_eligible, run in split_into_runs(statements, outputs, eligible.__contains__):
        if is_eligible and any(each.kind is StatementKind.TENSOR for each in run.statements):
            compiled = _CompiledRun(run, target)
            notes.append(compiled)
            yield run.as_call(Op(target.name, compiled))
        else:
            yield from run.statements


class _CompiledRun:
    """Runs uncompiled if an input that it writes to shares memory with another."""

    def __init__(self, run: Run, target: Target) -> None:
        self._run, self._target = run, target
        # With a location the function would have the user's globals, which a compiler may add to.
        unplaced = [replace(each, location=None) for each in run.statements]
        function = compile_function(run.inputs, unplaced, run.outputs)
        self._compiled = target.compile(function, any(map(_varies, run.inputs)))
        self._plain = compile_function(run.inputs, run.statements, run.outputs)
        written = _written(run.statements, _owners(run.statements))
        self._is_written = [symbol in written for symbol in run.inputs]
        self._may_overlap = any(self._is_written) and len(run.inputs) > 1
        self._calls_uncompiled = 0
        self._reason = ""  # for the latest of those

    def __call__(self, *values: Any) -> Any:
        reason = self._target.why_unavailable(())
        if not reason and self._may_overlap and self._overlaps(values):
            reason = "an updated tensor shares memory with another input"
        if not reason:
            return self._compiled(*values)
        self._calls_uncompiled += 1
        self._reason = reason
        return self._plain(*values)

    def _overlaps(self, values: Sequence[Any]) -> bool:
        spans = sorted(
            (span.start, span.stop, is_written)
            for value, is_written in zip(values, self._is_written, strict=True)
            for span in self._target.memory(value)
        )
        end_of_all = end_of_written = 0
        for start, stop, is_written in spans:
            if start < (end_of_all if is_written else end_of_written):
                return True
            end_of_all = max(end_of_all, stop)
            end_of_written = max(end_of_written, stop if is_written else 0)
        return False

    def __str__(self) -> str:
        names = [each.op.name for each in self._run.statements if each.kind is StatementKind.TENSOR]
        line = f"# compiled by {self._target.name}: {', '.join(dict.fromkeys(names))}"
        if self._calls_uncompiled:
            line += f"; uncompiled {self._calls_uncompiled} times, as {self._reason}"
        return line


def _owners(statements: Sequence[Statement]) -> dict[Symbol, set[Symbol]]:
    """For each symbol, those whose memory it may be in, itself included."""
    owners: dict[Symbol, set[Symbol]] = {}
    for each in statements:
        for symbol in (*each.inputs, *each.mutates):
            owners.setdefault(symbol, {symbol})
        for symbol in each.outputs:
            owners[symbol] = {symbol}.union(*(owners[viewed] for viewed in each.aliases))
    return owners


def _written(statements: Sequence[Statement], owners: dict[Symbol, set[Symbol]]) -> set[Symbol]:
    return {owner for each in statements for symbol in each.mutates for owner in owners[symbol]}


def _overlapping_stores(statements: Sequence[Statement]) -> Iterator[Statement]:
    """Those with a source that views their destination, or was computed from it."""
    owners = _owners(statements)
    written = _written(statements, owners)
    # For each owner, which of the written ones its contents come from.
    origins = defaultdict(set, {owner: {owner} for owner in written})
    for each in statements:
        sources = each.inputs
        for symbol in set(each.mutates).intersection(sources):
            sources.remove(symbol)
        read = {origin for s in sources for owner in owners[s] for origin in origins[owner]}
        destinations = _written([each], owners)
        if read & destinations:
            yield each
        read.update(*(origins[owner] for owner in destinations))
        results = [s for s in each.outputs if s.meta and s.meta.kind is ValueKind.TENSOR]
        for owner in (*destinations, *results):
            origins[owner] |= read


def _may_raise_on_integers(statement: Statement) -> bool:
    name = statement.primitive.name.rpartition(".")[2].rstrip("_")
    if name in ("getitem", "setitem"):
        index = statement.args[1]
        return _has_integers(index) or any(
            isinstance(part, Sequence) for part in index_parts(index)
        )
    return name not in _SAFE_ON_INTEGERS.split() and _has_integers(statement.inputs)


def _has_integers(operands: Any) -> bool:
    metas = [symbol.meta for symbol in symbols_in(operands) if symbol.meta]
    return any(meta.kind is ValueKind.TENSOR and "int" in str(meta.dtype) for meta in metas)


def _is_eligible(statement: Statement, target: Target) -> bool:
    if target.compiled_tensor_type is None:
        return False
    metas = [s.meta for s in (*statement.inputs, *statement.outputs) if s.meta is not None]
    return statement.kind in (StatementKind.TENSOR, StatementKind.SYMBOLIC) and all(
        meta.kind is ValueKind.NUMBER or issubclass(meta.python_type, target.compiled_tensor_type)
        for meta in metas
    )


def _varies(symbol: Symbol) -> bool:
    meta = symbol.meta
    return meta is not None and (meta.kind is ValueKind.NUMBER or not is_static(symbol))
