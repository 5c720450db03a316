"""What a translation may cost. All of its work is charged here, where possible in advance."""

from dataclasses import dataclass

from guardcache._executor.errors import TooLong

MAX_STEPS = 100_000  # a step takes from 2 to 10 microseconds
MAX_BYTES = 32 * 2**20  # of text and of copies of containers, whether they are kept or not

_BYTES_PER_STEP = 1024  # that are read or written in C
_STEPS_PER_GUARD = 8
_POINTER_BYTES = 8
_STEPS_PER_LAYER = 1_000
_STATEMENTS_PER_LAYER = 20
_SAMPLE = 0.05  # of a budget: a loop may be left early, so nothing is foreseen from less


class StartAgain(Exception):
    """A rule has learnt that it should have gone another way, and has noted that in the budget."""


class Budget:
    """The steps and bytes of one interpretation, and the `total` steps of all that have used it."""

    def __init__(self, share: float = 1) -> None:
        self.total = 0.0
        self.has_run_out = False
        self.unopened: set[object] = set()  # layers' classes and operators that failed to inline
        self.rolled: set[object] = set()  # loops that need a block, as they cannot be unrolled
        self.unrolled: dict[object, str] = {}  # loops and branches that get no block, and why
        self.peeled: set[object] = set()  # loops whose first iteration is unlike the others
        self.failed_blocks = 0
        self._share = share
        self.start_again()

    def start_again(self) -> None:
        """A call that is interpreted again has to get as far as it did before."""
        self.steps, self._bytes = 0.0, 0
        self.limit, self.extra_statements = int(MAX_STEPS * self._share), 0
        self._layers: set[int] = set()

    def allow_for(self, layer: int) -> None:
        """Grow with the model, by the id of each layer. A loop over the same ones gains nothing."""
        if layer not in self._layers:
            self._layers.add(layer)
            self.limit += int(_STEPS_PER_LAYER * self._share)
            self.extra_statements += _STATEMENTS_PER_LAYER

    def spend(self, steps: float) -> None:
        if steps > self.limit - self.steps:
            self.has_run_out = True
            raise TooLong(f"the function runs too many steps to unroll: over {self.limit}")
        self.steps += steps
        self.total += steps

    def pay_for_guards(self, count: int) -> None:
        """An entry's guards are as many as the steps allowed, but cost more to put in a tree."""
        self.total += count * _STEPS_PER_GUARD

    def read(self, size: int) -> None:
        self.spend(size // _BYTES_PER_STEP)

    def require_room(self, size: int) -> None:
        if size > MAX_BYTES - self._bytes:
            raise TooLong(f"the function's text and lists take too many bytes: over {MAX_BYTES}")

    def allocate(self, size: int) -> None:
        self.require_room(size)
        self._bytes += size
        self.read(size)

    def copy(self, items: int) -> None:
        """Charge for a container of so many items that is filled in C."""
        self.allocate(items * _POINTER_BYTES)


@dataclass(eq=False)
class Loop:
    """A running loop over a range."""

    length: int
    spent_before: float  # as a share of the budget
    started: int = 0  # iterations


def will_end(loops: list[Loop], spent: float) -> bool:
    """Whether all the nested `loops`, outermost first, may end within the budget."""
    progress = 0.0
    for loop in reversed(loops):
        progress = (max(loop.started - 1, 0) + progress) / loop.length
        so_far = spent - loop.spent_before
        if so_far > _SAMPLE and so_far > progress > 0:
            return False
    return True
