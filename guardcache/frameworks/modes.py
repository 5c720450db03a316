"""The settings of a framework that code reads and changes, such as the grad mode.

A function that touches them has a rule, `rule(modes, *args)`, which does on `modes` what the
function does for real, and returns what it returns. The arguments and the result are constants.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Setting:
    """`read(*where)` gives its value, and `write(*where, value)` sets it."""

    read: Callable[..., Any]
    write: Callable[..., object] | None = None
    where: tuple[Any, ...] = ()

    def value(self) -> Any:
        return self.read(*self.where)


class Modes:
    """The settings after some `changes`. `initial` gives the value of one before those."""

    def __init__(
        self, changes: Mapping[Setting, Any], initial: Callable[[Setting], Any] = Setting.value
    ) -> None:
        self.changes = dict(changes)
        self.has_effect = False  # whether a rule has found that the real function has to run
        self._initial = initial

    def __getitem__(self, setting: Setting) -> Any:
        return self.changes[setting] if setting in self.changes else self._initial(setting)

    def __setitem__(self, setting: Setting, value: Any) -> None:
        self.has_effect |= value != self[setting]
        self.changes[setting] = value
        if value == self._initial(setting):
            del self.changes[setting]


ModeRule = Callable[..., Any]


def reads(read: Callable[..., Any], write: Callable[..., object] | None = None) -> ModeRule:
    return lambda modes, *where: modes[Setting(read, write, where)]


def writes(read: Callable[..., Any], write: Callable[..., object]) -> ModeRule:
    def rule(modes: Modes, *args: Any) -> None:
        setting = Setting(read, write, args[:-1])
        if not args or type(args[-1]) is not type(modes[setting]):
            raise TypeError(f"`{write.__name__}` gets a value of an unusual type")
        modes[setting] = args[-1]

    return rule


@contextlib.contextmanager
def applied(changes: Mapping[Setting, Any]) -> Iterator[None]:
    """Give the settings these values for real, within the block."""
    with contextlib.ExitStack() as undo:
        for setting, value in changes.items():
            assert setting.write is not None
            undo.callback(setting.write, *setting.where, setting.value())
            setting.write(*setting.where, value)
        yield
