"""Warm hits skip the general search while no namespace has changed. They miss no change."""

import pytest

from guardcache import Key, specialize

SOURCE = """
import types

lang = types.ModuleType("lang")
lang.math = types.ModuleType("lang.math")
lang.math.gain, lang.sizes = 2, [1, 2]
SCALE, LIMITS = 3, [1, 2]

class Settings:
    depth = 1

def kernel(x):
    return {}
"""


@pytest.mark.parametrize(
    ("expression", "change"),
    [
        ("range(x)", "range = len"),
        ("SCALE", "SCALE = 4"),
        ("LIMITS", "LIMITS.append(3)"),
        ("lang.math.gain", "lang.math.gain = 3"),
        ("lang.math.gain", "lang.math = types.SimpleNamespace(gain=3)"),
        ("lang.sizes", "lang.sizes[0] = 5"),
        ("Settings.depth", "Settings.depth = 2"),
    ],
)
def test_a_change_after_many_hits(module, assert_rebuilds, expression, change):
    assert_rebuilds(module(SOURCE.format(expression)), change, 1)


@pytest.mark.parametrize("changed", [0, 31, 63, 64, 69])
def test_more_values_than_a_quick_search_has_room_for(module, assert_rebuilds, changed):
    names = [f"TABLE{i}" for i in range(70)]
    kernels = module(SOURCE.format(", ".join(names)), **{name: [name] for name in names})
    assert_rebuilds(kernels, f"TABLE{changed}.append(1)", 1)


def test_user_code_runs_once_a_call(module, compiler):
    seen = []
    decorate = specialize(compiler, params={"x": Key(lambda x: seen.append(x) or x % 2)})
    kernel = decorate(module(SOURCE.format("SCALE")).kernel)
    assert [kernel(x) for x in range(20)] == [1, 2] * 10
    seen.clear()
    assert [kernel(x) for x in range(20)] == [1, 2] * 10
    assert seen == [*range(20)]
