"""The change to make, in words, for each kind of cache."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from guardcache.core.records import CheckFacts, Path

DYNAMIC = "Set `dynamic=True`, so that sizes and numbers become symbolic."

_SIZE = re.compile(r"(.*)\.shape\[(\d+)\]", re.DOTALL)


def change_for(
    kind: str, subjects: tuple[Path, ...], checks: list[CheckFacts], array_specs: dict[str, Any]
) -> str:
    """`checks` are those of the cache's classes."""
    names = _listed(f"`{path.text}`" for path in subjects)
    if kind == "specialize":
        steps = _listed(_specialize_steps(subjects, checks, array_specs))
        return f"If the built code does not depend on {names}, {steps}."
    if kind == "watched":
        return f"Compile it without specializing on {names}."
    are_sizes = all(_SIZE.fullmatch(path.text) for path in subjects)
    if kind == "jit":
        how = ", for example by padding" if are_sizes else ""
        where = _origin(subjects, checks)
        return f"Keep {names} the same from call to call{how}{where and f' (guarded for {where})'}."
    step = "give None for the size in" if are_sizes else "leave out"
    guards = "the guard" if len(subjects) == 1 else "the guards"
    return f"If the payloads do not depend on {names}, {step} {guards}."


def _specialize_steps(
    subjects: tuple[Path, ...], checks: list[CheckFacts], array_specs: dict[str, Any]
) -> list[str]:
    by_root = defaultdict[str, list[Path]](list)
    steps, params = [], []
    for path in subjects:
        if not path.is_global:
            by_root[path.root].append(path)
    for root, paths in by_root.items():
        sizes = [_SIZE.fullmatch(path.text) for path in paths]
        axes = {int(size[2]) for size in sizes if size and size[1] == root}
        if not root.isidentifier():
            steps.append(f"take `{root.removesuffix('()')}` out of `context`")
        elif len(axes) == len(paths):
            params.append(f'"{root}": {_array_spec(root, axes, checks, array_specs.get(root))}')
        elif any(path.text == root for path in paths):
            params.append(f'"{root}": Ignore()')
        else:
            left_out = _listed(f"`{path.text}`" for path in paths)
            steps.append(f"class `{root}` by a `Key` that leaves out {left_out}")
    if params:
        steps.insert(0, f"add `{{{', '.join(params)}}}` to `params`")
    if any(path.is_global for path in subjects):
        steps.append('set `on_global_change="ignore"` or pass it as an argument with `Ignore()`')
    return steps


def _array_spec(name: str, free_axes: set[int], checks: list[CheckFacts], spec: Any) -> str:
    shapes = [_axes_of(name, check) for check in checks if _is_on(name, check)]
    rules = ["exact"] * max(shapes, default=0)
    if spec is not None and not isinstance(spec.shape, str):
        rules = list(spec.shape)
    rules = ["any" if axis in free_axes else rule for axis, rule in enumerate(rules)]
    # A rule per axis would refuse arrays of another rank.
    needs_rank = len(set(shapes)) > 1 or set(rules) <= {"any"}
    shape = repr("rank" if needs_rank else tuple(rules)).replace("'", '"')
    align = "" if spec is None or spec.align is None else f", align={spec.align}"
    return f"Array(shape={shape}{align})"


def _is_on(name: str, check: CheckFacts) -> bool:
    return check.text.startswith(f"{name}: a ") and " of shape " in check.text


def _axes_of(name: str, check: CheckFacts) -> int:
    paths = (path.text for fact in check.facts for path in fact.paths)
    return sum(text.startswith(f"{name}.shape[") for text in paths)


def _origin(subjects: tuple[Path, ...], checks: list[CheckFacts]) -> str:
    """The line behind the last check on the first subject, which is the one that pins it down."""
    for check in reversed(checks):
        paths = (path for fact in check.facts for path in fact.paths)
        if check.made_at and any(path.is_within(subjects[0]) for path in paths):
            return os.path.basename(check.made_at)
    return ""


def _listed(items: Iterable[str]) -> str:
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last
