"""The `guardcache` command. Where it should behave as Python does, Python is the reference."""

import os
import py_compile
import signal
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

import pytest

import guardcache
from guardcache import Profile
from guardcache.profiling.cli import main

ENVIRONMENT = {**os.environ, "PYTHONPATH": str(Path(guardcache.__file__).parents[1])}
COMMAND = ("-m", "guardcache", "profile")
# It makes 3 hits and 1 miss.
PRELUDE = """\
import atexit, os, sys, threading
import guardcache

@guardcache.jit
def double(x):
    return x + x

def work(calls=4):
    for _ in range(calls):
        double(1)
"""
INTROSPECTION = """
import pickle, __main__
class Point: pass
print(sys.argv, sys.path, __name__, __file__, __package__, __doc__, __spec__ and __spec__.name)
print(type(__loader__), __builtins__, vars(__main__) is globals(), pickle.dumps(Point()))
print(sorted(globals()))
work()
"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, body, prelude=PRELUDE):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(prelude + textwrap.dedent(body), encoding="utf-8")


def python(*words, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.run(
        [sys.executable, *words], env=ENVIRONMENT, text=True, timeout=120, check=False, **options
    )


def assert_runs_as_python(*words, flags=(), command=COMMAND, calls=4):
    theirs = python(*flags, *words)
    ours = python(*flags, *command, "--json", "saved.json", *words)
    output, _, report = ours.stdout.partition("guardcache: ")
    errors = [line for line in theirs.stderr.splitlines() if "<frozen runpy>" not in line]
    assert (ours.stderr.splitlines(), output) == (errors, theirs.stdout)
    assert ours.returncode == theirs.returncode
    assert (f"of {calls} calls hit" if calls else "no decorated function") in report
    assert "guardcache: " not in report
    assert Profile.from_json("saved.json").calls == calls


@pytest.mark.parametrize(
    "words",
    [
        "app/tool.py --json x -m -h -- --watch",
        "link.py -- x",
        "compiled.pyc",
        "app x",
        "app.zip x",
        "-m app.tool --html y -- z",
        "-m app",
    ],
)
def test_the_program_sees_what_it_would_under_python(words):
    write("app/tool.py", INTROSPECTION)
    write("app/__main__.py", INTROSPECTION)
    write("app/__init__.py", "import sys; print(sys.argv)", prelude="")
    os.symlink("app/tool.py", "link.py")
    py_compile.compile("app/tool.py", "compiled.pyc")
    with zipfile.ZipFile("app.zip", "w") as archive:
        archive.write("app/tool.py", "__main__.py")
    assert_runs_as_python(*words.split())


def test_a_safe_path_stays_safe():
    write("tool.py", INTROSPECTION)
    assert_runs_as_python("tool.py", flags=["-P"])


def test_a_launcher_in_another_folder_leaves_no_trace_in_the_path():
    write("bin/launch", "from guardcache.profiling.cli import main; exit(main())", prelude="")
    write("tool.py", INTROSPECTION)
    assert_runs_as_python("-m", "tool", command=["bin/launch", "profile"])


ENDINGS = {
    "status": "sys.exit(3)",
    "none": "sys.exit()",
    "message": "atexit.register(print, 'later', file=sys.stderr); sys.exit('no data')",
    "exception": "try: 1 / 0\nexcept Exception: raise KeyError(1)",
    "interrupt": "raise KeyboardInterrupt",
    "hook": "sys.excepthook = lambda t, e, tb: print(t, tb.tb_lineno); 1 / 0",
    "hook that exits": "sys.excepthook = lambda *_: sys.exit(7); 1 / 0",
    "chdir": "os.mkdir('gone'); os.chdir('gone'); os.rmdir('../gone')",
    "replaced stdout": "print('early'); sys.stdout = open(os.devnull, 'w')",
    "closed stdout": "print('early'); sys.stdout.close()",
    "fork": "if child := os.fork(): print(os.waitpid(child, 0)[1])\nelse: sys.exit(5)",
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_it_ends_as_under_python_and_reports_once(ending):
    write("tool.py", f"work()\n{ENDINGS[ending]}\n")
    assert_runs_as_python("tool.py", flags=["-W", "ignore"])


def test_a_syntax_error_reads_as_under_python():
    write("tool.py", "def broken(:\n")
    assert_runs_as_python("tool.py", calls=0)


def test_a_missing_import_of_a_package_is_an_error_of_the_program():
    write("app/__init__.py", "work(); import absent")
    write("app/tool.py", "")
    assert_runs_as_python("-m", "app.tool")


def test_a_broken_excepthook_loses_neither_error():
    write("tool.py", "work(); sys.excepthook = lambda *_: [][0]; 1 / 0")
    done = python(*COMMAND, "tool.py")
    assert done.returncode == 1
    assert "IndexError" in done.stderr.partition("Original exception was")[0]
    assert "ZeroDivisionError" in done.stderr.partition("Original exception was")[2]
    assert "of 4 calls hit" in done.stdout


def test_late_threads_and_exit_handlers_are_counted():
    body = """
        def late():
            threading.main_thread().join()
            work(10)
        threading.Thread(target=late).start()
        atexit.register(lambda: print(work(100)))
    """
    write("tool.py", body)
    assert_runs_as_python("tool.py", calls=110)


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_child_processes_are_counted(method):
    body = f"""
        import multiprocessing
        class Answer: pass
        def child(pipe):
            pipe.send(Answer())
            work(10)
        if __name__ == "__main__":
            work()
            ours, theirs = multiprocessing.Pipe()
            multiprocessing.get_context({method!r}).Process(target=child, args=[theirs]).start()
            print(type(ours.recv()) is Answer)
    """
    write("tool.py", body)
    assert_runs_as_python("tool.py", flags=["-W", "ignore"], calls=14)
    assert [cache.name for cache in Profile.from_json("saved.json").caches] == ["double"]


@pytest.mark.parametrize(
    ("start", "status"), [("wait()", -signal.SIGINT), ("threading.Thread(target=late).start()", 0)]
)
def test_ctrl_c_still_gives_the_report(start, status):
    body = f"""
        import signal, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def wait():
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(600)
        def late():
            threading.main_thread().join()
            time.sleep(0.2)
            wait()
        work()
        {start}
    """
    write("tool.py", body)
    done = python(*COMMAND, "--html", "report.html", "tool.py")
    assert (done.returncode, done.stderr.count("KeyboardInterrupt")) == (status, 1)
    assert "of 4 calls hit" in done.stdout
    assert "double" in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("rate", "ending", "status"), [("75%", "", 0), ("0.8", "exit(0)", 1), ("0.8", "exit(9)", 9)]
)
def test_fail_under_yields_to_the_programs_own_failure(rate, ending, status):
    write("tool.py", f"work(); {ending}")
    done = python(*COMMAND, "--fail-under", rate, "tool.py")
    line = "guardcache: the hit rate is 75% (3 of 4 calls), under the required 80%\n"
    assert (done.returncode, done.stderr) == (status, line if status else "")


def test_an_output_that_becomes_unwritable_loses_nothing_else():
    os.mkdir("out")
    write("tool.py", "work(); os.rmdir('out')")
    done = python(*COMMAND, "--json", "out/a.json", "--html", "a.html", "tool.py")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "out/a.json: No such file" in done.stderr
    assert "of 4 calls hit" in done.stdout
    assert Path("a.html").exists()


def test_a_lost_worker_is_one_line_even_if_warnings_are_errors():
    body = """
        import multiprocessing, signal
        if __name__ == "__main__":
            work()
            context = multiprocessing.get_context("spawn")
            context.Process(target=signal.raise_signal, args=[signal.SIGKILL]).start()
    """
    write("tool.py", body)
    done = python("-W", "error", *COMMAND, "tool.py")
    assert (done.returncode, done.stderr.count("\n")) == (0, 1)
    assert done.stderr.startswith("guardcache: the profile lacks")
    assert "of 4 calls hit" in done.stdout


def test_a_reader_that_has_left_is_no_error():
    write("tool.py", "work()")
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        done = python(*COMMAND, "tool.py", stdout=pipe)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("absent.py", "cannot run absent.py: No such file or directory"),
        ("empty", "cannot run empty: it has no __main__.py"),
        ("-m absent.tool", "cannot run absent.tool: there is no such module"),
        ("-m empty", "cannot run empty: it is a package with no __main__.py"),
        ("-m sys", "cannot run sys: it is not written in Python"),
    ],
)
def test_a_missing_program_is_one_line(words, message):
    os.mkdir("empty")
    Path("kept.json").write_text("earlier")
    done = python(*COMMAND, "--json", "kept.json", *words.split())
    assert (done.returncode, done.stdout, done.stderr) == (2, "", f"guardcache: {message}\n")
    assert Path("kept.json").read_text() == "earlier"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "required"),
        ("profile", "needs a script"),
        ("profile -m", "needs a script"),
        ("profile --jsn x tool.py", "--jsn"),
        ("profile --fail-under 90 tool.py", "write 0.9 or 90%"),
        ("profile --json absent/a.json tool.py", "absent/a.json: No such file"),
        ("profile --html . tool.py", "Is a directory"),
        ("profile --json= tool.py", "the file name is empty"),
        ("profile --json tool.py tool.py", "it is the program"),
        ("profile --json a --html ./a tool.py", "the same file"),
        ("profile --watch app/tool.py tool.py", "named as in an import"),
        ("report", "required"),
        ("report absent\x1b.json", r"absent\x1b.json"),
        ("report tool.py", "tool.py"),
        ("report --html tool.py tool.py", "would overwrite"),
    ],
    ids=ascii,
)
def test_a_mistake_is_one_line_before_anything_runs(words, message, capfd):
    write("tool.py", "print('ran')")
    with pytest.raises(SystemExit, match=r"^2$"):
        main(words.split())
    output, errors = capfd.readouterr()
    assert (output, errors.count("\n")) == ("", 1)
    assert message in errors
    assert os.listdir() == ["tool.py"]


def test_report_merges_saved_profiles(capfd):
    double = guardcache.jit(lambda x: x + x)
    for name in ("a.json", "b.json"):
        with guardcache.profile() as recorded:
            assert [double(1), double(1)] == [2, 2]
        recorded.to_json(name)
    assert main(["report", "a.json", "b.json", "--json", "c.json", "--html", "c.html"]) == 0
    merged = Profile.from_json("c.json")
    assert [(cache.hits, cache.misses) for cache in merged.caches] == [(3, 1)]
    assert capfd.readouterr() == (f"{merged}\n", "")
    assert Path("c.html").exists()
    assert main(["report", "c.json", "--fail-under", "76%"]) == 1


@pytest.mark.parametrize(("name", "words"), [("__main__", "tool.py"), ("tool", "-m tool")])
def test_watch_reports_on_undecorated_functions_only(name, words):
    body = """
        import numpy as np

        @guardcache.jit
        def broken(x):
            x = x + 1
            os.getpid()
            return x + 1

        @guardcache.jit
        def plain(x):
            with open(os.devnull):
                return x

        def ragged(batch):
            return batch.sum()

        for size in range(2, 32):
            work(1), broken(np.ones(2)), plain(1), ragged(np.ones(size))
    """
    write("tool.py", body)
    watches = ("--watch", name, "--watch", "absent")
    done = python(*COMMAND, *watches, "--json", "a.json", *words.split())
    assert done.stderr == "guardcache: --watch absent: no module of that name ran\n"
    watched = [c for c in Profile.from_json("a.json").caches if c.kind == "watched"]
    assert {c.name: c.hits for c in watched} == {"work": 29, "ragged": 0}
    assert "ragged 30 0.0% 30 stable but for batch.shape[0]" in " ".join(done.stdout.split())
