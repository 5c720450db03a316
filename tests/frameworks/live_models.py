"""Random changes to a live model must get the same verdict with plans as with the full checks."""

import contextlib
import os
import random
import sys
import threading

import guardcache
from guardcache.core import cache_of
from guardcache.core.lookup.stamps import set_skipping
from guardcache.core.lookup.trie import first_plan


@contextlib.contextmanager
def swapped(owner, name, value):
    old = getattr(owner, name)
    setattr(owner, name, value)
    yield
    setattr(owner, name, old)


@contextlib.contextmanager
def undone_by(undo):
    yield
    undo()


@contextlib.contextmanager
def without_plans():
    set_skipping(False)
    try:
        yield
    finally:
        set_skipping(os.environ.get("GUARDCACHE_SKIP_UNCHANGED") != "0")


def in_thread(action):
    errors = []

    def run():
        try:
            action()
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=run)
    thread.start()
    thread.join()
    assert errors == []


class Pair:
    """One entry twice: with plans, and with every check run in order."""

    def __init__(self, model, x):
        def backend(graph, inputs):
            return lambda *inputs: ([id(each) for each in inputs],)

        self.arguments = model, x
        self.planned, self.full = (
            guardcache.jit(lambda model, x: model(x), backend=backend, fullgraph=True)
            for _ in range(2)
        )
        with without_plans():
            assert self.planned(model, x) == self.full(model, x)
        assert self.verdict(3)
        if plan := first_plan(cache_of(self.planned)):
            assert len(plan[0]) <= 5, "words must stand for all but arguments, views and modes"

    def outcome(self, function):
        """The addresses of the graph's inputs on a hit, and None on a miss."""
        try:
            with guardcache.frozen(function):
                return function(*self.arguments)
        except guardcache.CacheMissError:
            return None

    def verdict(self, repeats=1):
        with without_plans():
            expected = self.outcome(self.full)
        assert [self.outcome(self.planned) for _ in range(repeats)] == [expected] * repeats
        return expected is not None


def check_changes(model, x, changes, seed):
    """`changes` take a `Random`, and give a context in which the model is changed."""
    pair, choices, verdicts = Pair(model, x), random.Random(seed), []
    for change in choices.sample(changes * 3, len(changes) * 3):
        assert pair.verdict(choices.choice([1, 3, 40, 40]))
        run = choices.choice([in_thread, lambda action: action()])
        stack = contextlib.ExitStack()
        run(lambda: stack.enter_context(change(choices)))  # noqa: B023
        verdicts.append(pair.verdict(choices.choice([1, 3, 40])))
        run(stack.close)
    assert set(verdicts) == {True, False}


def check_races(model, x, changes):
    """Lookups while another thread keeps changing the model."""
    pair, choices, interval = Pair(model, x), random.Random(0), sys.getswitchinterval()

    def keep_changing():
        for change in changes * 10:
            with change(choices):
                pass

    sys.setswitchinterval(1e-5)
    try:
        thread = threading.Thread(target=keep_changing)
        thread.start()
        while thread.is_alive():
            pair.outcome(pair.planned)
    finally:
        sys.setswitchinterval(interval)
    assert pair.verdict(3)
