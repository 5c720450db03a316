"""A small model, whose time goes mostly to Python and to NumPy's wrappers."""

import numpy as np
import pytest

import guardcache
from examples.transformer import Config, Transformer


def forward(model, tokens):
    return model(tokens)


@pytest.mark.parametrize("dynamic", [False, True], ids=["static sizes", "dynamic sizes"])
def test_transformer(dynamic, race, report):
    model, tokens = Transformer(Config(width=32)), np.arange(8).reshape(1, 8)
    jitted = guardcache.jit(forward, fullgraph=True, dynamic=dynamic)
    assert jitted(model, tokens).tobytes() == forward(model, tokens).tobytes()
    names = {"jitted": jitted, "forward": forward, "model": model, "tokens": tokens}
    times = race(names, jit="jitted(model, tokens)", plain="forward(model, tokens)")
    assert guardcache.stats(jitted).misses == 1
    what = f"speed of a transformer on 8 tokens, dynamic={dynamic}"
    report(what, times["plain"] / times["jit"], "no bar" if dynamic else "at least 1.5", times)
