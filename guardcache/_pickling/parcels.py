"""Only for the pickles of release 0.1, which name this module."""

from guardcache._pickling.by_value import load_group as unpack  # noqa: F401
