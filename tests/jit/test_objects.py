"""`jit(model)` stands for the model, as the result of `torch.compile` does."""

import copy
import inspect
import pickle
import sys
import weakref
from collections.abc import Iterable

import numpy as np
import pytest

import guardcache
from guardcache import CacheMissError, jit, stats

X = np.arange(3.0)


class Scaler:
    def __init__(self, factor):
        self.factor, self.args = factor, "its own"

    def __call__(self, x, shift=0):
        return x * self.factor + shift

    def scaled_by(self, factor):
        self.factor *= factor
        return self


def test_attributes_are_read_set_and_deleted_on_the_object():
    model = Scaler(2)
    fast = jit(model)
    assert (fast.factor, fast.args, vars(fast) is vars(model)) == (2, "its own", True)
    fast.factor = 3
    assert (model.factor, fast(X).tolist()) == (3, [0, 3, 6])
    del fast.args
    assert not hasattr(model, "args")
    with pytest.raises(AttributeError, match="'Scaler' object has no attribute 'args'"):
        _ = fast.args
    assert isinstance(fast, Scaler)
    assert "scaled_by" in dir(fast)
    assert fast
    assert not isinstance(fast, Iterable)


def test_a_method_that_returns_the_object_keeps_the_compilation():
    fast = jit(Scaler(2))
    assert fast.scaled_by(5) is fast
    assert fast.factor == 10
    assert fast.scaled_by == fast.scaled_by
    assert str(inspect.signature(fast.scaled_by)) == "(factor)"
    assert pickle.loads(pickle.dumps(fast.scaled_by))(2)(X).tolist() == [0, 20, 40]


def test_it_still_serves_as_a_bound_method():
    model = Scaler(2)
    fast = jit(model)
    assert (fast.__self__, fast.__wrapped__, fast.__name__) == (model, Scaler.__call__, "__call__")
    assert fast.__func__(model, X).tolist() == weakref.WeakMethod(fast)()(X).tolist() == [0, 2, 4]
    assert str(inspect.signature(fast)) == "(x, shift=0)"
    assert stats(fast).hits == 1
    again = jit(fast, fullgraph=True)
    assert (again.__self__, stats(again).calls) == (model, 0)


def test_a_hit_runs_no_frame_but_the_graph():
    fast, called = jit(Scaler(2)), []
    fast(X, shift=1)
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code.co_name))
    try:
        fast(X, shift=1)
    finally:
        sys.setprofile(None)
    assert (called, stats(fast).hits) == (["__call__"], 1)


def test_explain_frozen_and_clear():
    fast = jit(Scaler(2))
    fast(X)
    assert guardcache.explain(fast).name == "Scaler.__call__"
    with guardcache.frozen(fast), pytest.raises(CacheMissError):
        fast(X.astype("float32"))
    guardcache.clear(fast)
    assert stats(fast).entries == 0


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda f: pickle.loads(pickle.dumps(f))])
def test_a_deep_copy_has_an_object_of_its_own(duplicate):
    model = Scaler(2)
    fast = model.fast = jit(model)
    twin = duplicate(fast)
    twin.factor, calls = 5, stats(twin).calls
    assert twin.fast is twin
    assert (twin(X)[1], stats(twin).calls, fast(X)[1]) == (5, calls + 1, 2)
    assert copy.copy(fast).__self__ is model


def test_inside_another_jitted_function():
    fast = jit(Scaler(2))
    outer = jit(lambda x: fast(x) + fast.factor, fullgraph=True)
    assert outer(X).tolist() == outer(X).tolist() == [2, 4, 6]
    fast.factor = 3
    assert outer(X).tolist() == [3, 6, 9]
    assert stats(outer).hits == 1


@pytest.fixture(params=["torch", "paddle"])
def framework(request):
    module = pytest.importorskip(request.param)
    (module.manual_seed if request.param == "torch" else module.seed)(0)
    return module


def network(framework):
    nn = framework.nn
    return nn.Sequential(nn.Linear(3, 4), nn.Dropout(0.5), nn.Linear(4, 1))


def test_a_layer_keeps_its_methods(framework):
    model, x = network(framework), framework.ones([2, 3])
    fast = jit(model, fullgraph=True)
    assert fast.eval() is fast
    assert fast.to("cpu") is fast
    assert not model.training
    assert list(map(id, fast.parameters())) == list(map(id, model.parameters()))
    assert (len(fast), fast[0], list(fast)) == (3, model[0], list(model))
    assert fast(x).tolist() == model(x).tolist()

    other = network(framework).eval()
    load = fast.load_state_dict if framework.__name__ == "torch" else fast.set_state_dict
    load(jit(other).state_dict())
    assert fast(x).tolist() == fast.forward(x).tolist() == other(x).tolist()
    assert (stats(fast).hits, stats(fast.forward).graphs) == (1, 1)
    assert copy.deepcopy(fast)(x).tolist() == other(x).tolist()


def test_a_jitted_layer_is_a_sublayer(framework):
    model, x = network(framework), framework.ones([2, 3])
    names, expected = list(model.state_dict()), model.eval()(x).tolist()
    model[0], model[1] = jit(model[0]), jit(model[1])
    assert list(model.state_dict()) == names
    assert model.train()[1].training
    assert model.eval()(x).tolist() == expected
    assert stats(model[0]).calls == 1
    assert jit(model, fullgraph=True)(x).tolist() == expected


def test_an_optimizer_trains_it():
    torch = pytest.importorskip("torch")
    model, x = network(torch).eval(), torch.ones(2, 3)
    fast = jit(copy.deepcopy(model))
    for each in (model, fast):
        optimizer = torch.optim.SGD(each.parameters(), lr=0.1)
        for _ in range(3):
            each.zero_grad()
            each(x).sum().backward()
            optimizer.step()
    assert torch.equal(fast[0].weight, model[0].weight)
    assert (stats(fast).hits, stats(fast).graphs) == (2, 1)
