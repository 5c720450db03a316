"""`profile(workers=True)`. Each test is a program of its own, with its own temporary directory."""

import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

import guardcache
from guardcache.profiling.model import MAX_PERIODS, Timeline
from guardcache.profiling.workers.worker import _shifted

METHODS = ["fork", "spawn", "forkserver"]

PRELUDE = """
import concurrent.futures, multiprocessing, os, signal, subprocess, sys, time, warnings
import numpy as np
import guardcache
from guardcache import profile

warnings.simplefilter("error", RuntimeWarning)

@guardcache.jit
def double(x):
    return x * 2

def work(calls):
    for _ in range(calls):
        assert double(np.ones(3)).tolist() == [2, 2, 2]
    return os.getpid()

def counts(p):
    (row,) = p.caches
    assert row.name == "double" and sum(map(sum, row.timeline.counts)) == row.calls, row
    return row.hits, row.misses

def leave(calls, status):
    work(calls)
    os._exit(status)

def work_and_wait(line):
    work(3)
    line.send(signal.getsignal(signal.SIGTERM))
    time.sleep(60)

def waiting_child(context):
    ours, theirs = context.Pipe()
    child = context.Process(target=work_and_wait, args=(theirs,), daemon=True)
    child.start()
    assert ours.recv() == signal.SIG_DFL
    return child

def nest(method):
    work(2)
    with multiprocessing.get_context(method).Pool(1) as pool:
        pool.apply(work, (3,))

def is_recording():
    from guardcache.profiling.workers import process
    return bool(process._folders)

def profiled(calls):
    with profile() as p:
        work(calls)
    return p

if __name__ == "__main__":
"""


