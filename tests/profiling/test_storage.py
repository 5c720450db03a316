import dataclasses
import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import guardcache
from guardcache import LoadError
from guardcache.core.records import Break, Miss
from guardcache.profiling import storage
from guardcache.profiling.model import (
    Advice,
    CacheProfile,
    Cause,
    EntryProfile,
    GuardProfile,
    Snapshot,
    Timeline,
)

HERE = Path(__file__).parent
ODD = 'é 🙂 \udc80 \ud800 \0 \n "[[[ \\'
# Every field has a value of its own, so that none can be lost or swapped unnoticed.
FULL = CacheProfile(
    name=ODD,
    kind="specialize",
    file="a.py",
    line=2,
    source="[" * 100,
    max_entries=3,
    instances=4,
    hits=50,
    misses=30,
    fallbacks=20,
    evictions=5,
    invalidations=6,
    lookup_seconds=0.1 + 0.2,
    compile_seconds=1e-300,
    fallback_seconds=7.0,
    graph_seconds=19.0,
    plain_seconds=21.0,
    timeline=Timeline(0.5, ((1, 2, 3), (49, 28, 17))),
    causes=(Cause(8, Miss(*"abcdefgh")), Cause(1, Miss("first call"))),
    guards=(GuardProfile("i", "j", 9, 10, 1e-9), GuardProfile("k")),
    entries=(EntryProfile(("i", "k"), 11, 12, True, "l", "m", 22), EntryProfile(())),
    breaks=(Break("n", 13, "o"),),
    break_seconds=((Break("n", 13, "o"), 0.25),),
    capacities=((1, 14), (15, 60)),
    what_ifs=(Advice(("p", "q"), "r", 16),),
)
EMPTY = CacheProfile(name="", kind="cache", file="", line=0)
SNAPSHOT = Snapshot((FULL, EMPTY), 17.5, 18, ("jax",))
TEXT = storage.dumps(SNAPSHOT)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "profile.json"


def refusal(path):
    with pytest.raises(LoadError) as raised:
        storage.read(path)
    message = str(raised.value)
    assert message.startswith(f"cannot read {str(path)!r}: ")
    assert message.isprintable()
    return message


def test_the_sample_sets_every_field():
    for record in (SNAPSHOT, FULL, FULL.causes[0].example, FULL.guards[0], FULL.entries[0]):
        fields = dataclasses.fields(record)
        assert [f.name for f in fields if getattr(record, f.name) == f.default] == []


@pytest.mark.parametrize("snapshot", [SNAPSHOT, Snapshot()])
def test_a_profile_comes_back_exactly(path, snapshot):
    storage.write(snapshot, path)
    assert storage.read(path) == snapshot


def test_a_real_profile_comes_back_exactly(path):
    scale = guardcache.jit(lambda x, by: x * by, max_entries=2)
    with guardcache.profile() as profile:
        for n in range(30):
            scale(np.ones(2), n % 3)
    profile.to_json(path)
    assert profile.calls == 30
    assert guardcache.Profile.from_json(path).caches == profile.caches


def test_a_file_of_version_1_still_opens():
    profile = guardcache.Profile.from_json(HERE / "version-1.json")
    scale, noisy = profile.caches
    assert (profile.calls, profile.hit_rate) == (34, 30 / 34)
    assert (scale.name, scale.kind, scale.file, scale.line) == ("scale", "jit", "train.py", 6)
    assert scale.causes[1].example.difference == "batch.shape[0]: expected 8, got 9"
    assert scale.hit_rate_at(1) == 20 / 30
    assert scale.hit_rate_ignoring("batch.shape[0]") == 29 / 30
    assert sum(hits for hits, _, _ in scale.timeline.counts) == 28
    assert scale.entries[1].guards == ("batch: a float64 array of shape (8,)", "factor: 2")
    assert (scale.guards[0].passes, scale.guards[0].failures) == (9, 1)
    assert (noisy.graph_share, noisy.entries[0].operators) == (None, None)
    assert [place.line for place in noisy.breaks] == [14]
    assert noisy.entries[1].resumes_at == "train.py:14"


