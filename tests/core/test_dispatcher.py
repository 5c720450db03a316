import inspect
import itertools
import pickle
import sys

import pytest

from guardcache import CodeCache, stats
from guardcache.core import CacheControl, Dispatcher, Handler, cache_of, handler_of
from guardcache.exprs import AttributeExprNode, LocalVarExprNode
from guardcache.guards import DummyGuardNode, GuardNode, ValueMatchGuard

SIGNATURES = [
    "",
    "a",
    "a, b=2",
    "a, /, b, *, c",
    "a=1, /, b=2, *, c=3",
    "*args",
    "**kwargs",
    "a, /, **kwargs",
    "a, b=2, *args, c, d=4, **kwargs",
]


class Echo(Handler):
    def on_miss(self, frame, cache):
        cache.add([DummyGuardNode()], self.arguments)
        return self.arguments, frame.arguments

    def arguments(self, *values):
        return values


class Plain(Handler):
    misses = 0

    def on_miss(self, frame, cache):
        self.misses += 1


def echo(function):
    """A dispatcher whose every call returns the bound arguments."""
    return Dispatcher(function, CodeCache(), Echo())


def outcome(function, args, kwargs):
    try:
        return repr(function(*args, **kwargs))
    except TypeError as error:
        return str(error)


def define(signature):
    names = eval(f"lambda {signature}: 0").__code__.co_varnames
    return eval(f"lambda {signature}: ({''.join(f'{name}, ' for name in names)})")


@pytest.mark.parametrize("signature", SIGNATURES)
def test_binding_and_its_errors_are_pythons(signature):
    plain = define(signature)
    dispatcher = echo(plain)
    keywords = [k for n in range(4) for k in itertools.permutations(["a", "b", "c", "args"], n)]
    for count, names in itertools.product(range(4), keywords):
        args, kwargs = range(10, 10 + count), {name: name.upper() for name in names}
        assert outcome(dispatcher, args, kwargs) == outcome(plain, args, kwargs)
    assert stats(dispatcher).misses == 1


def test_many_parameters_and_keywords_that_are_not_interned():
    dispatcher = echo(define(", ".join(f"p{i}" for i in range(100))))
    for _ in range(2):
        assert dispatcher(**{f"p{i}": i for i in reversed(range(100))}) == tuple(range(100))


def test_defaults_and_code_are_followed():
    plain = define("a, b=2, *, c=3")
    dispatcher = echo(plain)
    assert dispatcher(1) == (1, 2, 3)
    plain.__defaults__, plain.__kwdefaults__ = (4, 5, 6), {"c": 7}
    assert dispatcher() == (5, 6, 7)
    plain.__code__ = define("a").__code__
    assert dispatcher() == (6,)
    assert (stats(dispatcher).misses, stats(dispatcher).invalidations) == (2, 1)


def test_inputs_are_fetched_and_one_that_is_missing_is_a_miss():
    shift = 1j
    dispatcher = Dispatcher(lambda x: (x, shift), CodeCache(), Plain())
    inputs = [AttributeExprNode(LocalVarExprNode("x"), "real"), LocalVarExprNode("shift")]
    CacheControl(cache_of(dispatcher)).add(
        [DummyGuardNode()], lambda *values: list(values), inputs=inputs * 20
    )
    shift = 2j
    assert dispatcher(3) == [3, 2j] * 20
    assert dispatcher("a") == ("a", 2j)
    assert (stats(dispatcher).hits, stats(dispatcher).fallbacks) == (1, 1)


def test_a_fallback_entry_runs_the_function_without_asking_the_handler():
    dispatcher = Dispatcher(lambda x: -x, CodeCache(), Plain())
    chain = [GuardNode(ValueMatchGuard(1), [LocalVarExprNode("x")])]
    CacheControl(cache_of(dispatcher)).add(chain, None)
    assert (dispatcher(x=1), stats(dispatcher).fallbacks) == (-1, 1)
    assert handler_of(dispatcher).misses == 0


def test_calls_leak_no_reference():
    dispatcher, value = echo(define("a, b=2, *args, **kwargs")), object()
    before = sys.getrefcount(value)
    for _ in range(100):
        dispatcher(value, value, value, other=value)
        outcome(dispatcher, [value] * 3, {"a": value, "other": value})
    assert sys.getrefcount(value) == before


def test_a_payload_that_is_the_dispatcher_ends_in_a_recursion_error():
    dispatcher = Dispatcher(lambda: 0, CodeCache(), Plain())
    CacheControl(cache_of(dispatcher)).add([DummyGuardNode()], dispatcher)
    with pytest.raises(RecursionError):
        dispatcher()


@echo
def documented(x, y=1):
    """The text."""


def test_it_looks_binds_and_pickles_like_the_function():
    class Owner:
        method = documented

    owner = Owner()
    bound = owner.method
    assert owner.method() == bound() == Owner.method(owner) == (owner, 1)
    assert (documented.__name__, documented.__doc__) == ("documented", "The text.")
    assert str(inspect.signature(documented)) == "(x, y=1)"
    assert pickle.loads(pickle.dumps(documented)) is documented
