"""What statements on tensors write to, and whether they can fail on the contents of one."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from guardcache.sir import Statement, Symbol, ValueKind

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
    name = statement.op.name
    if _CHECKS_FLOATS.search(name):
        return True
    metas = [symbol.meta for symbol in statement.inputs if symbol.meta]
    has_integers = any(m.kind is ValueKind.TENSOR and "int" in str(m.dtype) for m in metas)
    return has_integers and name.rpartition(".")[2].rstrip("_") not in _SAFE_ON_INTEGERS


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
