"""A program for `test_imports.py`. Each trial is a child in which no lazy import has run yet."""

import _thread
import contextlib
import os
import pickle
import signal
import sys
import tempfile
import threading
import traceback

import numpy as np

import guardcache
from tests.threads.support import EFFORT, PATIENCE, Background

X = np.arange(3.0)


def doubled(x):
    return np.sum(x * 2)


def use_jit():
    f = guardcache.jit(doubled)
    assert (f(X), f(X), guardcache.stats(f).hits) == (6, 6, 1)
    return f


def use_specialize():
    f = guardcache.specialize(lambda request: request.function)(doubled)
    assert (f(X), f(X), guardcache.stats(f).hits) == (6, 6, 1)


def use_profile():
    cache = guardcache.CodeCache(name="watched")
    with guardcache.profile() as profile:
        cache.lookup(guardcache.Frame())
    assert profile.calls >= 1


def use_custom_op():
    name = f"first_use::op{os.urandom(4).hex()}"
    assert guardcache.custom_op(f"{name}(Tensor x) -> Tensor")(doubled)(X) == 6


def use_load():
    with tempfile.TemporaryDirectory() as folder:
        try:
            guardcache.load(__file__)
        except guardcache.LoadError:
            guardcache.save({"f": use_jit()}, f"{folder}/f.zip")
        assert guardcache.load(f"{folder}/f.zip").function("f")(X) == 6


def use_pickle():
    assert pickle.loads(pickle.dumps(guardcache.jit(doubled)))(X) == 6


USES = [use_jit, use_load, use_custom_op, use_specialize, use_profile, use_pickle]


def in_a_child(trial, *args):
    """Its exit status, which is what `trial` returns."""
    if (pid := os.fork()) == 0:
        signal.alarm(PATIENCE // 2)
        try:
            os._exit(trial(*args) or 0)
        except BaseException:
            traceback.print_exc()
            os.kill(os.getpid(), signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status >= 0, (trial.__name__, args, status)
    return status


def use_all():
    for use in USES:
        use()


def before_import(number, action):
    """Run `action` when so many of the package's modules have been asked for."""
    asked = []

    class Finder:
        def find_spec(name, path, target=None):
            if name.startswith("guardcache."):
                asked.append(name)
                if len(asked) == number:
                    action()

    sys.meta_path.insert(0, Finder)
    return asked


def count_imports():
    asked = before_import(0, None)
    use_all()
    return len(asked)


def racing(number):
    """The others arrive while the first is that far into its imports."""
    sys.setswitchinterval(1e-4)
    others = []

    def let_the_others_in():
        others.extend(Background(use) for use in reversed(USES))
        threading.Event().wait(0.02)

    first, asked = USES[number % 3], before_import(number // 3 + 1, let_the_others_in)
    first()
    for other in others:
        other.result()
    assert asked


def interrupted(number):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    before_import(number, _thread.interrupt_main)
    try:
        use_all()
    except KeyboardInterrupt:
        use_all()
    else:
        raise AssertionError("the interrupt was swallowed")


def forked(number):
    paused = threading.Event()

    def pause():
        paused.set()
        threading.Event().wait()

    def hold_a_module():  # and not the global import lock, which a finder does
        sys.setprofile(lambda frame, *_: frame.f_code.co_name == "exec_module" and pause())

    before_import(number, hold_a_module)
    Background(use_all)
    assert paused.wait(PATIENCE)
    in_a_child(use_all)


def ordered(use):
    """A module that is asked for before a package that imports it inverts their two locks."""
    asked = []
    # An extension is announced once more, with its file.
    sys.addaudithook(lambda event, args: event == "import" and (args[1] or asked.append(args[0])))
    use()
    twice = {name for name in asked if "guardcache" in name and asked.count(name) > 1}
    assert not twice, twice


def use_save():
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(guardcache.SaveError):
        guardcache.save({"f": guardcache.jit(doubled)}, f"{folder}/f.zip")


def use_object():
    assert guardcache.jit(type("Model", (), {"__call__": lambda self: 1})())() == 1


if __name__ == "__main__" and sys.argv[1] == "ordered":
    for use in [*USES, use_save, use_object]:
        in_a_child(ordered, use)
elif __name__ == "__main__":
    total = in_a_child(count_imports)
    for number in range(2, total, max(total // (2 * EFFORT), 1)):
        in_a_child(globals()[sys.argv[1]], number)
