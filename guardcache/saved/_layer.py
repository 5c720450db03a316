"""What `load` returns."""

from collections.abc import Callable, Iterable
from typing import Any


class FunctionInfo:
    """The names of a saved function, of its parameters and of its results."""

    def __init__(self, name: str, inputs: Iterable[str], outputs: Iterable[str]) -> None:
        self._name, self._inputs, self._outputs = name, tuple(inputs), tuple(outputs)

    def name(self) -> str:
        return self._name

    def input_names(self) -> list[str]:
        """The parameters, in the order of the signature."""
        return list(self._inputs)

    def output_names(self) -> list[str]:
        """`output`, or a path such as `output.0.loss` for each item of a nested result."""
        return list(self._outputs)

    def __repr__(self) -> str:
        return f"FunctionInfo({self._name!r}, {self.input_names()}, {self.output_names()})"


class Layer:
    """The functions of one saved program, which share its arrays."""

    def __init__(self, functions: Iterable[tuple[FunctionInfo, Callable[..., Any]]]) -> None:
        self._functions = {info.name(): (info, function) for info, function in functions}

    def function_names(self) -> list[str]:
        return list(self._functions)

    def function(self, name: str) -> Callable[..., Any]:
        """The function, which raises `CacheMissError` for arguments that fit no saved entry."""
        return self._find(name)[1]

    def function_info(self, name: str) -> FunctionInfo:
        return self._find(name)[0]

    def _find(self, name: str) -> tuple[FunctionInfo, Callable[..., Any]]:
        if name not in self._functions:
            raise KeyError(f"there is no function {name!r}, only {self.function_names()}")
        return self._functions[name]

    def __repr__(self) -> str:
        return f"<Layer with functions {self.function_names()}>"
