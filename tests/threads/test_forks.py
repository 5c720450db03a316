"""A child that is forked at each step of a miss in turn has a working cache."""

import os
import signal
import sysconfig
import threading
import traceback

import pytest

import guardcache
from guardcache import specialize, stats
from guardcache.hook import set_eval_frame
from tests.threads.subjects import SUBJECTS
from tests.threads.support import PATIENCE, Background, at_step, race, stepping, steps_to_try

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork"),
    pytest.mark.filterwarnings("ignore:.*fork"),
]


def fork():
    pid = os.fork()
    if pid == 0:  # a child that hangs must not outlive the test
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(PATIENCE // 2)
    return pid


def finish(pid, check):
    """Run `check` in the child, and require in the parent that it passed."""
    if pid == 0:
        try:
            check()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 0


def assert_works(cached, call):
    call(2)
    hits = stats(cached).hits
    with guardcache.profile() as profile:
        Background(call, 2).result()
    assert (stats(cached).hits, profile.calls) == (hits + 1, 1)


def test_from_inside_a_build():
    def build(request):
        pids.append(fork())
        return str

    def check():
        assert Background(f, 1).result() == answer == "1"
        assert (stats(f).hits, stats(f).misses) == (1, 1)

    f, pids = specialize(build)(lambda x: None), []
    answer = f(1)
    finish(pids[0], check)
    check()


@pytest.mark.parametrize("name", ["cache", "specialize", "breaks"])
def test_while_another_thread_is_in_a_miss(name):
    def miss_and_pause(step, call, paused, forked):
        with at_step(step, lambda: paused.set() or forked.wait(PATIENCE)):
            call(2)
        paused.set()

    with guardcache.profile():
        SUBJECTS[name](4).call(2)
        call = SUBJECTS[name](4).call
        for step in steps_to_try(lambda: call(2), 6):
            subject, paused, forked = SUBJECTS[name](4), threading.Event(), threading.Event()
            other = Background(miss_and_pause, step, subject.call, paused, forked)
            assert paused.wait(PATIENCE)
            pid = fork()
            forked.set()
            finish(pid, lambda subject=subject: assert_works(*subject))
            other.result()


@pytest.mark.skipif(
    bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
    reason="without the GIL, CPython can leave the lock of any contended object held in the child",
)
def test_amid_racing_threads():
    cached, call = SUBJECTS["specialize"](2)

    def work(choices):
        set_eval_frame(lambda frame: None)
        call(choices.randrange(4))
        set_eval_frame(None)

    def check():
        set_eval_frame(None)
        assert_works(cached, call)

    race(work, 10, [lambda: finish(fork(), check)])


def test_a_fork_waits_until_torch_has_its_settings_back():
    torch = pytest.importorskip("torch")
    f, children = guardcache.jit(lambda x: torch.tanh(x), dynamic=False), []
    f(torch.ones(2))

    def check():
        assert not torch.is_warn_always_enabled()
        assert f(torch.zeros(7, 1, 5)).sum() == 0

    def fork_beside(frame, event):
        if torch.is_warn_always_enabled() and not children:
            children.append(Background(lambda: finish(fork(), check)))
            children[0].join(0.05)

    with stepping(fork_beside):
        f(torch.ones(7, 3))
    children[0].result()
