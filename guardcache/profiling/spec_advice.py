"""The change to the options of `specialize` that makes some paths stop mattering."""

import dataclasses
import re
from collections import defaultdict
from typing import Any

from guardcache._specialize.specs import IGNORABLE, Array, ByType, Fields, Spec
from guardcache.core.records import CheckFacts, Path, is_within
from guardcache.profiling.advice import Evidence, listed


def specialize_steps(subjects: tuple[Path, ...], evidence: Evidence) -> list[str]:
    by_root = defaultdict[str, list[Path]](list)
    steps, params = [], []
    for path in subjects:
        if not path.is_global:
            by_root[path.root].append(path)
    others = [path for path in evidence.varying if not any(map(path.is_within, subjects))]
    for root, paths in by_root.items():
        spec, argument = evidence.specs.get(root), _Argument(root, paths, others, evidence.chains)
        if not root.isidentifier():
            steps.append(f"take `{root.removesuffix('()')}` out of `context`")
        elif root in evidence.options:
            steps.append(f"make the option `{root}` a parameter with `Ignore()`")
        elif any(path.text == root for path in paths):
            params.append(f'"{root}": Ignore()')
        elif isinstance(spec, ByType) and (entries := argument.looser_entries(spec)):
            steps.append(f"put `{{{', '.join(entries)}}}` in the `ByType` of `{root}`")
        elif looser := argument.looser(spec):
            params.append(f'"{root}": {_spelled(looser)}')
        else:
            left_out = listed(f"`{path.text}`" for path in paths)
            steps.append(f"class `{root}` by a `Key` that leaves out {left_out}")
    if params:
        steps.insert(0, f"add `{{{', '.join(params)}}}` to `params`")
    if moved := [f"`{path.text}`" for path in subjects if path.is_global]:
        if any(path.is_global for path in others):
            steps.append(f"pass {listed(moved)} in an argument with `Ignore()`")
        else:
            steps.append('set `on_global_change="ignore"`')
    return steps


@dataclasses.dataclass(frozen=True)
class _Argument:
    """A parameter, the paths in it that are to be `freed`, and all others that vary."""

    name: str
    freed: list[Path]
    kept: list[Path]
    chains: list[tuple[CheckFacts, ...]]

    def looser(self, spec: Spec | None) -> Spec | None:
        """The spec that frees just these paths and takes every recorded argument, if any does."""
        if isinstance(spec, Fields):
            return self._fields(spec)
        ranks = self._ranks()
        if None in ranks:
            return None
        return self._array(spec if isinstance(spec, Array) else Array(), ranks)

    def looser_entries(self, spec: ByType) -> list[str]:
        """The entries to replace, as text. Each takes only some of the recorded arguments."""
        entries = []
        for cls, old in spec.specs.items():
            new: Spec | None = None
            if isinstance(old, Fields):
                new = self._fields(old)
            elif isinstance(old, Array):
                new = self._array(old, self._ranks() - {None})
            if new is not None and new != old:
                entries.append(f"{cls.__name__}: {_spelled(new)}")
        return entries

    def _fields(self, spec: Fields) -> Fields | None:
        freed = [path.text.removeprefix(f"{self.name}.") for path in self.freed]
        if not set(freed) <= set(spec.paths):
            return None
        return Fields(*[path for path in spec.paths if not any(is_within(path, f) for f in freed)])

    def _array(self, spec: Array, ranks: set[int | None]) -> Array | None:
        freed = {path.text.removeprefix(f"{self.name}.") for path in self.freed}
        sizes, steps = self._axes_among(self.freed), self._axes_among(self.freed, "strides")
        if len(freed - {*IGNORABLE, "aligned", "ndim", "shape"}) > len(sizes) + len(steps):
            return None
        if ("ndim" in freed) != ("shape" in freed):  # an attribute that some other guard reads
            return None
        changes: dict[str, Any] = {"ignore": (*spec.ignore, *freed.intersection(IGNORABLE))}
        if "aligned" in freed:
            changes["align"] = None
        if "ndim" in freed:
            return dataclasses.replace(spec, shape="any", strides=None, **changes)
        for what, axes, all_free in ("shape", sizes, "rank"), ("strides", steps, None):
            if not axes:
                continue
            if len(ranks) > 1 and self._axes_among(self.kept, what):
                return None  # a rule per axis would refuse another rank
            old = getattr(spec, what)
            if not isinstance(old, tuple):
                old = ["any" if old == "rank" else old] * max(filter(None, ranks), default=0)
            rules = tuple("any" if axis in axes else rule for axis, rule in enumerate(old))
            changes[what] = all_free if len(ranks) > 1 or set(rules) <= {"any"} else rules
        return dataclasses.replace(spec, **changes)

    def _ranks(self) -> set[int | None]:
        """The argument's rank in each chain, or None where it is no array."""
        return {
            next((self._rank_in(check) for check in chain if self._is_array(check)), None)
            for chain in self.chains
        }

    def _axes_among(self, paths: list[Path], what: str = "shape") -> set[int]:
        axis = re.compile(rf"{re.escape(self.name)}\.{what}\[(\d+)\]")
        return {int(found[1]) for path in paths if (found := axis.fullmatch(path.text))}

    def _is_array(self, check: CheckFacts) -> bool:
        has_shape = " of shape " in check.text or " of any shape" in check.text
        return check.text.startswith(f"{self.name}: a ") and has_shape

    def _rank_in(self, check: CheckFacts) -> int:
        return len(self._axes_among([path for fact in check.facts for path in fact.paths]))


def _spelled(value: Any) -> str:
    """A spec as one would write it, without the arguments that have their defaults."""
    if isinstance(value, Fields):
        return f"Fields({', '.join(map(_spelled, value.paths))})"
    if isinstance(value, Spec):
        fields = ((f, getattr(value, f.name)) for f in dataclasses.fields(value))  # type: ignore[arg-type]
        given = [f"{field.name}={_spelled(own)}" for field, own in fields if own != field.default]
        return f"{type(value).__name__}({', '.join(given)})"
    if isinstance(value, tuple):
        return f"({', '.join(map(_spelled, value))}{',' * (len(value) == 1)})"
    return f'"{value}"' if isinstance(value, str) else repr(value)
