"""An entry serves only the state of torch that it was made in."""

import contextlib
import functools
import sys
import threading
import types

import pytest

import guardcache
from guardcache import jit, stats

torch = pytest.importorskip("torch")
from guardcache.frameworks._torch import thread_state  # noqa: E402

forward_ad = torch.autograd.forward_ad
WEIGHT = torch.nn.Parameter(torch.ones(3, 3))
X = torch.arange(3.0)
META = torch.device("meta")
pending = []


@torch.library.custom_op("guardcache_tests::run_pending", mutates_args=())
def run_pending(x: torch.Tensor) -> torch.Tensor:
    pending.append(pending.pop()())
    return x.clone()


def in_custom_operator(call):
    pending.append(call)
    run_pending(X)
    return pending.pop()


def in_transform(transform, call):
    results = []
    transform(lambda t: (results.append(call()), t.sum())[1])(X)
    return results[0]


def in_block(block, call):
    with block():
        return call()


def jvp(function):
    return lambda x: torch.func.jvp(function, (x,), (x,))


def disabled_default_device(call):
    with torch.device("meta"), torch._C.DisableTorchFunction():
        return call()


TRANSFORMS = torch.func.grad, torch.func.vmap, torch.func.functionalize, torch.func.jacrev, jvp
CAPTURED = {
    "plain": lambda call: call(),
    "custom operator": in_custom_operator,
    "no_grad": functools.partial(in_block, torch.no_grad),
    "inference": functools.partial(in_block, torch.inference_mode),
    "autocast": functools.partial(in_block, lambda: torch.autocast("cpu")),
    "default device": functools.partial(in_block, lambda: torch.device("meta")),
}
REFUSED = [
    *[(functools.partial(in_transform, each), "torch.func transform") for each in TRANSFORMS],
    (functools.partial(in_block, forward_ad.dual_level), "forward-mode AD"),
    (functools.partial(in_block, torch._C._AutoDispatchBelowADInplaceOrView), "-ADInplaceOrView"),
]


def facts(x):
    y = WEIGHT @ x
    return y.requires_grad, y.dtype, torch.ones(1).device


def test_each_state_gets_an_entry_of_its_own():
    wrapper = jit(facts, fullgraph=True)
    for within in [*CAPTURED.values()] * 2:
        assert within(lambda: wrapper(X)) == within(lambda: facts(X))
    assert (stats(wrapper).graphs, stats(wrapper).hits) == (len(CAPTURED), len(CAPTURED))
    assert disabled_default_device(lambda: wrapper(X)) == facts(X)


@pytest.mark.parametrize(("within", "reason"), REFUSED)
@pytest.mark.parametrize("starts_inside", [False, True])
def test_a_state_that_metas_do_not_show_runs_plain(within, reason, starts_inside):
    wrapper, order = jit(facts), [CAPTURED["plain"], within]
    for each in (order[::-1] if starts_inside else order) * 2:
        assert each(lambda: wrapper(X)) == each(lambda: facts(X))
    assert (stats(wrapper).graphs, stats(wrapper).entries) == (1, 2)
    assert reason in str(guardcache.explain(wrapper))


def test_a_compiler_never_gets_a_tangent_to_drop():
    def backend(graph, examples):
        return lambda x: (x.detach() * 2,)

    double = jit(lambda x: x * 2, backend=backend)
    double(X)
    with forward_ad.dual_level():
        result = double(forward_ad.make_dual(X, torch.ones(3)))
        assert forward_ad.unpack_dual(result).tangent.tolist() == [2, 2, 2]


def test_each_thread_reads_its_own_dispatch_keys():
    wrapper, results = jit(facts, fullgraph=True), []
    with torch.autocast("cpu"):
        results.append(wrapper(X))
        thread = threading.Thread(target=lambda: results.append(wrapper(X)))
        thread.start()
        thread.join()
        results.append(wrapper(X))
    assert [dtype for _, dtype, _ in results] == [torch.bfloat16, torch.float32, torch.bfloat16]
    assert "dispatch keys: expected 'autocast:cpu" in str(guardcache.explain(wrapper))


@pytest.mark.parametrize("state", ["plain", "autocast"])
def test_a_hit_reads_the_state_without_python(state):
    wrapper, called = jit(lambda x: x.ndim), []

    def hit():
        wrapper(X)
        sys.setprofile(lambda frame, event, arg: called.append(frame.f_code.co_filename))
        try:
            wrapper(X)
        finally:
            sys.setprofile(None)

    CAPTURED[state](hit)
    assert stats(wrapper).hits == 1
    assert set(called) == {__file__}


def test_the_keys_are_asked_for_where_their_variable_is_hidden(monkeypatch):
    monkeypatch.setattr(thread_state, "_KEYS_SYMBOL", "no_such_symbol")
    monkeypatch.setattr(thread_state, "_DISPATCH_KEYS", thread_state._dispatch_keys_reader())
    assert str(thread_state._DISPATCH_KEYS) == "dispatch_keys()"
    test_each_state_gets_an_entry_of_its_own()


@pytest.mark.parametrize(
    ("function", "default", "misses"),
    [
        (lambda x: x.to("meta"), None, 2),
        (lambda x: torch.ones(2, device=META), None, 2),
        (lambda x: torch.ones(2), "meta", 2),
        (lambda x: x + 1, None, 1),
    ],
)
def test_the_current_device_is_guarded_where_it_matters(function, default, misses, monkeypatch):
    # There need not be a GPU, so "meta" stands for one whose driver has not started yet.
    gpu = types.SimpleNamespace(is_initialized=lambda: False)
    monkeypatch.setattr(thread_state, "_ACCELERATOR", "meta")
    monkeypatch.setattr(torch, "meta", gpu, raising=False)
    monkeypatch.setattr(torch._C, "_accelerator_getDeviceIndex", lambda: gpu.index)
    wrapper = jit(function, fullgraph=True)
    with torch.device(default) if default else contextlib.nullcontext():
        wrapper(X)
        gpu.is_initialized = lambda: True
        for index in (0, 1, 0):
            gpu.index = index
            wrapper(X)
    assert stats(wrapper).misses == misses
