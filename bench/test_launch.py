"""What a subscript, options and keywords add to a hit of `specialize`."""

import numpy as np
import pytest

from guardcache import Array, Const, Int, specialize, stats

PARAMS = {
    **dict.fromkeys(["x", "y", "out"], Array(shape="rank", align=16)),
    "n": Int(equals_one=True, divisible_by=16),
    "BLOCK": Const(),
}


def add(x, y, out, n, BLOCK): ...


@pytest.fixture
def names():
    plain = specialize(lambda _: lambda x, y, out, n, block: None, params=PARAMS)
    launched = specialize(
        lambda _: lambda grid, x, y, out, n, block: None,
        params=PARAMS,
        options={"num_warps": 4, "num_stages": 3},
        subscript=True,
    )
    names = {"plain": plain(add), "kernel": launched(add), "x": np.ones(64), "grid": (4,)}
    yield names
    assert max(stats(names[name]).misses for name in ("plain", "kernel")) == 1


def test_subscript_and_two_options(race, report, names):
    times = race(
        names | {"launcher": names["kernel"][names["grid"]]},
        launch="kernel[grid](x, x, x, 64, BLOCK=128, num_warps=8, num_stages=3)",
        callable_grid="kernel[len](x, x, x, 64, BLOCK=128, num_warps=8, num_stages=3)",
        one_defaulted="kernel[grid](x, x, x, 64, BLOCK=128, num_warps=8)",
        saved="launcher(x, x, x, 64, BLOCK=128, num_warps=8, num_stages=3)",
        neither="plain(x, x, x, 64, BLOCK=128)",
    )
    what = "kernel[grid](...) with two options, against the same call without either"
    report(what, times["launch"] / times["neither"], "at most 1.3, goal 1.1", times)


def test_subscript_and_two_options_after_positional_arguments(race, report, names):
    times = race(
        names,
        launch="kernel[grid](x, x, x, 64, 128, num_warps=8, num_stages=3)",
        neither="plain(x, x, x, 64, 128)",
    )
    what = "the same where the other call has no keyword, and so needs no binding"
    report(what, times["launch"] / times["neither"], "at most 1.3, goal 1.1", times)
