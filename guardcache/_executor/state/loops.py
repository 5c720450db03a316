"""Foreseeing, after a few iterations, that a loop is too long to unroll."""

from dataclasses import dataclass

_SAMPLE = 0.05  # of a budget: a loop may be left early, so nothing is foreseen from less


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
