"""A damaged saved program is refused, or loads in little memory and its functions do not crash."""

import io
import itertools
import json
import random
import sys
import tempfile
import tracemalloc
import warnings
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np

import guardcache
from guardcache.saved import _reading  # noqa: F401 (so that no load pays for the import)
from tests.fuzz.mutations import damage_bytes, damage_document
from tests.fuzz.runner import count_all

SAMPLES = [Path(__file__).parents[1] / f"saved/version-{number}.zip" for number in (1, 3)]
MAX_LINES = 20_000
MAX_BYTES = 20 << 20
HEADER_CHANGES = [
    *((b"'shape': (", b"'shape': (" + sizes) for sizes in (b"0, ", b"1, " * 70, b"-1, ")),
    *((b"'shape': (", b"'shape': (" + sizes) for sizes in (b"9999999999, ", b"0, " + b"9" * 30)),
    *((b"'<", start) for start in (b"'>", b"'|", b"'O", b"'<U", b"'<V9")),
    *((b"f4", dtype) for dtype in (b"i4", b"f8", b"f3", b"b0", b"c99")),
    (b"False", b"True"),
]


def damage_array(data, rng):
    if rng.random() < 0.4:
        return damage_bytes(data, rng)
    end = data.index(b"\n") + 1
    header = data[10:end].replace(*rng.choice(HEADER_CHANGES))
    return data[:8] + len(header).to_bytes(2, "little") + header + data[end:]


def mutated(rng):
    """Mostly a sound zip of damaged members, since its checksums would stop all else."""
    sample = rng.choice(SAMPLES)
    with zipfile.ZipFile(sample) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    chance, name = rng.random(), rng.choice(sorted(members.keys() - {"program.json"}))
    if chance < 0.15:
        data = sample.read_bytes()
        start = rng.choice([0, data.index(b"PK\1\2")])  # the list of members
        return data[:start] + damage_bytes(data[start:], rng)
    if chance < 0.3:
        members[name] = damage_array(members[name], rng)
    elif chance < 0.32:
        del members[name]
    elif chance < 0.37:
        members["program.json"] = damage_bytes(members["program.json"], rng)
    else:
        document = json.loads(members["program.json"])
        damage_document(document, rng)
        members["program.json"] = json.dumps(document).encode()
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def load_or_message(data):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "program.zip")
        path.write_bytes(data)
        tracemalloc.start()
        try:
            return guardcache.load(path)
        except guardcache.LoadError as error:
            return str(error).replace(folder, "")
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert peak < MAX_BYTES


def call_briefly(function, args, kwargs):
    """A damaged loop may be sound, and yet never end."""
    lines = itertools.count()

    def trace(frame, event, argument):
        if next(lines) > MAX_LINES:
            raise TimeoutError
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        function(*args, **kwargs)
    finally:
        sys.settrace(previous)


def call_each(layer):
    """Call with the arguments that the intact program takes."""
    x, counts = np.ones((5, 4), np.float32), Counter()
    for name in layer.function_names():
        assert repr(name) in repr(layer.function_info(name))
        for args, kwargs in (
            ((x,), {}),
            ((x[:2], 1.0), {"mode": "T", "bias": x[0, :2]}),
            (({"a": x, "b": x}, slice(1, None), np.int32, 16, x), {}),
        ):
            try:
                call_briefly(layer.function(name), args, kwargs)
                counts["returned"] += 1
            except SystemError:
                raise
            except Exception:
                counts["raised"] += 1
    return counts


def check(seed):
    layer = load_or_message(mutated(random.Random(seed)))
    if isinstance(layer, str):
        assert layer.isprintable()
        assert len(layer) < 500
        return Counter(refused=1)
    with warnings.catch_warnings(action="ignore"):
        return Counter(accepted=1) + call_each(layer)


def test_mutated_programs():
    assert count_all(check, range(120)).keys() == {"accepted", "refused", "returned", "raised"}
