"""`DiskCache` in one thread: keys, damage, eviction, the format and the counters."""

import hashlib
import os
import pickle
import random
import shutil
import sys
from pathlib import Path

import pytest

import guardcache
from guardcache import CacheMissError, DiskCache, GuardCacheError, explain, stats
from guardcache._disk.store import Store

CHECKSUM = 64


def writes(content):
    return lambda path: (path / "a").write_bytes(content)


def never(path):
    raise AssertionError("it was built again")


def fill(disk, key, size=100):
    """An entry that counts as `size` bytes."""
    return disk.get_or_build(key, writes(b"x" * (size - CHECKSUM)))


def bytes_in(directory):
    return sum(path.stat().st_size for path in directory.glob("*/entries/**/*") if path.is_file())


def test_a_key_is_built_once_in_an_empty_folder(tmp_path):
    seen = []

    def make(path):
        seen.append(list(path.iterdir()))
        (path / "a").write_text("built")

    folder = DiskCache(tmp_path / "new" / "deep").get_or_build("k", make)
    assert seen == [[]]
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("a", "built")]
    assert DiskCache(str(tmp_path / "new" / "deep")).get_or_build("k", never) == folder


def test_any_string_is_a_key_and_stays_inside(tmp_path):
    keys = ["", ".", "..", "../../x", str(tmp_path / "x"), "a/b", "a\0b", "a", "A", "k" * 10**6]
    keys += ["\ud800", "\udc80", "?", "\ud83d\ude00", "\U0001f600", "\xe9", "e\u0301", "\n"]
    disk = DiskCache(tmp_path / "cache")
    for number, key in enumerate(keys):
        disk.get_or_build(key, writes(b"%d" % number))
    for number, key in enumerate(keys):
        assert (disk.get_or_build(key, never) / "a").read_bytes() == b"%d" % number
    assert os.listdir(tmp_path) == ["cache"]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: DiskCache(None), TypeError, "directory must be a str or a path, not NoneType"),
        (lambda: DiskCache(""), ValueError, "directory must not be empty"),
        (lambda: DiskCache("d", 0), ValueError, "max_bytes must be at least 1, not 0"),
        (lambda: DiskCache("d", 1e9), TypeError, "max_bytes must be an int, not float"),
        (lambda: DiskCache("d", True), TypeError, "max_bytes must be an int, not bool"),
        (lambda: DiskCache("d").get_or_build(None, never), TypeError, r"request\.key_problem"),
        (lambda: DiskCache("d").get_or_build(b"k", never), TypeError, "key must be a str"),
        (lambda: DiskCache("d").get_or_build("k", None), TypeError, "make must be callable"),
        (lambda: DiskCache(__file__).get_or_build("k", never), NotADirectoryError, "test_entries"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_the_directory_is_fixed_when_it_is_made_and_pickles(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    disk = DiskCache("cache", 500)
    monkeypatch.chdir(tmp_path.parent)
    folder = fill(disk, "k")
    copy = pickle.loads(pickle.dumps(disk))
    assert repr(copy) == f"DiskCache({str(tmp_path / 'cache')!r}, max_bytes=500)"
    assert copy.get_or_build("k", never) == folder


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt, PermissionError])
def test_a_build_that_raises_leaves_nothing(tmp_path, error):
    def make(path):
        (path / "locked").mkdir()
        (path / "locked" / "half").touch()
        (path / "locked").chmod(0o500)
        raise error

    disk = DiskCache(tmp_path)
    with pytest.raises(error):
        disk.get_or_build("k", make)
    assert list(tmp_path.glob("*/*/*")) == []
    assert (disk.get_or_build("k", writes(b"whole")) / "a").read_bytes() == b"whole"


def test_make_may_ask_for_another_key_but_not_its_own(tmp_path):
    disk = DiskCache(tmp_path / "cache")
    (tmp_path / "link").symlink_to("cache")

    def make(path):
        shutil.copy(disk.get_or_build("inner", writes(b"inner")) / "a", path)
        for same in (disk, DiskCache(tmp_path / "link")):
            with pytest.raises(GuardCacheError, match="the key that it is building"):
                same.get_or_build("outer", never)
        fill(DiskCache(tmp_path / "other"), "outer")

    assert (disk.get_or_build("outer", make) / "a").read_bytes() == b"inner"
    assert stats(disk).entries == 2


