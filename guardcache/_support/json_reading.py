"""Reading JSON from outside."""

import json
from typing import Any

import numpy as np

_NOT_MARKS = bytes(set(range(256)) - set(b'"[]{}'))


def parse(data: str | bytes, max_depth: int, **hooks: Any) -> Any:
    """The document. A ValueError says what it is instead, in words that can follow "it is"."""
    try:
        return json.loads(data, cls=_DepthCheckingDecoder, max_depth=max_depth, **hooks)
    except _Refused:
        raise
    except ValueError as error:
        raise ValueError(f"not valid JSON: {error}") from None


def depth_of(text: bytes) -> int:
    """How deeply JSON in UTF-8 nests, found without the recursion that parsing it takes."""
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NOT_MARKS), "S1")
    brackets = marks[~np.logical_xor.accumulate(marks == b'"') & (marks != b'"')]
    steps = np.where((brackets == b"[") | (brackets == b"{"), np.int8(1), np.int8(-1))
    return int(steps.cumsum(dtype=np.int32).max(initial=0))


class _Refused(ValueError):
    pass


class _DepthCheckingDecoder(json.JSONDecoder):
    """Sees the text once `json` has decoded it, and before parsing can overflow the stack."""

    def __init__(self, max_depth: int, **hooks: Any) -> None:
        super().__init__(**hooks)
        self._max_depth = max_depth

    def decode(self, text: str) -> Any:  # type: ignore[override]
        if not text.strip():
            raise _Refused("empty")
        if depth_of(text.encode(errors="replace")) > self._max_depth:
            raise _Refused(f"nested more than {self._max_depth} deep")
        return super().decode(text)
