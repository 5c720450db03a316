from collections.abc import Iterable
from typing import final

@final
class Audience: ...

def set_listeners(sessions: Iterable[object]) -> None: ...