def make_tree(path):
    (path / "a").write_bytes(b"abcd")
    (path / "a").chmod(0o755)
    (path / "sub").mkdir()
    (path / "sub" / os.fsdecode(b"\xff")).touch()
    (path / "link").symlink_to("a")
    os.mkfifo(path / "pipe")


def replace(path, create):
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    create(path)


DAMAGE = {
    "truncated": lambda f: os.truncate(f / "a", 2),
    "emptied": lambda f: os.truncate(f / "a", 0),
    "same length": lambda f: (f / "a").write_bytes(b"abce"),
    "missing": lambda f: (f / "a").unlink(),
    "missing empty file": lambda f: next((f / "sub").iterdir()).unlink(),
    "renamed": lambda f: (f / "a").rename(f / "b"),
    "not executable": lambda f: (f / "a").chmod(0o644),
    "extra empty file": lambda f: (f / "extra").touch(),
    "extra folder": lambda f: (f / "sub" / "extra").mkdir(),
    "other link": lambda f: replace(f / "link", lambda p: p.symlink_to("sub")),
    "no folder": shutil.rmtree,
    "no checksum": lambda f: (f.parent / "checksum").unlink(),
    "short checksum": lambda f: os.truncate(f.parent / "checksum", 10),
    "long checksum": lambda f: os.truncate(f.parent / "checksum", 100),
    "binary checksum": lambda f: (f.parent / "checksum").write_bytes(b"\xff" * 64),
    "checksum is a folder": lambda f: replace(f.parent / "checksum", Path.mkdir),
    "entry is a file": lambda f: replace(f.parent, lambda p: p.write_text("text")),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_entry_is_built_again(tmp_path, kind):
    disk = DiskCache(tmp_path)
    disk.get_or_build("k", make_tree)
    DAMAGE[kind](disk.get_or_build("k", never))
    disk.get_or_build("k", writes(b"new"))
    assert [path.read_bytes() for path in disk.get_or_build("k", never).iterdir()] == [b"new"]
    assert (stats(disk).invalidations, explain(disk).misses[-1].cause) == (1, "damaged entry")
    assert list(tmp_path.glob("*/work/*")) == []


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_entry_is_evicted_like_any_other(tmp_path, kind):
    disk = DiskCache(tmp_path, 200)
    damaged = disk.get_or_build("k", make_tree)
    DAMAGE[kind](damaged)
    fill(disk, "large", 200)
    assert not os.path.lexists(damaged.parent)


def test_the_entry_of_another_key_is_not_served(tmp_path):
    disk = DiskCache(tmp_path)
    first, second = (disk.get_or_build(key, writes(key.encode())) for key in "12")
    replace(second.parent, first.parent.rename)
    assert (disk.get_or_build("2", writes(b"again")) / "a").read_bytes() == b"again"


def test_importing_from_an_entry_does_not_damage_it(tmp_path, monkeypatch):
    disk = DiskCache(tmp_path)
    folder = disk.get_or_build("k", lambda path: (path / "built_module.py").write_text("x = 1"))
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr(sys, "pycache_prefix", None)
    __import__("built_module")
    del sys.modules["built_module"]
    assert (disk.get_or_build("k", never) / "__pycache__").exists()


def test_the_directory_may_be_deleted_meanwhile(tmp_path):
    disk = DiskCache(tmp_path / "cache")
    fill(disk, "k")
    shutil.rmtree(tmp_path / "cache")
    assert stats(disk).entries == 0
    assert fill(disk, "k").exists()


def test_eviction_follows_the_order_of_last_use(tmp_path):
    rng, model, folders = random.Random(0), {}, {}
    for _ in range(150):
        key = rng.randrange(12)
        model[key] = model.pop(key, 100 + 10 * key)
        while sum(model.values()) > 800:
            del model[next(iter(model))]
        folders[key] = fill(DiskCache(tmp_path, 800), str(key), model[key])
        assert {key for key, folder in folders.items() if folder.exists()} == set(model)
        assert bytes_in(tmp_path) == sum(model.values())


def test_an_entry_larger_than_the_limit_is_served_and_displaces_nothing(tmp_path):
    disk = DiskCache(tmp_path, 300)
    fill(disk, "old")
    huge = fill(disk, "huge", 1000)
    assert disk.get_or_build("huge", never) == huge
    fill(disk, "small")
    assert (huge.exists(), bytes_in(tmp_path), stats(disk).evictions) == (False, 200, 1)


def test_few_builds_list_the_entries_and_no_hit_does(tmp_path, monkeypatch):
    listed, names = [], Store.names
    monkeypatch.setattr(Store, "names", lambda store: listed.append(1) or names(store))
    disk = DiskCache(tmp_path, 64 * CHECKSUM)
    for key in range(64 + 40):
        disk.get_or_build(str(key), lambda path: None)
        disk.get_or_build(str(key), never)
    assert len(listed) == 1 + 40 // 4  # the first build finds no total
    assert bytes_in(tmp_path) == 64 * CHECKSUM


@pytest.mark.parametrize("text", [None, b"", b"000", b"-" + b"0" * 19, b"\xff" * 30, b"9" * 20])
def test_a_damaged_total_is_counted_again(tmp_path, text):
    disk, total = DiskCache(tmp_path, 300), tmp_path / "guardcache-1" / "size"
    for key in "abc":
        fill(disk, key)
    total.unlink() if text is None else total.write_bytes(text)
    fill(disk, "d")
    assert bytes_in(tmp_path) == int(total.read_bytes()) == 300


def test_files_that_are_not_ours_stay(tmp_path):
    places = ["", "0" * 64, "guardcache-2/entries", "guardcache-1", "guardcache-1/entries"]
    theirs = [tmp_path / place / "notes.lock" for place in [*places, "guardcache-1/work"]]
    for path in theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"x" * 1000)
    disk = DiskCache(tmp_path, 1)
    for key in "abc":
        disk.get_or_build(key, lambda path: (path / "link").symlink_to(tmp_path))
    assert stats(disk).evictions == 2
    guardcache.clear(disk)
    assert all(path.stat().st_size == 1000 for path in theirs)


