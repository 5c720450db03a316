"""Advice on `Fields`, `ByType`, `Int` and `default=`, followed to the rate that it predicted."""

import random
import re
from types import SimpleNamespace

import numpy as np
import pytest

import guardcache
from guardcache import Array, ByType, Const, Fields, Ignore, Int, specialize

NAMES = {"ndarray": np.ndarray, "SimpleNamespace": SimpleNamespace}
NAMES |= {"Array": Array, "Fields": Fields, "Ignore": Ignore}
ROWS = Array(align=1)
BUFFER = Fields("dtype", "device.ordinal", "size")


def buffer(rng):
    device = SimpleNamespace(ordinal=rng.randrange(2))
    return SimpleNamespace(dtype="f4", device=device, size=rng.randrange(40))


def rows(rng):
    return np.ones((rng.randrange(2, 40), rng.choice([3, 4])))


def anything(rng):
    return rng.choice([buffer, rows, lambda rng: rng.randrange(2)])(rng)


def profiled(spec, values):
    kernel = specialize(lambda request: id, default=spec)(lambda x: None)
    with guardcache.profile() as profile:
        for value in values:
            kernel(value)
    return profile.caches[0]


MIXED = ByType({np.ndarray: ROWS, SimpleNamespace: BUFFER, int: Const()})


@pytest.mark.parametrize(
    ("spec", "make", "subject", "text"),
    [
        (BUFFER, buffer, "x.size", '{"x": Fields("dtype", "device.ordinal")}'),
        (BUFFER, buffer, "x.device.ordinal", '{"x": Fields("dtype", "size")}'),
        (ROWS, rows, "x.shape[0]", '{"x": Array(shape=("any", "exact"), align=1)}'),
        (Int(bounds=range(40)), lambda rng: rng.randrange(40), "x", '{"x": Ignore()}'),
        (MIXED, anything, "x.shape[0]", '{ndarray: Array(shape=("any", "exact"), align=1)}'),
        (MIXED, buffer, "x.size", '{SimpleNamespace: Fields("dtype", "device.ordinal")}'),
        (ByType({int: Const()}), rows, "x.shape[0]", '{"x": Array(shape=("any", "exact"))}'),
    ],
)
def test_the_advised_spec_gives_the_predicted_rate(spec, make, subject, text):
    rng = random.Random(0)
    values = [make(rng) for _ in range(200)]
    row = profiled(spec, values)
    (advice,) = (each for each in row.what_ifs if each.subjects == (subject,))
    assert re.findall(r"`(\{.*?\})`", advice.change) == [text]
    change = eval(text, NAMES)
    looser = ByType({**spec.specs, **change}) if "`ByType`" in advice.change else change["x"]
    assert row.hit_rate < row.hit_rate_with(advice) == profiled(looser, values).hit_rate
