"""Ctrl-C at each step of a miss in turn: it reaches the caller, and leaves nothing behind."""

import functools
import gc
import logging
import signal
import warnings

import numpy as np
import pytest

import guardcache
from guardcache import jit, stats
from guardcache._ops import inference
from tests.threads.subjects import SUBJECTS
from tests.threads.support import Background, at_step, steps_to_try

HOLDERS_OF_STATE = ["single_flight.py", "quiet.py", "per_code.py", "signals.py"]


@pytest.fixture(autouse=True)
def ctrl_c_raises():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def interrupt(step, call, *args):
    """Whether the call got as far as that step. Its traceback is kept, as a prompt would."""
    sent = []

    def send():
        sent.append(gc.isenabled())
        signal.raise_signal(signal.SIGINT)

    gc.collect(0)  # Python drops an exception in a finalizer
    try:
        with at_step(step, send):
            call(*args)
    except KeyboardInterrupt as error:
        assert sent == [True]
        return error
    assert not sent, "the interrupt was swallowed"
    return None


def settings():
    return gc.isenabled(), list(warnings.filters), np.geterr(), signal.getsignal(signal.SIGINT)


@pytest.mark.parametrize("profiled", [False, True], ids=["alone", "profiled"])
@pytest.mark.parametrize("name", SUBJECTS)
def test_a_miss(name, profiled):
    def prepare():
        subject = SUBJECTS[name](1)
        subject.call(1)  # so that the next call evicts
        inference._cache.clear()  # and runs NumPy on stand-ins
        return subject

    def try_each_step():
        prepare().call(4)
        model, before, errors = prepare(), settings(), []
        for step in steps_to_try(lambda: model.call(4), 10, [] if profiled else HOLDERS_OF_STATE):
            cached, call = prepare()
            errors.append(interrupt(step, call, 4))
            assert settings() == before
            earlier = stats(cached)
            assert earlier.calls in (1, 2)
            Background(lambda call=call: [call(4), call(4), logging.getLogger("a")]).result()
            counts = stats(cached)
            assert (counts.calls, counts.fallbacks) == (earlier.calls + 2, 0)
            assert counts.hits > earlier.hits
            assert counts.entries == 1
        assert any(errors)

    if profiled:
        with guardcache.profile() as profile:
            try_each_step()
        assert f"of {profile.calls:,} calls hit" in str(profile)
        assert 0 < profile.hit_rate < 1
    else:
        try_each_step()


def torch_subject():
    torch = pytest.importorskip("torch")

    def modes():
        return (
            torch.is_grad_enabled(),
            torch.is_inference_mode_enabled(),
            torch.is_warn_always_enabled(),
            torch.is_autocast_cache_enabled(),
            torch._C._len_torch_dispatch_stack(),
            type(torch.ones(1)),
        )

    return torch, modes


def paddle_subject():
    paddle = pytest.importorskip("paddle")
    generator = paddle.base.core.default_cpu_generator()
    return paddle, lambda: (paddle.in_dynamic_mode(), generator.get_state_index())


@pytest.mark.parametrize("load", [torch_subject, paddle_subject], ids=["torch", "paddle"])
def test_the_modes_of_a_framework_are_put_back(load):
    framework, modes = load()

    def function(x):
        return framework.tanh(x) + 1

    def fresh(sizes=iter(range(41, 10**6))):  # noqa: B008
        return jit(function, fullgraph=True), framework.ones([next(sizes)])

    f, x = fresh()
    f(x)
    before, errors = (settings(), modes()), []
    for step in steps_to_try(functools.partial(*fresh()), 20, ["signals.py"]):
        f, x = fresh()
        errors.append(interrupt(step, f, x))
        assert (settings(), modes()) == before
        assert [bool((f(x) == function(x)).all()) for _ in range(2)] == [True, True]
        assert stats(f).hits >= 1
    assert any(errors)
