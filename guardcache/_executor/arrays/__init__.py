"""The operations that become statements: on arrays, tensors and layers, and custom ones."""

from guardcache._executor.arrays import extensions, modes, tensor_constants  # noqa: F401  # they add rules
