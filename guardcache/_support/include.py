"""Where extensions find the core's declarations."""

import os


def get_include() -> str:
    """The directory to give Cython and the C compiler, for a guard or a launcher."""
    return os.path.abspath(os.path.join(__file__, "../../.."))
