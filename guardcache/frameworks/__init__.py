"""Adapters, through which guards read the tensors of torch, Paddle, JAX and other frameworks.

A built-in adapter is loaded once its framework is imported and one of its values is seen.
"""

from functools import partial

from guardcache.core.tensors import adapters as _adapters
from guardcache.core.tensors.adapters import DistInfo, TensorAdapter, TensorInfo, register_adapter
from guardcache.core.tensors.views import describe_tensor
from guardcache.frameworks.loading import import_part, too_old

__all__ = ["DistInfo", "TensorAdapter", "TensorInfo", "describe_tensor", "register_adapter"]

# For each framework, the packages that define its classes.
_BUILT_IN = {"torch": ["torch"], "paddle": ["paddle"], "jax": ["jax", "jaxlib"]}


def _load(name: str) -> TensorAdapter:
    too_old(name)  # for its warning: guards ask little of a framework, so they carry on
    adapter: TensorAdapter = import_part(name, "adapter").Adapter()
    return adapter


for _name, _packages in _BUILT_IN.items():
    _adapters.defer_adapter(_name, _packages, partial(_load, _name))
