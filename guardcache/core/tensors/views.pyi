from typing import Any, Self, final

from typing_extensions import disjoint_base

from guardcache.core.tensors.adapters import TensorAdapter, TensorInfo

@final
class Kind: ...

@disjoint_base
class TensorReader:
    def __new__(cls, adapter: TensorAdapter, *args: Any, **kwargs: Any) -> Self: ...

def describe_tensor(value: object) -> TensorInfo | None: ...
