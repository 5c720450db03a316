"""What to know about JSON from outside before parsing it."""

import numpy as np

_NOT_MARKS = bytes(set(range(256)) - set(b'"[]{}'))


def depth_of(text: bytes) -> int:
    """How deeply JSON nests, found without the recursion that parsing it takes."""
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NOT_MARKS), "S1")
    brackets = marks[~np.logical_xor.accumulate(marks == b'"') & (marks != b'"')]
    steps = np.where((brackets == b"[") | (brackets == b"{"), np.int8(1), np.int8(-1))
    return int(steps.cumsum(dtype=np.int32).max(initial=0))
