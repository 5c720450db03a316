"""Checks every rule against NumPy, with static and with symbolic sizes."""

import itertools
import operator
import random
import re

import numpy as np
import pytest

from guardcache._errors import NotSupportedTensorArgumentError
from guardcache._ops import UnsupportedCallError, find_function, infer
from guardcache._ops.registry import ATTRIBUTES, FUNCTIONS, METHODS
from guardcache.sir import MetaInfo, Symbol, SymbolicSize
from guardcache.sir._oracle import SizeOracle
from guardcache.sir._sizes import evaluate
from guardcache.sir._statement import map_symbols
from tests.ops.samples import SAMPLES, A, Number, Scalar

pytestmark = pytest.mark.filterwarnings("ignore")

OPERATORS = [*FUNCTIONS.values(), *METHODS.values(), *ATTRIBUTES.values()]
DTYPES = ["f4", "i8", "?", ">f8", "u1", "c16"]
RELATIONS = {"==": operator.eq, "!=": operator.ne, ">=": operator.ge, "<": operator.lt}
TAKES_NO_NUMBERS = {"np.isnat", "np.isnat.at"}
CORNER_DTYPES = ["f4", "i8"]
# Ufuncs, operators and scalar types: corners are tried on `add` and `float32` alone.
SHARING_A_RULE = {
    each
    for each in OPERATORS
    if each.rule.__name__.startswith(("_ufunc", "_operator", "_scalar_type"))
    and not re.search(r"\b(i?add|float32)\b", each.op.name)
}


class Case:
    """A sample call on symbols, which can be given values for any sizes."""

    def __init__(self, sample, dtype, symbolic, resized=None):
        self.resized = resized or {}
        self.oracle = SizeOracle()
        self.dtype, self.symbolic = dtype, symbolic
        self.symbols, self.numbers, self.variables = [], {}, {}
        self.args, self.kwargs = self.abstract(sample)

    def abstract(self, value):
        if isinstance(value, A | Scalar | Number):
            symbol = Symbol(f"x{len(self.symbols)}", self.meta(value))
            self.symbols.append(symbol)
            self.numbers[symbol] = getattr(value, "value", 1)
            return symbol
        if isinstance(value, tuple | list):
            return type(value)(map(self.abstract, value))
        if isinstance(value, slice):
            return slice(*self.abstract((value.start, value.stop, value.step)))
        if isinstance(value, dict):
            return {key: self.abstract(item) for key, item in value.items()}
        return value

    def meta(self, spec):
        if isinstance(spec, Number):
            if type(spec.value) is not int:
                return MetaInfo.from_number_type(type(spec.value))
            value = self.oracle.new_variable(spec.value, None) if self.symbolic else spec.value
            return MetaInfo.from_number_type(int, value)
        dtype = np.dtype(spec.dtype or self.dtype)
        if isinstance(spec, Scalar):
            return MetaInfo.from_numpy(dtype.type(1))
        return MetaInfo(tuple(map(self.size, spec.shape)), dtype)

    def size(self, size):
        if size in self.resized:
            return self.resized[size]
        if not self.symbolic or size < 2:
            return size
        if size not in self.variables:
            self.variables[size] = self.oracle.new_variable(size)
        return self.variables[size]

    def value(self, symbol, sizes):
        meta = symbol.meta
        if meta.value is not None:
            return evaluate(meta.value, sizes)
        if meta.python_type is not np.ndarray:
            return meta.python_type(self.numbers[symbol])
        shape = [evaluate(size, sizes) for size in meta.shape]
        if len(shape) >= 2:  # invertible, where it is square
            return np.broadcast_to(np.eye(*shape[-2:]), shape).astype(meta.dtype, order="C")
        return np.ones(shape, meta.dtype)

    def admitted_sizes(self, rng):
        """The sample's own sizes, then others that meet the recorded conditions."""
        yield self.oracle.values
        for _ in range(4 if self.oracle.values else 0):
            sizes = {
                name: rng.choice([value, rng.randint(self.oracle.minimums.get(name, -3), 9)])
                for name, value in self.oracle.values.items()
            }
            if all(
                RELATIONS[relation](evaluate(left, sizes), evaluate(right, sizes))
                for left, relation, right in self.oracle.conditions
            ):
                yield sizes


def check(operator, sample, dtype, symbolic, rng):
    """Whether the rule accepts the sample. If it does, all it says must be true."""
    case = Case(sample, dtype, symbolic)
    try:
        inference = infer(operator, case.args, case.kwargs, case.oracle)
    except (UnsupportedCallError, NotSupportedTensorArgumentError):
        return False
    for sizes in case.admitted_sizes(rng):
        values = {symbol: case.value(symbol, sizes) for symbol in case.symbols}
        for symbol, value in values.items():
            if isinstance(value, np.ndarray):
                value.flags.writeable = symbol in inference.mutates
        args, kwargs = map_symbols((case.args, case.kwargs), values.get)
        try:
            result = operator.op(*args, **kwargs)
        except (IndexError, ArithmeticError, ValueError, TypeError) as error:
            if is_left_to_run_time(error, operator, symbolic):
                continue
            raise
        compare(inference, result, values, sizes)
    return True


