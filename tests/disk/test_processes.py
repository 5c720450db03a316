"""`DiskCache` among threads and processes that race, die, fork, and cannot write."""

import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import guardcache
from guardcache import DiskCache, stats

PROLOGUE = """
import multiprocessing, os, signal, sys
from pathlib import Path
from guardcache import DiskCache, GuardCacheError, explain, stats

disk = DiskCache("cache")
fork = multiprocessing.get_context("fork")

def writes(text):
    return lambda path: (path / "a").write_text(text)

def read(key, text):
    return (disk.get_or_build(key, writes(text)) / "a").read_text()

def in_children(count, function):
    children = [fork.Process(target=function, args=(n,)) for n in range(count)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    return [child.exitcode for child in children]
"""


@pytest.fixture
def run(tmp_path):
    """Run a program in a process of its own, where it may fork, and give what it prints."""

    def run(program):
        environment = os.environ | {"PYTHONPATH": str(Path(guardcache.__file__).parents[1])}
        environment["OPENBLAS_NUM_THREADS"] = "1"  # or forking warns of its threads
        command = [sys.executable, "-W", "error", "-c", PROLOGUE + textwrap.dedent(program)]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines()

    return run


def leftovers(tmp_path):
    return [*tmp_path.glob("cache/*/work/*"), *tmp_path.glob("cache/*/*.lock")]


def test_racing_processes_build_each_key_once(run, tmp_path):
    printed = run("""
        start = fork.Barrier(4)

        def race(number):
            for key in "abcdefgh":
                def make(path):
                    with open("builds", "a") as log:
                        log.write(key)
                    (path / "a").write_text(key)

                start.wait(60)
                assert (disk.get_or_build(key, make) / "a").read_text() == key

        print(in_children(4, race), Path("builds").read_text())
    """)
    assert printed == ["[0, 0, 0, 0] abcdefgh"]
    assert leftovers(tmp_path) == []


def test_racing_threads_build_once_and_the_others_hit(tmp_path):
    disk, start, builds = DiskCache(tmp_path), threading.Barrier(4), []

    def race(_):
        for key in "abcdefgh":
            start.wait(60)
            disk.get_or_build(key, builds.append)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(race, range(4)))
    assert (len(builds), stats(disk).misses, stats(disk).hits) == (8, 8, 24)


def test_different_keys_are_built_at_the_same_time(tmp_path):
    disk, inside = DiskCache(tmp_path), threading.Barrier(3)
    with ThreadPoolExecutor(3) as pool:
        folders = pool.map(lambda key: disk.get_or_build(key, lambda _: inside.wait(60)), "abc")
        assert len(set(folders)) == 3


@pytest.mark.parametrize("was_there", [False, True])
def test_the_last_folder_of_a_thread_is_not_evicted(tmp_path, was_there):
    disk = DiskCache(tmp_path, 1)
    if was_there:
        disk.get_or_build("kept", print)
    with ThreadPoolExecutor(1) as reader:
        kept = reader.submit(DiskCache(tmp_path).get_or_build, "kept", print).result()
        for key in "abc":
            disk.get_or_build(key, print)
        assert (kept.exists(), stats(disk).entries) == (True, 2)
        reader.submit(disk.get_or_build, "c", print).result()
        disk.get_or_build("d", print)
        assert not kept.exists()


def test_readers_see_whole_entries_while_others_evict(run, tmp_path):
    printed = run("""
        import random
        disk = DiskCache("cache", 400)

        def churn(seed):
            for key in random.Random(seed).choices("abcdefgh", k=60):
                def make(path):
                    for name in "xyz":
                        (path / name).write_text(f"{key}{seed}" * 20)

                folder = disk.get_or_build(key, make)
                (text,) = {(folder / name).read_text() for name in "xyz"}
                assert text[0] == key
            assert stats(disk).invalidations == 0

        print(in_children(4, churn))
        read("last", "x" * 300)
        print(stats(disk).entries)
    """)
    assert printed == ["[0, 0, 0, 0]", "1"]
    assert leftovers(tmp_path) == []


def test_a_builder_that_is_killed_at_any_step_does_no_harm(run, tmp_path):
    printed = run("""
        import itertools
        disk = DiskCache("cache", 100)
        read("first", "whole")

        def die_at_step(_):
            steps = itertools.count()

            def count(event, arguments):
                if event in ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir"):
                    if next(steps) == step:
                        os.kill(os.getpid(), signal.SIGKILL)

            sys.addaudithook(count)
            read(f"key {step}", "whole")

        for step in itertools.count():
            DiskCache("other").get_or_build("lets go of that folder", writes(""))
            if in_children(1, die_at_step) == [0]:
                break
            assert read(f"key {step}", "whole") == "whole"
            read(f"after {step}", "whole")
            assert os.listdir("cache/guardcache-1/work") == [] and stats(disk).entries == 1
        print(step > 15, stats(disk).invalidations)
    """)
    assert printed == ["True 0"]


