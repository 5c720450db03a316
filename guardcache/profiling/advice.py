"""The change to make, in words, for each kind of cache."""

import os
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from guardcache.core.records import CheckFacts, Path
from guardcache.profiling.variation import SIZE

DYNAMIC = "Set `dynamic=True`, so that sizes and numbers become symbolic."


class Evidence(NamedTuple):
    """What is known of the cache that gets the advice."""

    kind: str
    chains: list[tuple[CheckFacts, ...]]
    varying: set[Path]
    array_specs: dict[str, Any]


def change_for(subjects: tuple[Path, ...], evidence: Evidence) -> str:
    """A change that makes the `subjects` stop mattering, and nothing else that varies."""
    names = _listed(f"`{path.text}`" for path in subjects)
    if evidence.kind == "specialize":
        steps = _listed(_specialize_steps(subjects, evidence))
        return f"If the built code does not depend on {names}, {steps}."
    if evidence.kind == "watched":
        return f"Compile it without specializing on {names}."
    are_sizes = all(SIZE.fullmatch(path.text) for path in subjects)
    if evidence.kind == "jit":
        how = ", for example by padding" if are_sizes else ""
        where = _origin(subjects, evidence.chains)
        return f"Keep {names} the same from call to call{how}{where and f' (guarded for {where})'}."
    step = "give None for the size in" if are_sizes else "leave out"
    guards = "the guard" if len(subjects) == 1 else "the guards"
    return f"If the payloads do not depend on {names}, {step} {guards}."


def _specialize_steps(subjects: tuple[Path, ...], evidence: Evidence) -> list[str]:
    by_root = defaultdict[str, list[Path]](list)
    steps, params = [], []
    for path in subjects:
        if not path.is_global:
            by_root[path.root].append(path)
    others = [path for path in evidence.varying if not any(map(path.is_within, subjects))]
    for root, paths in by_root.items():
        if not root.isidentifier():
            steps.append(f"take `{root.removesuffix('()')}` out of `context`")
        elif any(path.text == root for path in paths):
            params.append(f'"{root}": Ignore()')
        elif spec := _array_spec(root, paths, others, evidence):
            params.append(f'"{root}": {spec}')
        else:
            left_out = _listed(f"`{path.text}`" for path in paths)
            steps.append(f"class `{root}` by a `Key` that leaves out {left_out}")
    if params:
        steps.insert(0, f"add `{{{', '.join(params)}}}` to `params`")
    if moved := [f"`{path.text}`" for path in subjects if path.is_global]:
        if any(path.is_global for path in others):
            steps.append(f"pass {_listed(moved)} in an argument with `Ignore()`")
        else:
            steps.append('set `on_global_change="ignore"`')
    return steps


def _array_spec(name: str, freed: list[Path], kept: list[Path], evidence: Evidence) -> str | None:
    """The `Array` that frees just these paths and takes every recorded argument, if any does."""
    ranks = {
        next((_axes_of(name, check) for check in chain if _is_on(name, check)), None)
        for chain in evidence.chains
    }
    free_axes = _axes_among(name, freed)
    if len(free_axes) < len(freed) or None in ranks:
        return None
    if len(ranks) > 1 and _axes_among(name, kept):  # a rule per axis would refuse another rank
        return None
    spec = evidence.array_specs.get(name)
    rules = ["exact"] * max(filter(None, ranks), default=0)
    if spec is not None and not isinstance(spec.shape, str):
        rules = list(spec.shape)
    rules = ["any" if axis in free_axes else rule for axis, rule in enumerate(rules)]
    needs_rank = len(ranks) > 1 or set(rules) <= {"any"}
    shape = repr("rank" if needs_rank else tuple(rules)).replace("'", '"')
    align = "" if spec is None or spec.align is None else f", align={spec.align}"
    return f"Array(shape={shape}{align})"


def _axes_among(name: str, paths: list[Path]) -> set[int]:
    sizes = (SIZE.fullmatch(path.text) for path in paths)
    return {int(size[2]) for size in sizes if size and size[1] == name}


def _is_on(name: str, check: CheckFacts) -> bool:
    return check.text.startswith(f"{name}: a ") and " of shape " in check.text


def _axes_of(name: str, check: CheckFacts) -> int:
    paths = (path.text for fact in check.facts for path in fact.paths)
    return sum(text.startswith(f"{name}.shape[") for text in paths)


def _origin(subjects: tuple[Path, ...], chains: list[tuple[CheckFacts, ...]]) -> str:
    """The line behind the last check on the first subject, which is the one that pins it down."""
    for check in (check for chain in reversed(chains) for check in reversed(chain)):
        paths = (path for fact in check.facts for path in fact.paths)
        if check.made_at and any(path.is_within(subjects[0]) for path in paths):
            return os.path.basename(check.made_at)
    return ""


def _listed(items: Iterable[str]) -> str:
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last
