"""`with paddle.amp.auto_cast(...)` as two statements, which enter and leave the real block."""

import importlib
import threading
from collections.abc import Callable
from typing import Any

import paddle

from guardcache.frameworks.modes import ModeRule, Modes, Setting, applied

_core = paddle.base.core
_amp: Any = importlib.import_module("paddle.amp.auto_cast")  # the function of that name hides it
_attributes = _core._get_amp_attrs()
_thread = threading.local()


class Block:
    """Takes the place of the context manager in a `with` statement, where no code can see it."""

    def __init__(
        self, enter: Callable[..., None], leave: Callable[[], None], /, *args: Any, **kwargs: Any
    ) -> None:
        self.enter, self.leave, self.args, self.kwargs = enter, leave, args, kwargs

    def __enter__(self) -> None:
        keywords = [(name, _frozen(value)) for name, value in self.kwargs.items()]
        self.enter(tuple([_frozen(each) for each in self.args]), tuple(keywords))

    def __exit__(self, *error: object) -> None:
        self.leave()


def _frozen(argument: Any) -> Any:
    """A statement that sets modes takes only constants."""
    return tuple(sorted(argument)) if type(argument) in (list, set) else argument


def enter_auto_cast(args: tuple[Any, ...], keywords: tuple[Any, ...]) -> None:
    block = _amp.auto_cast(*args, **dict(keywords))
    block.__enter__()
    vars(_thread).setdefault("blocks", []).append(block)


def leave_auto_cast() -> None:
    _thread.blocks.pop().__exit__(None, None, None)


def auto_cast_state() -> tuple[Any, ...]:
    lists = [tuple(sorted(names)) for names in _core._get_amp_op_list()]
    return _attributes._amp_level.name, _attributes._amp_dtype, _attributes._use_promote, *lists


def _set_state(state: tuple[Any, ...]) -> None:
    level, _attributes._amp_dtype, _attributes._use_promote, allowed, blocked = state
    _attributes._amp_level = getattr(_core.AmpLevel, level)
    _core._set_amp_op_list(set(allowed), set(blocked))


_STATE = Setting(auto_cast_state, _set_state)
_OUTER_STATES = Setting(tuple, lambda states: None)  # of the blocks that the graph has entered


def _enter(modes: Modes, args: tuple[Any, ...], keywords: tuple[Any, ...]) -> None:
    """Enter the block for a moment, to see what it sets."""
    shared = _amp.amp_global_state()
    if shared.use_master_grad:
        raise RuntimeError("it registers a hook for master gradients")
    outer, before = modes[_STATE], (shared.amp_dtype, _amp._g_amp_state_)
    try:
        with applied({_STATE: outer}), _amp.auto_cast(*args, **dict(keywords)):
            inner = auto_cast_state()
    except (AttributeError, ValueError) as error:
        raise RuntimeError(str(error)) from None
    finally:
        shared.amp_dtype, _amp._g_amp_state_ = before
    modes[_STATE], modes[_OUTER_STATES] = inner, (*modes[_OUTER_STATES], outer)


def _leave(modes: Modes) -> None:
    if not modes[_OUTER_STATES]:
        raise RuntimeError("the block was entered before this graph")
    *others, modes[_STATE] = modes[_OUTER_STATES]
    modes[_OUTER_STATES] = tuple(others)


def _refuse(modes: Modes) -> None:
    raise RuntimeError("it reads what a block stores in Python")


RULES: dict[Any, ModeRule] = {
    enter_auto_cast: _enter,
    leave_auto_cast: _leave,
    _amp.amp_state: _refuse,
    _amp.amp_global_state: _refuse,
}
CODE = _amp.auto_cast.__code__
