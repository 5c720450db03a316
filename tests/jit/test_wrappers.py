"""A decorated function stands in for a plain one where Python treats those specially."""

import inspect

import pytest

from guardcache import jit, specialize, stats

everywhere = pytest.mark.parametrize(
    "decorate", [jit, specialize(lambda request: request.function)], ids=["jit", "specialize"]
)


@everywhere
def test_implicit_class_and_static_methods(decorate):
    class Base:
        @decorate
        def __init_subclass__(cls):
            cls.is_registered = True

        @decorate
        def __class_getitem__(cls, item):
            return cls, item

        @decorate
        def __new__(cls):
            return object.__new__(cls)

    class Derived(Base): ...

    assert Derived.is_registered
    assert type(Base().__new__(Derived)) is Derived
    assert Base[3] == Base[3] == (Base, 3)
    assert stats(Base.__class_getitem__).calls == 2


def by_keyword(request):
    return lambda a, b: request.function(a, b=b)


@pytest.mark.parametrize("decorate", [jit, specialize(by_keyword)], ids=["jit", "specialize"])
def test_defaults_and_code_can_be_set_through_the_wrapper(decorate):
    function = decorate(lambda a=1, *, b=2: a + b)
    assert function() == function() == 3
    function.__defaults__, function.__kwdefaults__ = (10,), {"b": 20}
    assert function() == 30
    function.__code__ = (lambda a, *, b: a * b).__code__
    assert function() == function() == 200
    assert stats(function).hits >= 2


@everywhere
def test_coroutine_and_generator_functions_are_known_as_such(decorate):
    async def waits(): ...

    def yields():
        yield

    kinds = inspect.iscoroutinefunction, inspect.isgeneratorfunction
    told = [[is_kind(decorate(f)) for is_kind in kinds] for f in (waits, yields, lambda: 0)]
    assert told == [[True, False], [False, True], [False, False]]