def test_only_the_best_what_ifs_of_a_long_list_are_read():
    many = dataclasses.replace(FULL, what_ifs=tuple(Advice((str(n),), "", 1) for n in range(99)))
    assert storage.loads(storage.dumps(Snapshot((many,)))).caches[0].what_ifs == many.what_ifs[:24]


def test_the_totals_are_there_for_queries():
    document = json.loads(TEXT)
    assert (document["format"], document["version"]) == ("guardcache-profile", 1)
    for part in (document, document["caches"][0]):
        assert (part["calls"], part["hit_rate"]) == (100, 0.5)


def test_every_field_is_documented():
    page = (HERE.parents[1] / "docs/profiling.md").read_text(encoding="utf-8")
    _, page = page.split("## The profile format")
    assert {key for key in re.findall(r'"(\w+)":', TEXT) if f"`{key}`" not in page} == set()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_other_encodings_are_read(path, encoding):
    path.write_text(TEXT.replace("\\u00e9", "é"), encoding=encoding)
    assert storage.read(path) == SNAPSHOT


def test_what_jq_changes_does_not_matter():
    document = json.loads(TEXT.replace("7.0", "7")) | {"commit": "abc"}
    assert storage.loads(json.dumps(document, indent=2, sort_keys=True)) == SNAPSHOT


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "it is empty"),
        (b"PK\x03\x04\xff\xfe", "not valid JSON"),
        (TEXT[:200].encode(), "not valid JSON"),
        (b"9" * 5000, "not valid JSON"),
        (b"[]", "not a profile"),
        (b'{"benchmarks": []}', "not a profile"),
        (
            b'{"format": "guardcache-profile", "version": 3}',
            "version 3 of the format, which is newer",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_profile_is_refused(path, data, cause):
    path.write_bytes(data)
    assert cause in refusal(path)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version":1', '"version":0', ".version must be a whole number from 1"),
        ('"hits":50,', "", ".caches[0].hits is missing"),
        ('"hits":50', '"hits":true', ".caches[0].hits must be a whole number"),
        ('"hits":50', '"hits":-1', "not -1"),
        ('"hits":50', '"hits":' + "9" * 400, "from 0 to 9223372036854775807"),
        ("17.5", "NaN", ".seconds must be a number from 0 to 1e+12, not nan"),
        ("17.5", "1e999", "not inf"),
        ('"specialize"', '"\\u001b[2J\\n"', ".kind must be one of jit, specialize"),
        ('"period_seconds":0.5', '"period_seconds":0.3', "a power of two"),
        ('"period_seconds":0.5', '"period_seconds":0', "a power of two"),
        ('"max_entries":15', '"max_entries":1', "must start at 1 and rise"),
        ('"hits":60', '"hits":49', ".capacities[1].hits must be a whole number from 50 to 100"),
        ('"gained_hits":16', '"gained_hits":51', "from 0 to 50"),
        ('["i","k"]', '"ik"', ".entries[0].guards must be an array"),
        ('["i","k"]', '["i",null]', ".entries[0].guards[1] must be a string"),
        ('"breaks":[]', '"breaks":[1]', ".caches[1].breaks[0] must be an object"),
        ('"is_fallback":true', '"is_fallback":1', "must be true or false"),
    ],
    ids=lambda text: text[:20],
)
def test_damage_is_located(path, old, new, cause):
    path.write_text(TEXT.replace(old, new))
    assert cause in refusal(path)


def test_deep_nesting_is_refused_even_where_the_stack_would_overflow(path):
    path.write_text("[" * 500_000)
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(1_000_000)
    try:
        assert "nested more than 32 deep" in refusal(path)
    finally:
        sys.setrecursionlimit(limit)


def test_a_large_file_is_refused(path):
    with path.open("wb") as file:
        file.truncate(storage.MAX_BYTES + 1)
    assert "larger than 128 MiB" in refusal(path)


def test_what_is_too_large_to_read_is_not_written(path, monkeypatch):
    monkeypatch.setattr(storage, "MAX_BYTES", len(TEXT) - 1)
    with pytest.raises(OSError, match=r"larger than .*profile\.json"):
        storage.write(SNAPSHOT, path)
    assert not path.exists()


def test_a_missing_file_is_the_usual_error(path):
    with pytest.raises(FileNotFoundError):
        storage.read(path)
