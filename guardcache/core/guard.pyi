from typing import Any

from typing_extensions import disjoint_base

@disjoint_base
class GuardBase:
    def check(self, value: object) -> bool: ...

def expected_by(guard: GuardBase) -> Any: ...
