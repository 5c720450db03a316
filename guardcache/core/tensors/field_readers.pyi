from typing import NamedTuple, Self, final

from guardcache.core.tensors.adapters import TensorAdapter
from guardcache.core.tensors.readers import QuickReader

@final
class TorchReader(QuickReader):
    def __new__(cls, adapter: TensorAdapter, fields: NamedTuple, grad: object) -> Self: ...
    def shortcut_for(self, tensor: object) -> dict[str, int] | None: ...

@final
class PaddleReader(QuickReader):
    def __new__(cls, adapter: TensorAdapter, fields: NamedTuple) -> Self: ...
