"""Symbolic sizes of results, for a framework whose inference only knows numbers and -1.

Static inference costs the same at any size, so it is repeated with each variable at both ends of a
range. A size that is one sum or one product of the variables at all those points gets that formula,
and the range is guarded. Every other variable becomes a constant. A floor division such as `s0//2`
counts as a variable of its own.
"""

import math
from collections.abc import Callable, Iterable

from guardcache.sir import Size, SymbolicSize
from guardcache.sir.internal import Condition, from_atom, product, terms_of

Shapes = list[tuple[int, ...]]
Formulas = list[tuple[Size, ...]]
Point = dict[SymbolicSize, int]  # the values of variables, or of whole sizes

MIN_SIZE = 2  # 0 and 1 broadcast and squeeze


def variables_of(size: Size) -> list[SymbolicSize]:
    return [from_atom(atom) for factors, _ in terms_of(size) for atom in factors]


def value_at(size: Size, point: Point) -> int:
    if isinstance(size, int):
        return size
    if size in point:
        return point[size]
    return sum(
        math.prod((point[from_atom(atom)] for atom in factors), start=coefficient)
        for factors, coefficient in terms_of(size)
    )


class _Probes:
    """The sizes of all results, in one row, at points near to and far from the present one."""

    def __init__(
        self, shapes_at: Callable[[Point], Shapes | None], present: Point, shapes: Shapes
    ) -> None:
        self._shapes_at, self._present = shapes_at, present
        self._ranks = list(map(len, shapes))
        self.sizes = [size for shape in shapes for size in shape]
        self.seen: list[tuple[Point, list[int]]] = []

    def at(self, changes: Point) -> list[int] | None:
        """None if the call fails there, or gives other ranks."""
        point = self._present | changes
        shapes = self._shapes_at(point)
        if shapes is None or list(map(len, shapes)) != self._ranks:
            return None
        sizes = [size for shape in shapes for size in shape]
        self.seen.append((point, sizes))
        return sizes


class _Group:
    """Variables that are equal, and vary together from `low` to `high`."""

    def __init__(self, variables: list[SymbolicSize], value: int) -> None:
        self.variables, self.value, self.size = variables, value, variables[0]
        self.low, self.high = MIN_SIZE, 64 * value + 4099
        self.sizes_at_high: list[int] = []

    def to(self, value: int) -> Point:
        return dict.fromkeys(self.variables, value)

    def explore(self, probes: _Probes) -> bool:
        """Whether the call takes other values at all."""
        if self.value < MIN_SIZE or probes.at(self.to(self.value + 1)) is None:
            return False
        if self.value > self.low and probes.at(self.to(self.low)) is None:
            self.low = self.value
        sizes = probes.at(self.to(self.high))
        self.sizes_at_high = sizes or []
        return sizes is not None


def generalize(
    shapes_at: Callable[[Point], Shapes | None], present: Point, shapes: Shapes
) -> tuple[Formulas, list[Condition], set[SymbolicSize]]:
    """Formulas for `shapes`, the conditions on which they hold, and the variables left free."""
    probes = _Probes(shapes_at, present, shapes)
    groups = _free_groups(probes, present)
    while True:
        formulas, unfit = _fit(probes, groups, present)
        if unfit is None:
            break
        groups.remove(unfit)
    free = {each for group in groups for each in group.variables}
    conditions = [
        Condition(each, "==", value) for each, value in present.items() if each not in free
    ]
    for group in groups:
        conditions += [Condition(other, "==", group.size) for other in group.variables[1:]]
        conditions.append(Condition(group.size, ">=", group.low))
        conditions.append(Condition(group.size, "<", group.high + 1))
    sizes = iter(formulas)
    return [tuple(next(sizes) for _ in shape) for shape in shapes], conditions, free


def _free_groups(probes: _Probes, present: Point) -> list[_Group]:
    groups: list[_Group] = []
    tied: dict[int, list[SymbolicSize]] = {}  # those that cannot vary alone, by value
    for each, value in present.items():
        if (group := _Group([each], value)).explore(probes):
            groups.append(group)
        else:
            tied.setdefault(value, []).append(each)
    together = [_Group(variables, value) for value, variables in tied.items() if len(variables) > 1]
    return groups + [group for group in together if group.explore(probes)]


def _fit(probes: _Probes, groups: list[_Group], present: Point) -> tuple[list[Size], _Group | None]:
    """A formula for each size, or else a group that stands in the way."""
    if len(groups) > 1:
        lows = {each: group.low for group in groups for each in group.variables}
        highs = {each: g.high - 2 * n for n, g in enumerate(groups) for each in g.variables}
        if probes.at(lows) is None or probes.at(highs) is None:
            return [], groups[-1]
    fixed = present.keys() - {each for group in groups for each in group.variables}
    seen = [each for each in probes.seen if all(each[0][n] == present[n] for n in fixed)]
    formulas: list[Size] = []
    for index, size in enumerate(probes.sizes):
        causes = [group for group in groups if group.sizes_at_high[index] != size]
        for formula in _candidates(size, index, causes):
            if all(value_at(formula, point) == sizes[index] for point, sizes in seen):
                formulas.append(formula)
                break
        else:
            return [], (causes or groups)[-1]
    return formulas, None


def _candidates(size: int, index: int, causes: list[_Group]) -> Iterable[Size]:
    total: Size = size
    for group in causes:
        slope = (group.sizes_at_high[index] - size) // (group.high - group.value)
        total = total + slope * (group.size - group.value)
    factor, remainder = divmod(size, math.prod(group.value for group in causes))
    return [total] if remainder else [total, factor * product(group.size for group in causes)]
