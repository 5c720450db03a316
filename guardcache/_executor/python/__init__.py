"""Python's own rules: instructions, calls, attributes, operators, loops and graph breaks."""

from guardcache._executor.python import paddle_idioms  # noqa: F401  # it adds rules
