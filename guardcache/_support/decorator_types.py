"""What the decorators make of a function, for type checkers. Nothing imports this at run time."""

from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, Self, TypeVar, overload

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)
_Rest = ParamSpec("_Rest")  # the parameters after `self` or `cls`
_Owner = TypeVar("_Owner")
_First_contra = TypeVar("_First_contra", contravariant=True)
_R = TypeVar("_R")
_F = TypeVar("_F", bound=Callable[..., Any])


class _Takes(Protocol[_First_contra, P, R_co]):
    """A callable by its first parameter. With `Concatenate`, mypy would match any first type."""

    def __call__(self, first: _First_contra, /, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


class _Method(Protocol[P, R_co]):
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    def __getattr__(self, name: str) -> Any:
        """A bound method shows the attributes of its function, which do not bind."""


class _BindsAsMethod(Protocol[P, R_co]):
    """Checkers call `__get__` under `classmethod` and `staticmethod` too, hence the overloads."""

    __name__: str

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    @overload
    def __get__(
        self: _Takes[type[_Owner], _Rest, _R],
        instance: _Owner | None,
        owner: type[_Owner],
        /,
    ) -> _Method[_Rest, _R]: ...
    @overload
    def __get__(self, instance: None, owner: type, /) -> Self: ...
    @overload
    def __get__(
        self: _Takes[_Owner, _Rest, _R],
        instance: _Owner,
        owner: type | None = None,
        /,
    ) -> _Method[_Rest, _R]: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None, /) -> Self: ...


class _HasEntries(Protocol[P, R_co]):
    def resolve(self, *args: P.args, **kwargs: P.kwargs) -> Callable[..., R_co]:
        """The built callable for these arguments, uncalled."""

    def replace(self, built: object, /, *args: P.args, **kwargs: P.kwargs) -> None:
        """From now on `built`, a callable or a `Native`, serves the class of this call."""

    def discard(self, *args: P.args, **kwargs: P.kwargs) -> bool:
        """Drop the entry that would serve this call, and tell whether there was one."""


class Specialized(_BindsAsMethod[P, R_co], _HasEntries[P, R_co], Protocol[P, R_co]):
    """What `specialize` makes of a function."""


class Subscripted(_HasEntries[P, R_co], Protocol[P, R_co]):
    """What `specialize` makes of a function with `subscript=True`."""

    __name__: str

    def __getitem__(self, subscript: Any, /) -> Callable[P, R_co]: ...

    def __get__(self, instance: object, owner: type | None = None, /) -> "Subscripted[..., R_co]":
        """The arguments of a method are not checked."""


class Operator(_BindsAsMethod[P, R_co], Protocol[P, R_co]):
    """What `custom_op` makes of a function."""

    def register_meta(self, rule: _F) -> _F:
        """Set the rule that takes a `MetaInfo` for each tensor and gives those of the results."""

    def register_converter(self, backend: str) -> Callable[[_F], _F]:
        """Set the function that runs on a backend's tensors in the place of the body."""
