"""The values that `released.pickle` holds, as release 0.1 pickled them on CPython 3.11.

Never make that file again. For a later release, run this module with a new file name.
"""

import pickle
import sys
import types
from pathlib import Path

import numpy as np

import guardcache
from guardcache import frameworks, sir

SOURCE = """
import guardcache
from guardcache import jit, specialize

SCALE = 2

@jit
def scaled(x):
    return x * SCALE

def slow(x):
    return x - SCALE

def build(request):
    return request.function

@specialize(build, params={"x": guardcache.Array("rank")})
def kernel(x):
    return x * 4

@jit
def power(x, n=3):
    return x if n == 1 else x * power(x, n - 1)

count = 0

@jit
def counting(x):
    global count
    count += 1
    return x * count

@guardcache.custom_op(__name__.strip("_") + "::negated(Tensor x) -> Tensor")
def negated(x):
    return -x

def broken(x):
    print(end="")
    return x + 1

aliased = specialize(lambda request: request.function)(slow)

class Model:
    bias = 3

    def __call__(self, x):
        return x + self.bias

    def plain(self, x):
        return x - self.bias

    @jit
    def step(self, x):
        return x * self.bias

    @classmethod
    def of_class(cls, x):
        return x * 5

    @classmethod
    @jit
    def jitted_of_class(cls, x):
        return x * 6
"""
X = np.arange(4.0)
ERRORS = (
    "CacheMissError CustomOpError GlobalChangeError GraphBreakError GuardCacheError LoadError"
    " NotSupportedTensorArgumentError SaveError"
)


def define(name):
    module = types.ModuleType(name)
    exec(compile(SOURCE, "library.py", "exec"), vars(module))
    return module


def functions(m):
    """Each decorated function, and what it gives for `X`."""
    jit, model = guardcache.jit, m.Model()
    with_options = jit(m.slow, dynamic=True, max_entries=7)
    with_options.unit = "metre"
    return {
        "jit": (m.scaled, X * 2),
        "specialize": (m.kernel, X * 4),
        "recursive": (m.power, X**3),
        "alias": (m.aliased, X - 2),
        "with options": (with_options, X - 2),
        "with specs": (guardcache.specialize(m.build, params={"x": specs()[0]})(m.slow), X - 2),
        "decorated twice": (jit(m.scaled, dynamic=False), X * 2),
        "method": (model.step, X * 3),
        "class method": (m.Model.jitted_of_class, X * 6),
        "jit of an object": (jit(model), X + 3),
        "jit of a method": (jit(model.plain), X - 3),
        "jit of a class method": (jit(m.Model.of_class), X * 5),
    }


def specs():
    g = guardcache
    return [
        g.Array(("pow2",), align=8),
        g.Int(divisible_by=16),
        g.Const(),
        g.Identity(),
        g.Ignore(),
    ]


def records():
    """Values that compare equal to their copies."""
    n = sir.SymbolicSize.variable("n", 5)
    return {
        "specs": [*specs(), guardcache.Key(len)],
        "tensor info": frameworks.TensorInfo("torch", list, "float32", (2, 3), (3, 1)),
        "dist info": frameworks.DistInfo((2,), (0, 1), ("x",), ("Shard(0)",), (1, 3)),
        "metas": [sir.MetaInfo((2, 3), np.dtype("f4")), sir.MetaInfo((2 * n + 1, n // 2), X.dtype)],
        "kinds": [*sir.ValueKind, *sir.StatementKind],
    }


def reports(m):
    f, classes = guardcache.jit(m.broken), []
    params = {"x": guardcache.Array("rank"), "n": guardcache.Int(equals_one=True)}
    with guardcache.profile() as profile:
        f(X), f(X), f(X), f(X.astype("f4"))
    note = guardcache.specialize(lambda r: classes.append(r.classes) or r.function, params=params)
    note(lambda x, n: None)(X, 1)
    return {
        "stats": guardcache.stats(f),
        "explanation": guardcache.explain(f),
        "profile": profile,
        "classes": classes[0],
        "errors": [getattr(guardcache, name)("why") for name in ERRORS.split()],
    }


def pickles():
    import cloudpickle
    import torch

    library = sys.modules["library"] = define("library")
    main = sys.modules["__main__"] = define("__main__")
    layer = torch.nn.ReLU()
    values = {name: f for name, (f, _) in functions(library).items()} | records() | reports(library)
    values |= {"operator": library.negated, "layer": guardcache.jit(layer)}
    by_value = {name: f for name, (f, _) in functions(main).items()} | {"counting": main.counting}
    return {name: pickle.dumps(value) for name, value in values.items()} | {
        f"{name}, by value": cloudpickle.dumps(f) for name, f in by_value.items()
    }


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(pickle.dumps(pickles()))
