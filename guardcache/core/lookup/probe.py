"""Whether this interpreter reports every store to an instance's `__dict__`. 3.13.0 does not."""

from collections.abc import Callable
from typing import Any

_WARM_UP = 80  # enough stores for the interpreter to specialise the instruction

Noticer = Callable[[dict[str, Any], Callable[[], object]], bool]


def notices_all_stores(notices: Noticer, *, split: bool) -> bool:
    """Try each way to change an attribute, in a dict that shares its keys or has its own."""
    cls = type("Probe", (), {})

    def store(target: Any) -> None:
        target.value = object()

    def make() -> Any:
        target = cls()
        if not split:
            target.__dict__ = {}
        store(target)
        return target

    def is_noticed(change: Callable[[Any], object]) -> bool:
        target = make()
        return notices(vars(target), lambda: change(target))

    changes: list[Callable[[Any], object]] = [
        store,
        lambda target: setattr(target, "value", None),
        lambda target: setattr(target, "other", None),
        lambda target: delattr(target, "value"),
        lambda target: vars(target).update(value=None),
        lambda target: vars(target).clear(),
    ]
    return all(map(is_noticed, changes)) and all(is_noticed(store) for _ in range(_WARM_UP))
