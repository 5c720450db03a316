"""Running threads against each other, and stopping a call at each of its steps."""

import contextlib
import inspect
import os
import random
import sys
import threading
from pathlib import Path

ROOT = Path(__file__).parents[2]
THREADS = 8
PATIENCE = 60  # seconds, after which a wait counts as a deadlock
# More than 1 lengthens the races, and narrows the gaps between the steps that are tried.
EFFORT = int(os.environ.get("GUARDCACHE_TEST_EFFORT", "1"))


class Background(threading.Thread):
    """Starts at once. `result` gives what the function returned, or raises what it raised."""

    def __init__(self, function, *args):
        super().__init__(daemon=True)
        self._call, self._value, self._error = lambda: function(*args), None, None
        self.start()

    def run(self):
        try:
            self._value = self._call()
        except BaseException as error:
            self._error = error

    def result(self):
        self.join(PATIENCE)
        assert not self.is_alive(), "deadlock"
        if self._error is not None:
            raise self._error
        return self._value


def race(work, rounds, meanwhile=()):
    """Each thread calls `work(random)` `rounds` times, while others repeat each of `meanwhile`.

    Returns the number of calls.
    """
    start, done = threading.Barrier(THREADS + len(meanwhile)), threading.Event()

    def worker(seed):
        choices = random.Random(seed)
        start.wait(PATIENCE)
        for _ in range(rounds * EFFORT):
            work(choices)

    def bystander(action):
        start.wait(PATIENCE)
        while True:
            action()
            if done.wait(0.005):
                break

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        bystanders = [Background(bystander, action) for action in meanwhile]
        for thread in [Background(worker, seed) for seed in range(THREADS)]:
            thread.result()
    finally:
        done.set()
        sys.setswitchinterval(interval)
    for thread in bystanders:
        thread.result()
    return calls_in(rounds)


def calls_in(rounds):
    return THREADS * rounds * EFFORT


@contextlib.contextmanager
def stepping(on_step):
    """Call `on_step(frame, event)` where CPython could switch threads or handle a signal.

    That is where a Python function starts, and where one written in C returns.
    """

    def profiler(frame, event, argument):
        if event == "call" and frame.f_code.co_flags & inspect.CO_GENERATOR:
            return  # it may only be closing
        if event in ("call", "c_return") and is_below(frame, user):
            on_step(frame, event)

    user, previous = sys._getframe(2), sys.getprofile()
    sys.setprofile(profiler)
    try:
        yield
    finally:
        sys.setprofile(previous)


def is_below(frame, user):
    """Whether guardcache led from `user` to `frame`, and not through a weak dict's callback."""
    while frame not in (None, user) and not frame.f_code.co_qualname.endswith("<locals>.remove"):
        if "guardcache" + os.sep in frame.f_code.co_filename.removeprefix(str(ROOT)):
            return True
        frame = frame.f_back
    return False


def at_step(number, action):
    """A context in which `action()` runs at that step."""
    steps = iter(range(sys.maxsize))
    return stepping(lambda frame, event: next(steps) == number and action())


def steps_to_try(call, budget, files=()):
    """About `budget` steps of `call`, each at another place, and every place in `files`."""
    places = []
    with stepping(lambda frame, event: places.append((frame.f_code, frame.f_lasti))):
        call()
    first = {place: number for number, place in reversed(list(enumerate(places)))}
    assert len(first) > 5
    wanted = {n for (code, _), n in first.items() if Path(code.co_filename).name in files}
    stride = max(len(first) // (budget * EFFORT), 1)
    return sorted(wanted.union(sorted(first.values())[::stride]))