@pytest.fixture
def run(tmp_path):
    def run(source, status=0):
        body = textwrap.indent(textwrap.dedent(source), "    ")
        (tmp_path / "program.py").write_text(PRELUDE + body)
        paths = [str(Path(guardcache.__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
        with tempfile.TemporaryDirectory() as temporary:  # pytest's is too long for a socket
            done = subprocess.run(
                [sys.executable, "program.py"],
                cwd=tmp_path,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(paths), "TMPDIR": temporary},
                capture_output=True,
                text=True,
                timeout=120,
            )
            assert done.returncode == status, done.stderr
            assert "Exception ignored" not in done.stderr
            assert list(Path(temporary).glob("guardcache*")) == []

    return run


@pytest.mark.parametrize("method", METHODS)
def test_pools_count_exactly(run, method):
    run(f"""
        context = multiprocessing.get_context({method!r})
        with context.Pool(1) as pool:  # a fork server now runs, and knows of no profile
            pool.apply(work, (1,))
        with profile(workers=True) as p:
            with context.Pool(2) as pool:
                pids = set(pool.map(work, [5] * 4))
                assert p.calls == 20
            with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
                pool.submit(work, 7).result()
        assert counts(p) == (26 - len(pids), len(pids) + 1)
        assert p._snapshot().processes == len(pids) + 2
    """)


@pytest.mark.parametrize("method", METHODS)
def test_children_end_as_they_would_have_at_any_depth(run, method):
    run(f"""
        context = multiprocessing.get_context({method!r})
        plain = os.kill, os._exit, dict(os.environ)
        with profile(workers=True) as p:
            work(4)
            children = [
                context.Process(target=leave, args=(5, 7)),
                context.Process(target=nest, args=({method!r},)),
            ]
            for child in children:
                child.start()
            children.append(waiting_child(context))
            children[-1].terminate()
            for child in children:
                child.join()
        assert [child.exitcode for child in children] == [7, 0, -signal.SIGTERM]
        misses = 1 if {method!r} == "fork" else 5  # a fork has the parent's entry
        assert counts(p) == (17 - misses, misses)
        assert (os.kill, os._exit, dict(os.environ)) == plain
    """)


def test_subprocesses_bare_forks_and_nested_profiles(run):
    run("""
        with profile(workers=True) as outer:
            subprocess.run([sys.executable, "-c", "import program; program.work(3)"], check=True)
            subprocess.run(["true"], preexec_fn=os.getpid, check=True)
            with profile(workers=True) as inner, profile() as alone:
                if (pid := os.fork()) == 0:
                    work(4)
                    sys.exit()  # through the ends of the blocks
                os.waitpid(pid, 0)
                if (pid := os.fork()) == 0:
                    work(2)
                    os.execvp("true", ["true"])
                os.waitpid(pid, 0)
        assert (counts(outer), counts(inner), alone.calls) == ((6, 3), (4, 2), 0)
    """)


def test_killed_and_stopped_workers_are_named_in_a_warning(run):
    run("""
        from guardcache.profiling.workers import folder
        folder.SECONDS_TO_ANSWER = 0.2
        context = multiprocessing.get_context("fork")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", RuntimeWarning)
            with profile(workers=True) as p:
                work(2)
                killed, stopped = waiting_child(context), waiting_child(context)
                killed.kill()
                killed.join()
                os.kill(stopped.pid, signal.SIGSTOP)
                os.waitpid(stopped.pid, os.WUNTRACED)
        stopped.kill()
        (warning,) = [each for each in caught if each.category is RuntimeWarning]
        assert all(str(each) in str(warning.message) for each in (killed.pid, stopped.pid))
        assert (counts(p), warning.filename) == ((1, 1), __file__)
    """)


def test_workers_clean_up_after_a_killed_parent(run):
    run(
        """
        with profile(workers=True):
            folder = os.environ["GUARDCACHE_PROFILE_FOLDERS"]
            if os.fork() == 0:
                while is_recording():
                    time.sleep(0.05)
                os._exit(0)
            os.kill(os.getpid(), signal.SIGKILL)
        """,
        status=-9,
    )


def test_the_folder_is_private_and_only_such_a_folder_is_joined(run):
    run("""
        ask = [sys.executable, "-c", "import program, sys; sys.exit(program.is_recording())"]
        with profile(workers=True):
            folder = os.environ["GUARDCACHE_PROFILE_FOLDERS"]
            assert os.stat(folder).st_mode & 0o777 == 0o700
            assert subprocess.call(ask) == 1
            os.chmod(folder, 0o755)
            assert subprocess.call(ask) == 0
    """)


def test_joblib_workers_outlive_the_block_and_can_profile_themselves(run):
    pytest.importorskip("joblib")
    run("""
        from joblib import Parallel, delayed
        with profile(workers=True) as p:
            pids = {work(5), *Parallel(2)(delayed(work)(5) for _ in range(7))}
        assert not any(Parallel(2)(delayed(is_recording)() for _ in range(4)))
        assert counts(p) == (40 - len(pids), len(pids))

        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", RuntimeWarning)
            with profile(workers=True):
                parts = Parallel(2)(delayed(profiled)(5) for _ in range(4))
        assert "started before" in str(caught[0].message)
        assert sum(counts(guardcache.Profile.merge(*parts))) == 20
    """)


def test_a_dask_cluster_that_is_open_or_closed_when_the_block_ends(run):
    pytest.importorskip("distributed")
    run("""
        import distributed
        with profile(workers=True) as closed:
            with profile(workers=True) as still_open:
                cluster = distributed.LocalCluster(
                    n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None,
                    scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
                )
                client = distributed.Client(cluster)
                pids = set(client.gather(client.map(work, [5] * 8, pure=False)))
            parts = client.gather(client.map(profiled, [3] * 4, pure=False))
            client.close()
            cluster.close()
        assert counts(still_open) == (40 - len(pids), len(pids))
        assert sum(counts(closed)) == 52
        assert sum(counts(guardcache.Profile.merge(*parts))) == 12
    """)


def test_workers_is_a_flag():
    with pytest.raises(TypeError, match="workers must be True or False"):
        guardcache.profile(workers=4).__enter__()


@pytest.mark.parametrize("seconds", [0, 3, 127, 1000])
def test_a_workers_timeline_starts_when_the_worker_did(seconds):
    shifted = _shifted(Timeline(1.0, ((1, 2, 0), (4, 0, 8))), seconds)
    first = next(index for index, counts in enumerate(shifted.counts) if any(counts))
    assert first == seconds // shifted.period_seconds
    assert [*map(sum, zip(*shifted.counts, strict=True))] == [5, 2, 8]
    assert len(shifted.counts) <= MAX_PERIODS


def test_a_program_that_closes_every_descriptor_keeps_the_files_that_it_then_opens(run):
    run("""
        def reopen():
            os.closerange(3, 256)
            return [open(f"file{n}", "w") for n in range(8)]

        def check(files):
            for file in files:
                with file:
                    file.write("kept")
            assert [open(file.name).read() for file in files] == ["kept"] * 8

        with profile(workers=True) as p:
            if os.fork() == 0:
                work(3)
                files = reopen()
                time.sleep(1.5)  # the worker's own thread looks at its socket meanwhile
                work(2)
                check(files)
                os._exit(0)
            assert os.wait()[1] == 0
            files = reopen()
            work(4)
        check(files)
        assert counts(p) == (7, 2)
    """)


def test_workers_that_are_lost_with_the_descriptors_are_reported(run):
    run("""
        warnings.simplefilter("always")
        with warnings.catch_warnings(record=True) as caught, profile(workers=True):
            os.closerange(3, 256)
            subprocess.run([sys.executable, "-c", "import guardcache"], check=True)
        assert "the program closed or removed its files" in str(caught[0].message)
    """)
