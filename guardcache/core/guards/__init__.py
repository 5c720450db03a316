"""Guards on Python objects and NumPy arrays."""
