from collections.abc import Callable
from typing import Any, final

@final
class DynamoCall:
    has_run: bool
    has_failed: bool
    compiled: tuple[Any, ...]
    @property
    def subject(self) -> Any: ...
    @property
    def seconds(self) -> float: ...

@final
class DynamoTap:
    programs_hook: Callable[[bool], bool] | None
    def __new__(
        cls, subject_of: Callable[[Any], Any], ended: Callable[[DynamoCall, dict[str, Any]], None]
    ) -> DynamoTap: ...
    @property
    def current(self) -> DynamoCall | None: ...
    def on_lookup(self, has_hit: bool) -> bool: ...
    def around_start(self, original: Callable[[Any], Any]) -> Callable[[Any], Any]: ...
    def around_end(self, original: Callable[[bool], bool]) -> Callable[[bool], bool]: ...