def test_an_entry_written_as_the_manual_says_is_served(tmp_path):
    def sha256(data):
        return hashlib.sha256(data).hexdigest().encode()

    name = sha256("é".encode())
    files = tmp_path / "guardcache-1" / "entries" / name.decode() / "files"
    (files / "d").mkdir(parents=True)
    (files / "d" / "f").write_bytes(b"code")
    (files / "l").symlink_to("d/f")
    fields = [b".", b"40100", b"", b"d", b"40100", b"", b"d/f", b"100000", sha256(b"code")]
    fields += [b"l", b"120100", b"d/f"]
    (files.parent / "checksum").write_bytes(sha256(name + b"\0".join(fields) + b"\0"))
    assert DiskCache(tmp_path).get_or_build("é", never) == files


def test_it_is_counted_like_any_cache(tmp_path):
    fill(DiskCache(tmp_path), "old")
    disk = DiskCache(tmp_path, 200)
    with guardcache.profile() as profile:
        for key in ["old", "a", "a", "b"]:
            folder = fill(disk, key)
        (folder / "a").unlink()
        fill(disk, "b")
    (row,) = profile.caches
    for counts in (stats(disk), row):
        assert (counts.hits, counts.misses, counts.evictions, counts.invalidations) == (2, 3, 1, 1)
        assert counts.compile_seconds > 0
    causes = {"not on disk": 2, "damaged entry": 1}
    assert {cause.example.cause: cause.count for cause in row.causes} == causes
    assert (row.name, row.file) == (f"DiskCache({str(tmp_path)!r})", __file__)
    assert explain(disk).causes == causes
    assert sorted(entry.hits for entry in explain(disk).entries) == [0, 1]


def test_frozen_and_clear(tmp_path):
    disk = DiskCache(tmp_path)
    guardcache.clear(disk)
    folder = fill(disk, "k")
    with guardcache.frozen(disk):
        assert disk.get_or_build("k", never) == folder
        with pytest.raises(CacheMissError, match=r"is frozen.*not on disk"):
            disk.get_or_build("other", never)
    assert (stats(disk).hits, stats(disk).misses) == (1, 2)
    guardcache.clear(disk)
    assert (stats(disk).calls, list(tmp_path.glob("*/*/*"))) == (0, [])
    assert fill(disk, "k").exists()
