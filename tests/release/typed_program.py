"""A user's program, which `make lint` gives to mypy. An ignore that is not needed is an error."""

from collections.abc import Callable
from typing import Any, assert_type

import guardcache
from guardcache import custom_op, jit, specialize


def build(request: Any) -> Callable[..., Any]:
    return lambda *arguments: "built"


@jit
def bare(x: float, *, times: int = 1) -> str:
    return str(x * times)


@jit(fullgraph=True)
def with_options(x: float, *, times: int = 1) -> str:
    return str(x * times)


@specialize(build, params={"times": guardcache.Const()})
def kernel(x: float, *, times: int = 1) -> str:
    raise NotImplementedError


@specialize(build, subscript=True, max_entries=8)
def on_grid(x: float) -> str:
    raise NotImplementedError


@specialize(build, subscript=True, options={"warps": 4})
def tuned(x: float) -> str:
    raise NotImplementedError


@custom_op("typed::operator(float x, *, int times=1) -> str")
def operator(x: float, *, times: int = 1) -> str:
    return str(x * times)


@operator.register_converter("jax")
def converter(x: float, *, times: int) -> str:
    return str(x * times)


class Model:
    @jit
    def jitted(self, x: float) -> str:
        return str(x)

    @specialize(build, params={"self": guardcache.Identity()})
    def specialized(self, x: float) -> str:
        raise NotImplementedError

    @custom_op("typed::method(Tensor self, float x) -> str")
    def custom(self, x: float) -> str:
        return str(x)

    @staticmethod
    @specialize(build)
    def static(x: float) -> str:
        raise NotImplementedError

    @classmethod
    @specialize(build)
    def of_class(cls, x: float) -> str:
        raise NotImplementedError


def right_calls(model: Model) -> None:
    assert_type(bare(1.0, times=2), str)
    assert_type(with_options(1.0, times=2), str)
    assert_type(kernel(1.0, times=2), str)
    assert_type(kernel.resolve(1.0)(1.0, 1), str)
    assert_type(kernel.replace(build(None), 1.0, times=2), None)
    assert_type(on_grid.discard(1.0), bool)
    assert_type(on_grid[4, 4](1.0), str)
    assert_type(tuned[4](1.0, warps=8), str)
    assert_type(kernel.__name__, str)
    assert_type(operator(1.0, times=2), str)
    assert_type(converter(1.0, times=2), str)
    assert_type(model.jitted(1.0), str)
    assert_type(model.specialized(x=1.0), str)
    assert_type(Model.specialized(model, 1.0), str)
    assert_type(model.custom(1.0), str)
    assert_type(model.static(1.0), str)
    assert_type(Model.static(1.0), str)
    assert_type(model.of_class(1.0), str)
    assert_type(Model.of_class(1.0), str)
    assert_type(guardcache.stats(kernel).hits, int)


def wrong_calls(model: Model) -> None:
    bare("one")  # type: ignore[arg-type]
    with_options(1.0, time=2)  # type: ignore[call-arg]
    kernel("one")  # type: ignore[arg-type]
    kernel.resolve()  # type: ignore[call-arg]
    kernel.replace(build(None), "one")  # type: ignore[arg-type]
    kernel[4](1.0)  # type: ignore[index]
    on_grid(1.0)  # type: ignore[operator]
    on_grid[4]("one")  # type: ignore[arg-type]
    operator(1.0, times="two")  # type: ignore[arg-type]
    model.jitted("one")  # type: ignore[arg-type]
    model.specialized("one")  # type: ignore[arg-type]
    model.custom("one")  # type: ignore[arg-type]
    model.static("one")  # type: ignore[arg-type]
    Model.of_class("one")  # type: ignore[arg-type]
    jit(backend="gpu")  # type: ignore[call-overload]
