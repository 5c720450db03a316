"""Random programs of views and in-place updates give the same with and without mutation."""

import itertools
import operator

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from guardcache._ops import find_function, infer
from guardcache.backends.eager import compile_graph
from guardcache.sir import FunctionalizationError, Graph, MetaInfo, Symbol, functionalize

SHAPES = [(6,), (4, 4), (2, 6), (2, 3, 4)]
LAYOUTS = [np.array] * 3 + [np.asfortranarray, lambda array: np.repeat(array, 2, -1)[..., ::2]]


class Program:
    """Builds a graph by the real rules, and runs each call in plain NumPy as it goes."""

    def __init__(self, random, arrays):
        self.random = random
        self.values = {Symbol(f"x{i}", MetaInfo.from_numpy(a)): a for i, a in enumerate(arrays)}
        self.inputs = list(self.values)
        self.statements = []

    def call(self, function, *args, **kwargs):
        inference = infer(find_function(function), args, kwargs)
        number = len(self.statements)
        outputs = [Symbol(f"t{number}v{i}", meta) for i, meta in enumerate(inference.metas)]
        self.statements.append(inference.statement(outputs))
        result = function(*map(self.value, args), **{k: self.value(v) for k, v in kwargs.items()})
        self.values.update(zip(outputs, result if inference.container else [result], strict=False))
        return outputs

    def value(self, argument):
        return self.values[argument] if isinstance(argument, Symbol) else argument

    def pick(self, shape=None):
        fitting = [symbol for symbol in self.values if shape in (None, symbol.meta.shape)]
        return self.random.choice(fitting + fitting[-3:] * 2) if fitting else 7

    def index(self, shape):
        parts = []
        for size in shape:
            start, step = self.random.randrange(size), self.random.choice([1, 2, -1, -2])
            choices = [start, slice(None), slice(start, None, step), slice(None, None, step)]
            parts.append(self.random.choice(choices))
        return (*parts, ...)

    def add_view(self):
        random, x = self.random, self.pick()
        shape, axes = x.meta.shape, range(x.meta.ndim)
        options = [(operator.getitem, x, self.index(shape))] * 4
        options += [(np.transpose, x, random.sample(axes, len(axes))), (np.asarray, x)]
        options += [(np.ravel, x), (np.reshape, x, -1), (np.reshape, x, shape[::-1])]
        options += [(np.expand_dims, x, 0), (np.copy, x), (operator.mul, x, 3)]
        options += [(np.add, x, self.pick(shape)), (np.zeros_like, x)]
        if shape:
            options += [(np.flip, x, 0), (np.array_split, x, min(shape[0], 2))]
            options += [(np.cumsum, x, 0)]
        if shape:
            self.call(*random.choice(options))

    def add_write(self):
        x = self.pick()
        index, other = self.index(x.meta.shape), self.pick(x.meta.shape)
        match self.random.randrange(5):
            case 0 | 1:
                self.call(operator.setitem, x, index, self.pick(self.values[x][index].shape))
            case 2:
                self.call(operator.iadd, x, other)
            case 3:
                self.call(np.subtract, other, 5, out=x)
            case 4:
                self.call(np.copyto, x, other)


def sharing(arrays):
    pairs = itertools.combinations(arrays, 2)
    return [(first is second, np.shares_memory(first, second)) for first, second in pairs]


def compare(random):
    """Whether the program was accepted. If so, it agrees on values and on shared memory."""
    forms = [(random.choice(SHAPES), random.choice(LAYOUTS)) for _ in range(2)]
    plain, given_inputs = (
        [lay_out(np.arange(np.prod(shape)).reshape(shape) ** 2) for shape, lay_out in forms]
        for _ in range(2)
    )
    program = Program(random, plain)
    for _ in range(random.randint(3, 14)):
        random.choice([program.add_view] * 3 + [program.add_write] * 2)()
    outputs = [program.pick() for _ in range(random.randint(1, 4))]
    try:
        graph = functionalize(Graph(program.inputs, outputs, program.statements))
        graph.check_inputs(given_inputs)
    except FunctionalizationError:
        return False
    results = [*given_inputs, *compile_graph(graph)(*given_inputs)]
    expected = [*plain, *map(program.value, outputs)]
    for result, value in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, value, strict=True, err_msg=str(graph))
    assert sharing(results) == sharing(expected), graph
    return True


def test_random_programs_agree_with_plain_numpy():
    accepted = []

    @settings(max_examples=120, derandomize=True, database=None, deadline=None)
    @given(st.randoms(use_true_random=False))
    def check(random):
        accepted.append(compare(random))

    check()
    assert sum(accepted) > 0.8 * len(accepted)
