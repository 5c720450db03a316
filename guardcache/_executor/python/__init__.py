"""Python's own rules: instructions, calls, attributes, operators, loops and graph breaks."""

from guardcache._executor.python import layer_stores  # noqa: F401  # it adds a rule
