"""Builds SIR by hand, the way the executor would."""

import numpy as np

from guardcache._ops import find_function, find_method, infer
from guardcache.backends.eager import compile_function
from guardcache.sir import MetaInfo, Symbol, SymbolicSize


class Builder:
    def __init__(self, *arrays, unknown_sizes=False):
        self.inputs = [Symbol(f"x{i}", MetaInfo.from_numpy(a)) for i, a in enumerate(arrays)]
        for symbol in self.inputs if unknown_sizes else ():
            shape = [SymbolicSize.unknown() for _ in symbol.meta.shape]
            symbol.meta = MetaInfo(shape, symbol.meta.dtype)
        self.statements = []

    def __call__(self, function, *args, at=None, named=False, **kwargs):
        """Emit a call of a function, or of a method given by its name."""
        is_method = isinstance(function, str)
        operator = find_method(args[0].meta, function) if is_method else find_function(function)
        inference = infer(operator, args, kwargs)
        name = f"t{len(self.statements)}"
        outputs = [Symbol(f"{name}_{i}", meta, named) for i, meta in enumerate(inference.metas)]
        self.statements.append(inference.statement(outputs, at))
        if inference.container:
            return inference.container(outputs)
        return outputs[0] if outputs else inference.returns

    def compile(self, result, location=None):
        return compile_function(self.inputs, self.statements, result, location)


def assert_identical(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, tuple | list):
        for pair in zip(actual, expected, strict=True):
            assert_identical(*pair)
        return
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.strides == expected.strides
    assert actual.flags.writeable == expected.flags.writeable
    assert np.asarray(actual).tobytes() == np.asarray(expected).tobytes()
