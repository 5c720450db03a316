"""What was written when the rules were in `guardcache.ops` keeps working."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

from guardcache._ops.custom.call import SizeSource
from guardcache.sir import Statement

# Made by the release that had those modules.
OP = (
    b"\x80\x02cguardcache.sir._statement\nOp\nq\x00)\x81q\x01]q\x02("
    b"X%bq\x03cguardcache.%b\nq\x04NNeb."
)
SIZE_OF = OP % (b"\x07\x00\x00\x00size_of", b"ops._sizes\nsize_of")
FLAT_ITEM = OP % (b"\t\x00\x00\x00flat_item", b"ops._memory\nflat_item")
SUM_OF = OP % (b"\x06\x00\x00\x00sum_of", b"executor.arithmetic\nsum_of")
SIZE_SOURCE = (
    b"\x80\x02cguardcache.ops.custom.call\nSizeSource\nq\x00K\x00NK\x01\x87q\x01\x81q\x02."
)


@pytest.mark.parametrize(
    ("data", "args", "expected"),
    [(SIZE_OF, (np.eye(3), 0), 3), (FLAT_ITEM, (np.eye(3), 4), 1), (SUM_OF, (1.0, 2.0), 3)],
    ids=["size_of", "flat_item", "sum_of"],
)
def test_a_pickled_op_runs_and_has_its_primitive(data, args, expected):
    op = pickle.loads(data)
    assert op(*args) == expected
    assert Statement(op, args).primitive.name == op.name


def test_a_pickled_part_of_a_custom_statement():
    assert pickle.loads(SIZE_SOURCE) == SizeSource(0, None, 1)


def test_a_rule_can_be_added_through_the_old_module():
    program = """
import numpy as np, guardcache
from guardcache.ops._registry import rule_for

@rule_for("polyadd polysub")
def _polyadd(call, a1, a2):
    return call.result((max(*call.shape(a1), *call.shape(a2)),))

print(guardcache.jit(lambda a, b: np.polyadd(a, b), fullgraph=True)(np.ones(2), np.ones(3)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[1. 2. 2.]\n"
