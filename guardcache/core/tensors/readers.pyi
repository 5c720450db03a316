from collections.abc import Callable, Iterable
from typing import Any, Self, final

from typing_extensions import disjoint_base

from guardcache.core.tensors.adapters import TensorAdapter
from guardcache.core.tensors.views import TensorReader

@disjoint_base
class QuickReader(TensorReader): ...

@final
class DLPackReader(QuickReader):
    def __new__(
        cls,
        adapter: TensorAdapter,
        tensor_type: type,
        grad: object,
        grad_value: bool,
        *,
        precondition: Callable[[Any], bool] | None = None,
        flags: Iterable[Callable[[Any], bool]] = (),
        dtype: object = None,
    ) -> Self: ...

def has_exchange_api(tensor_type: type) -> bool: ...
