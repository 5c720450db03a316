"""The operations that become statements: on arrays, tensors and layers, and custom ones."""
