"""Finding the variables that `specialize(globals=...)` gives a spec."""

from collections.abc import Mapping
from types import FunctionType

from guardcache._inspect.lookup import ABSENT, cells_of
from guardcache._inspect.sourced import Sourced
from guardcache._specialize.specs import Spec
from guardcache.core import ExprNodeBase

_SHARED_BY_CHANCE = (int, float, bool, str, bytes, type(None))


class Specified:
    """Which of the variables that a walk meets are those that `globals` names."""

    def __init__(self, kernel: FunctionType, specs: Mapping[str, Spec]) -> None:
        self._kernel, self._specs = kernel, specs
        self._met: set[str] = set()
        self.by_source: dict[ExprNodeBase, Spec] = {}

    def note(self, name: str, variable: Sourced, holder: object) -> Sourced:
        """`holder` is the dict of a global, or the function of a cell."""
        if name in self._specs and self._is_meant(name, variable.value, holder):
            self._met.add(name)
            self.by_source[variable.source] = self._specs[name]
        return variable

    def unknown_names(self) -> list[str]:
        return [n for n in self._specs if n not in self._met and self._own(n) is ABSENT]

    def _own(self, name: str) -> object:
        return cells_of(self._kernel).get(name, self._kernel.__globals__.get(name, ABSENT))

    def _is_meant(self, name: str, value: object, holder: object) -> bool:
        """The kernel's own variable, or an import of it. If it has none, any of that name."""
        kernel, own = self._kernel, self._own(name)
        home = kernel if name in kernel.__code__.co_freevars else kernel.__globals__
        is_import = value is own and type(own) not in _SHARED_BY_CHANCE
        return holder is home or own is ABSENT or is_import or _shares_cell(kernel, holder, name)


def _shares_cell(kernel: FunctionType, other: object, name: str) -> bool:
    cells = [
        id(cell)
        for each in (kernel, other)
        if isinstance(each, FunctionType)
        for variable, cell in zip(each.__code__.co_freevars, each.__closure__ or (), strict=True)
        if variable == name
    ]
    return len(cells) == 2 and cells[0] == cells[1]
