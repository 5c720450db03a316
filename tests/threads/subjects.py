"""One of each kind of cache, behind a call that checks its own answer."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from guardcache import CodeCache, Const, Frame, Identity, jit, specialize
from guardcache.backends.eager import compile_graph
from guardcache.exprs import LocalVarExprNode
from guardcache.guards import GuardNode, IdMatchGuard, LambdaGuard, ValueMatchGuard

GAIN = 3


class Subject(NamedTuple):
    cached: object
    call: Callable[[int], None]  # for a small number, which picks the class of the call


class Token:
    """Calls for the number 0 bring a new one, whose entry dies with it."""

    offset = 0


LASTING = Token()


def token_for(n):
    return LASTING if n else Token()


def bare_cache(limit):
    cache, n_node, token_node = CodeCache(limit), LocalVarExprNode("n"), LocalVarExprNode("token")
    in_python = GuardNode(LambdaGuard(lambda n: n[0] >= 0), [n_node])

    def call(n):
        token = token_for(n)
        found = cache.lookup(Frame({"n": [n, {n}], "token": token}))
        if found is None:
            by_value = GuardNode(ValueMatchGuard([n, {n}]), [n_node])
            cache.insert([in_python, by_value, GuardNode(IdMatchGuard(token), [token_node])], n)
        assert found in (None, n)

    return Subject(cache, call)


def specialized(limit):
    def build(request):
        answer = request.classes["n"] * GAIN
        return lambda n, token: answer

    @specialize(build, params={"n": Const(), "token": Identity()}, max_entries=limit)
    def f(n, token):
        return n * GAIN

    def call(n):
        assert f(n, token_for(n)) == n * GAIN

    return Subject(f, call)


def scaled(x, n, token):
    return np.sum(x * GAIN + token.offset) + n


def branching(x, n, token):
    x = x * GAIN + token.offset
    if x.sum() > 10:
        x = x - n
    return x.sum()


def jitted(function, **options):
    def make(limit):
        f = jit(function, max_entries=limit, **options)

        def call(n):
            token = LASTING if n else type("Passing", (Token,), {})()
            x = np.arange(n + 2.0)
            assert f(x, n, token) == function(x, n, token)

        return Subject(f, call)

    return make


SUBJECTS = {
    "cache": bare_cache,
    "specialize": specialized,
    "jit": jitted(scaled, dynamic=False, fullgraph=True),
    "dynamic": jitted(scaled),
    "breaks": jitted(branching, dynamic=False),
    "backend": jitted(scaled, dynamic=False, backend=compile_graph),
}
