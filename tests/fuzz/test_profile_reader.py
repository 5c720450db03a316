"""A damaged profile is refused in one line, or else it renders, merges and saves."""

import json
import os
import random
from pathlib import Path

from guardcache import LoadError, Profile
from guardcache.profiling import storage

SAMPLE = (Path(__file__).parents[1] / "profiling/version-1.json").read_bytes()
SEEDS = range(*map(int, os.environ.get("GUARDCACHE_FUZZ", "0:100").split(":")))

NUMBERS = [0, 1, 2, 1000, -1, 2**40, 2**62, 10**400]
FLOATS = [0.0, -0.0, 5e-324, 2.0**-10, 2.0**39, 1e12, 1e308, float("inf"), float("nan")]
TEXTS = ["", "\n", "\0", "\ud800", "[/bold]", "</script>", "`", "{}", "a:b", "x" * 2000, "watched"]
ANYTHING = [None, True, [], {}, [[]], *NUMBERS, *FLOATS, *TEXTS]


def places(data):
    """Each container in the document, with each of its keys."""
    if isinstance(data, dict | list):
        for key in data if isinstance(data, dict) else range(len(data)):
            yield data, key
            yield from places(data[key])


def replacement(value, rng):
    """Mostly a value of the same type, which has a chance of being accepted."""
    if isinstance(value, list):
        return rng.choice([[], value[:1], value[1:], value[::-1], value * 2])
    alike = {int: NUMBERS, float: FLOATS, str: TEXTS}.get(type(value), ANYTHING)
    return rng.choice(alike if rng.random() < 0.8 else ANYTHING)


def mutated(rng):
    if rng.random() < 0.2:
        start = rng.randrange(len(SAMPLE))
        return SAMPLE[:start] + rng.randbytes(rng.randrange(3)) + SAMPLE[start + rng.randrange(9) :]
    document = json.loads(SAMPLE)
    # Choose by name, or the long arrays would take nearly every change.
    by_name = {}
    for parent, key in places(document):
        by_name.setdefault(key if isinstance(key, str) else "item", []).append((parent, key))
    for name in rng.sample(sorted(by_name), rng.randint(1, 3)):
        parent, key = rng.choice(by_name[name])
        if isinstance(key, str) and rng.random() < 0.05:
            del parent[key]
        else:
            parent[key] = replacement(parent[key], rng)
    return json.dumps(document).encode()


def is_accepted(data, intact, report):
    try:
        snapshot = storage.loads(data)
    except LoadError as error:
        message = str(error)
    else:
        assert storage.loads(storage.dumps(snapshot)) == snapshot
        profile = Profile._of(snapshot)
        merged = Profile.merge(profile, intact)
        assert merged.calls == profile.calls + intact.calls
        for each in (profile, merged):
            assert str(each)
            each.to_html(report)
        return True
    assert message.isprintable()
    assert len(message) < 300
    return False


def test_mutated_profiles(tmp_path):
    intact = Profile._of(storage.loads(SAMPLE))
    verdicts = set()
    for seed in SEEDS:
        try:
            verdicts.add(is_accepted(mutated(random.Random(seed)), intact, tmp_path / "out.html"))
        except Exception as error:
            error.add_note(f"to repeat: GUARDCACHE_FUZZ={seed}:{seed + 1}")
            raise
    assert verdicts == {True, False} or len(SEEDS) < 50
