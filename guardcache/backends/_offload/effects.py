"""What statements on tensors write to, and whether they can fail on the contents of one."""

import operator
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from guardcache.frameworks.extensions import RealCall
from guardcache.sir import Statement, Symbol, ValueKind
from guardcache.sir.internal import CONSTANT, is_static, meta_of

# Any value of an integer operand is valid for these, and for their in-place forms.
_SAFE_ON_INTEGERS = frozenset(
    "abs add all amax amin and any argmax argmin bfloat16 bool cat clamp clone contiguous copy"  # noqa: SIM905
    " cumsum double eq expand flatten float ge gt half iadd iand imul int invert ior isub ixor le"
    " long lt masked_fill max maximum min minimum mul ne neg or permute repeat reshape squeeze"
    " stack sub sum to transpose truediv type_as unsqueeze view where xor".split()
)
_CHECKS_FLOATS = re.compile(
    r"linalg|cholesky|inverse|solve|multinomial|bernoulli|normal$|poisson|entropy|assert|\bops\.|::"
)


def written_by(statements: Sequence[Statement]) -> set[Symbol]:
    """Every symbol whose memory they may write to."""
    return _written(statements, _owners(statements))


def can_fail(statement: Statement) -> bool:
    """Whether it is known to check its operands' contents, as of an index or a divisor."""
    if statement.blocks:
        return any(can_fail(each) for block in statement.blocks for each in block.statements)
    name = statement.op.name
    if _CHECKS_FLOATS.search(name):
        return True
    metas = [symbol.meta for symbol in statement.inputs if symbol.meta]
    has_integers = any(m.kind is ValueKind.TENSOR and "int" in str(m.dtype) for m in metas)
    return has_integers and name.rpartition(".")[2].rstrip("_") not in _SAFE_ON_INTEGERS


def why_not_pure(statement: Statement) -> str | None:
    """Why a framework's own `cond` or `while_loop` might not do what this statement does.

    Those return copies, and give zeros for a gradient that plain code would leave unset.
    """
    inner = [each for block in statement.blocks for each in block.statements]
    if any(each.mutates or not each.outputs for each in inner):
        return "it writes to a tensor, sets a mode or raises"
    if not statement.outputs:
        return "it gives no tensor"
    if statement.op.name == "for" and (reason := _why_not_counted(statement)):
        return reason
    results = [symbol for block in statement.blocks for symbol in block.outputs]
    for symbol in (*statement.inputs, *results, *(s for each in inner for s in each.outputs)):
        if symbol.meta is None or symbol.meta.kind is not ValueKind.TENSOR:
            return "it works on something other than tensors"
        if symbol.meta.requires_grad and symbol in results:
            return "it records gradients"
        if not is_static(symbol):
            return "a size in it varies"
    if any(each is None for each in statement.args) or any(s.op is CONSTANT for s in inner):
        return "a variable may be unset"
    for each in inner:
        if reason := why_not_pure(each) if each.blocks else None:
            return reason
        if can_fail(each) or isinstance(each.op.function, RealCall):
            return f"`{each.op}` in it may raise"
    new = {symbol for each in inner if each.blocks or not each.aliases for symbol in each.outputs}
    if len(new.intersection(results)) < len(results):
        return "it may return a tensor that is not new"
    return None


def _why_not_counted(loop: Statement) -> str | None:
    """A `for` is a `while` that carries its index as a tensor, which can only pick a row."""
    bounds, (block,) = loop.args[:3], loop.blocks
    if not (all(type(each) is int for each in bounds) and (steps := range(*bounds))):
        return "its length varies"
    if any(each.meta and str(each.meta.device) != "cpu" for each in loop.outputs):
        return "each test would wait for the device"
    index, ends = block.inputs[0], (steps[0], steps[-1])
    for each in (each for each in block.statements if index in each.inputs):
        is_row = each.op.function is operator.getitem and each.args[1] is index
        length = meta_of(each.args[0]).shape[0] if is_row else None
        if type(length) is not int or min(ends) < 0 or max(ends) >= length:
            return "its index does more than pick rows"
    return None


def overlapping_stores(statements: Sequence[Statement]) -> Iterator[Statement]:
    """Those with a source that views their destination, or was computed from it."""
    owners = _owners(statements)
    written = _written(statements, owners)
    # For each owner, which of the written ones its contents come from.
    origins = defaultdict(set, {owner: {owner} for owner in written})
    for each in statements if written else ():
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
