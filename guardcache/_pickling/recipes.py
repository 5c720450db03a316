"""Only for the pickles of release 0.1, which name this module."""

from guardcache._pickling.decorations import decorate, find, restore  # noqa: F401
