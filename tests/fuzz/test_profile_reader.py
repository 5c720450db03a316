"""A damaged profile is refused in one line, or else it renders, merges and saves."""

import json
import random
import tempfile
from collections import Counter
from pathlib import Path

from guardcache import LoadError, Profile
from guardcache.profiling import storage
from tests.fuzz.mutations import damage_bytes, damage_document
from tests.fuzz.runner import count_all

SAMPLE = (Path(__file__).parents[1] / "profiling/version-1.json").read_bytes()


def mutated(rng):
    if rng.random() < 0.2:
        return damage_bytes(SAMPLE, rng)
    document = json.loads(SAMPLE)
    damage_document(document, rng)
    return json.dumps(document).encode()


def check(seed):
    try:
        snapshot = storage.loads(mutated(random.Random(seed)))
    except LoadError as error:
        message = str(error)
    else:
        assert storage.loads(storage.dumps(snapshot)) == snapshot
        profile, intact = Profile._of(snapshot), Profile._of(storage.loads(SAMPLE))
        merged = Profile.merge(profile, intact)
        assert merged.calls == profile.calls + intact.calls
        with tempfile.TemporaryDirectory() as folder:
            for each in (profile, merged):
                assert all(map(str.isprintable, str(each).split("\n")))
                each.to_html(Path(folder, "report.html"))
        return Counter(accepted=1)
    assert message.isprintable()
    assert len(message) < 300
    return Counter(refused=1)


def test_mutated_profiles():
    assert count_all(check, range(50)).keys() == {"accepted", "refused"}