def test_the_child_of_a_killed_builder_blocks_nobody_and_spoils_nothing(run, tmp_path):
    printed = run("""
        import contextlib
        orphaned, rebuilding, written = fork.Event(), fork.Event(), fork.Event()

        def doomed(path):
            if os.fork() == 0:
                orphaned.set()
                assert rebuilding.wait(60)
                with contextlib.suppress(FileNotFoundError):
                    (path / "stray").touch()
                written.set()
                os._exit(0)
            orphaned.wait(60)
            os.kill(os.getpid(), signal.SIGKILL)

        def make(path):
            rebuilding.set()
            assert written.wait(60)
            (path / "a").touch()

        builder = os.fork()
        if builder == 0:
            disk.get_or_build("k", doomed)
        os.waitpid(builder, 0)
        print(os.listdir(disk.get_or_build("k", make)))
    """)
    assert printed == ["['a']"]
    assert leftovers(tmp_path) == []


def test_a_child_that_leaves_make_does_not_disturb_the_build(run, tmp_path):
    printed = run("""
        def make(path):
            (path / "a").write_text("parent")
            for leave in (lambda: None, sys.exit, lambda: read("k", "child")):
                if (child := os.fork()) == 0:
                    return leave()
                os.waitpid(child, 0)
            print(len(os.listdir("cache/guardcache-1/work")), stats(disk).entries)

        try:
            print((disk.get_or_build("k", make) / "a").read_text())
        except GuardCacheError as error:
            print(error)
    """)
    assert printed == [
        "make forked, and only the parent may return from it",
        "make asked its DiskCache for the key that it is building",
        "2 0",
        "parent",
    ]


@pytest.mark.parametrize(("room", "text"), [(100, "x" * 200), (30, "x")], ids=["make", "checksum"])
def test_a_full_disk_is_a_clear_error_and_loses_nothing(run, tmp_path, room, text):
    printed = run(f"""
        import errno, resource
        disk = DiskCache("cache", 100)
        read("old", "kept")
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, before[1]))
        try:
            read("new", {text!r})
        except OSError as error:
            print(errno.errorcode[error.errno], *error.__notes__)
        print(read("old", "lost"), os.listdir("cache/guardcache-1/work"))
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        print(read("new", "built"))
    """)
    note = (
        f"{DiskCache(tmp_path / 'cache', 100)} could not build an entry, and has kept the others."
    )
    assert printed == [f"EFBIG {note}", "kept []", "built"]


def test_a_read_only_directory_serves_what_it_has_and_builds_the_rest_elsewhere(run):
    printed = run("""
        import tempfile
        from guardcache._disk import temporary
        tempfile.tempdir = "/tmp"

        def use(_):
            if os.getuid() == 0:  # root may write anywhere
                os.setuid(65534)
            print(read("old", "no"), read("new", "built"), read("new", "no"), read("bad", "mended"))
            print(stats(disk).hits, stats(disk).fallbacks, explain(disk).causes)
            elsewhere = disk.get_or_build("new", print)
            print(DiskCache(f"{top}/absent").get_or_build("new", writes("")) != elsewhere)
            assert in_children(1, lambda _: None) == [0] and elsewhere.exists()
            print(elsewhere)

        os.umask(0o022)
        with tempfile.TemporaryDirectory() as top:
            disk = DiskCache(top)
            read("old", "kept")
            (disk.get_or_build("bad", writes("x")) / "a").unlink()
            for path in [Path(top), *Path(top).rglob("*")]:
                path.chmod(0o555 if path.is_dir() else 0o444)
            disk = DiskCache(top)
            stats(disk), explain(disk), temporary.directory()  # another user may fail to import
            in_children(1, use)
    """)
    *results, elsewhere = printed
    assert results == ["kept built built mended", "2 2 {'read-only directory': 2}", "True"]
    assert not Path(elsewhere).parents[4].exists()


def test_a_build_adds_no_audit_hook_and_a_hit_does_not_import_filelock(run):
    building = """
        import filelock  # its older versions add their hook here
        events = set()
        sys.addaudithook(lambda event, _: events.add(event))
        read("k", "")
        print("os.rename" in events, "sys.addaudithook" in events)
    """
    assert run(building) == ["True False"]
    assert run('read("k", ""); print("filelock" in sys.modules)') == ["False"]
