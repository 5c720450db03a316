"""Pickles name `guardcache.executor.arithmetic.sum_of`."""

import sys

from guardcache._ops import generated

sys.modules[f"{__name__}.arithmetic"] = generated