def check_corners(operator, sample, dtype):
    """NumPy has paths of its own for empty arrays, axes of one, zeros and NaNs.

    Here a statement may raise, as the plain call would. If it returns, the rule must be right.
    """
    sizes = {size for symbol in Case(sample, dtype, False).symbols for size in symbol.meta.shape}
    unknowns = {size: SymbolicSize.unknown() for size in sizes if size > 1}
    corners = [({}, {}, fill) for fill in (0, np.nan, -1)]
    for size, unknown in unknowns.items():
        corners += [({size: small}, {}, None) for small in (0, 1)]
        corners += [({size: unknown}, {str(unknown): n}, None) for n in (0, 1, size)]
    for resized, sizes, fill in corners:
        case = Case(sample, dtype, False, resized)
        try:
            inference = infer(operator, case.args, case.kwargs, case.oracle)
        except (UnsupportedCallError, NotSupportedTensorArgumentError):
            continue
        values = {symbol: case.value(symbol, sizes) for symbol in case.symbols}
        for value in values.values() if fill is not None else ():
            if isinstance(value, np.ndarray) and value.dtype.kind in "fc":
                value[...] = fill
        args, kwargs = map_symbols((case.args, case.kwargs), values.get)
        try:
            result = operator.op(*args, **kwargs)
        except (IndexError, ArithmeticError, ValueError, TypeError):
            continue
        compare(inference, result, values, sizes)


def is_left_to_run_time(error, operator, symbolic):
    """Errors that depend on values which the metas of the result do not depend on."""
    if operator.rule.__name__ in ("_put", "_math") or isinstance(error, np.linalg.LinAlgError):
        return "read-only" not in str(error)
    if isinstance(error, TypeError):
        return False
    if isinstance(error, ValueError):
        stores_unknown_count = operator.op.name == "setitem" and "read-only" not in str(error)
        return stores_unknown_count or re.search("negative|out of bounds|include zero", str(error))
    counts_a_mask = "shape mismatch" in str(error) and "etitem" in operator.op.name
    return symbolic or counts_a_mask or isinstance(error, ArithmeticError)


def compare(inference, result, values, sizes):
    if inference.returns or not (inference.metas or inference.container):
        assert result is values.get(inference.returns)
        return
    assert type(result) is inference.container or not inference.container
    results = result if inference.container else [result]
    for meta, actual in zip(inference.metas, results, strict=True):
        meta = next((m for m in meta.alternatives if type(actual) is m.python_type), meta)
        assert type(actual) is meta.python_type
        assert getattr(actual, "dtype", meta.dtype) == meta.dtype
        for size, actual_size in zip(meta.shape, np.shape(actual), strict=True):
            assert getattr(size, "is_data_dependent", False) or evaluate(size, sizes) == actual_size
        assert meta.value is None or evaluate(meta.value, sizes) == actual
        for symbol, value in values.items():
            if isinstance(value, np.ndarray) and symbol not in inference.aliases:
                assert actual is not value
                assert not np.shares_memory(actual, value)


def accepts_anything(operator, dtypes, rng):
    accepted = False
    for sample, dtype in itertools.product(SAMPLES[operator.rule.__name__], dtypes):
        receiver = sample[0][0]
        is_member = operator.op.method or operator.op.attribute
        if is_member and not isinstance(receiver, A) and not hasattr(np.int8(1), operator.op.name):
            continue
        if is_member and not isinstance(receiver, A | Scalar):
            continue
        try:
            static, symbolic = (check(operator, sample, dtype, flag, rng) for flag in (False, True))
            assert symbolic or not static
            if dtype in CORNER_DTYPES and operator not in SHARING_A_RULE:
                check_corners(operator, sample, dtype)
        except Exception as error:
            error.add_note(f"{operator.op} on {sample} with {dtype}")
            raise
        accepted |= static
    return accepted


@pytest.mark.parametrize("operator", OPERATORS, ids=lambda operator: operator.op.name)
def test_rule_agrees_with_numpy(operator):
    rng = random.Random(operator.op.name)
    # The hundreds of ufuncs and their methods share a few rules, so each gets fewer dtypes.
    is_ufunc = operator.rule.__name__.startswith("_ufunc")
    accepted = accepts_anything(operator, rng.sample(DTYPES, 1) if is_ufunc else DTYPES, rng)
    if not accepted and operator.op.name not in TAKES_NO_NUMBERS:
        accepted = accepts_anything(operator, DTYPES, rng)
        hint = "the rule refused every sample; jit(fullgraph=True) on one of them says why"
        assert accepted or operator.op.name.startswith("np.ldexp."), hint


def test_random_indices_agree_with_numpy():
    rng = random.Random(0)
    bounds = [None, None, -7, -2, -1, 0, 1, 3, 7, Number(2), Number(-1)]
    arrays = [A(3, dtype="i8"), A(2, 1, dtype="i8"), A(dtype="i8"), A(4, dtype="?"), [0, 1, 0]]

    def part():
        steps = [None, None, 2, -1, -3]
        a_slice = slice(rng.choice(bounds), rng.choice(bounds), rng.choice(steps))
        return rng.choice([a_slice, a_slice, 1, None, ..., rng.choice(arrays), arrays[0]])

    getitem, accepted = find_function(operator.getitem), 0
    for _ in range(1500):
        index = tuple(part() for _ in range(rng.randint(1, 5)))
        accepted += check(getitem, ((A(4, 5, 4), index), {}), "f4", rng.random() < 0.5, rng)
    assert accepted > 750
