from collections.abc import Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any, Self, final

@final
class Frame:
    def __new__(
        cls,
        locals: Mapping[str, Any] | None = None,
        globals: Mapping[str, Any] | None = None,
        builtins: Mapping[str, Any] | ModuleType | None = None,
    ) -> Self: ...
    @property
    def locals(self) -> Mapping[str, Any]: ...
    @property
    def globals(self) -> Mapping[str, Any]: ...
    @property
    def builtins(self) -> Mapping[str, Any]: ...
    @property
    def code(self) -> CodeType | None: ...
    @property
    def function(self) -> FunctionType | None: ...
    @property
    def arguments(self) -> tuple[Any, ...]: ...
