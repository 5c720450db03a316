from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, TypeAlias, final

from guardcache.core.frame import Frame

_Callback: TypeAlias = Callable[[Frame], CodeType | Callable[..., Any] | None]

@final
class ThreadHook: ...

def set_eval_frame(callback: _Callback | None, /) -> _Callback | None: ...
def free_variable(frame: FrameType, name: str, /) -> Any: ...
def has_custom_getattro(cls: type, /) -> bool: ...
