"""Runs a random program in two worlds that change alike, one of them under `jit`."""

import contextlib
import functools
import signal
import warnings
from collections import Counter

import numpy as np

import guardcache
from tests.conftest import assert_same
from tests.fuzz.grammar import write_program
from tests.fuzz.handler_programs import HANDLERS
from tests.fuzz.library_programs import LIBRARY
from tests.fuzz.loop_programs import LOOPS
from tests.fuzz.programs import NUMPY
from tests.fuzz.torch_programs import TORCH

COUNTED = ("calls", "hits", "misses", "fallbacks", "graphs", "breaks")
PLAIN_CPU_SECONDS = 2  # nested loops that extend their own list can run for years


class TooSlow(BaseException):
    """No `except` of a program catches it."""


class MismatchError(AssertionError):
    pass


@functools.cache
def compiled(source):
    return compile(source, "<world>", "exec")


@contextlib.contextmanager
def cpu_limit(seconds):
    def stop(*_):
        raise TooSlow

    previous = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def compare(language, seed):
    """Raise `MismatchError`, or return what `jit` counted."""
    program = write_program(language, seed)
    plain, ours = worlds = {}, {}
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        code = compile(program.source, "<program>", "exec")
        for world in worlds:
            exec(compiled(language.prelude), world)
            exec(code, world)
        ours["function"] = guardcache.jit(ours["function"], **program.options)
        for call, change in enumerate(program.changes):
            for world in worlds:
                exec(compiled(change), world)
            try:
                with cpu_limit(PLAIN_CPU_SECONDS):
                    exec(compiled(language.call), plain)
            except TooSlow:
                return Counter({"programs cut short as too slow in plain Python": 1})
            exec(compiled(language.call), ours)
            try:
                assert_same(ours["seen"], plain["seen"])
            except (AssertionError, ValueError):
                seen = f"jit:   {ours['seen']}\nplain: {plain['seen']}"
                raise MismatchError(f"seed {seed}, call {call}:{program}\n{seen}") from None
    stats = guardcache.stats(ours["function"])
    counts = Counter({name: getattr(stats, name) for name in COUNTED})
    counts["captured programs"] = int(stats.graphs > 0 and stats.hits > 0)
    counts["programs without a break"] = int(stats.breaks == 0)
    counts["calls that raised"] = plain["raised"]
    return counts


check_numpy = functools.partial(compare, NUMPY)
check_handlers = functools.partial(compare, HANDLERS)
check_library = functools.partial(compare, LIBRARY)
check_loops = functools.partial(compare, LOOPS)
check_torch = functools.partial(compare, TORCH)
