"""`Fields` on Warp's arrays against the dict key that a launcher would write by hand."""

import pytest

import guardcache
from guardcache import Fields

wp = pytest.importorskip("warp")


def launch(x, y, out):
    pass


def keyed_by_hand():
    kernels = {}

    def launcher(x, y, out):
        key = (
            type(x), x.dtype, x.ndim, x.device.ordinal,
            type(y), y.dtype, y.ndim, y.device.ordinal,
            type(out), out.dtype, out.ndim, out.device.ordinal,
        )  # fmt: skip
        return (kernels.get(key) or kernels.setdefault(key, launch))(x, y, out)

    return launcher


@pytest.mark.parametrize("entries", [1, 8])
def test_fields_against_a_dict_key(race, report, entries, tmp_path, monkeypatch):
    monkeypatch.setenv("WARP_CACHE_PATH", str(tmp_path))
    spec = Fields("dtype", "ndim", "device.ordinal")
    ours, theirs = guardcache.specialize(lambda r: launch, default=spec)(launch), keyed_by_hand()
    dtypes = [wp.float32, wp.float64, wp.int32, wp.vec3]
    for dtype, shape in [(dtype, shape) for dtype in dtypes for shape in (4, (4, 4))][:entries]:
        arrays = {name: wp.zeros(shape, dtype, device="cpu") for name in ("x", "y", "out")}
        ours(**arrays), theirs(**arrays)
    names = arrays | {"ours": ours, "theirs": theirs}
    times = race(names, specialize="ours(x, y, out)", dict_key="theirs(x, y, out)")
    assert guardcache.stats(ours).misses == entries
    what = f"three Warp arrays, {entries} entries, speed against a dict key"
    report(what, times["dict_key"] / times["specialize"], "at least 2", times)
