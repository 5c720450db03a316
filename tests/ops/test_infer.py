import operator
import warnings

import numpy as np
import pytest

from guardcache._errors import NotSupportedTensorArgumentError
from guardcache._ops import (
    SIZE_OF,
    UnsupportedCallError,
    find_attribute,
    find_function,
    find_method,
    infer,
)
from guardcache.sir import MetaInfo, StatementKind, Symbol
from guardcache.sir._oracle import Condition, SizeOracle


def array(*shape, dtype="f4"):
    return Symbol("x", MetaInfo(shape, np.dtype(dtype)))


def call(function, *args, oracle=None, **kwargs):
    return infer(find_function(function), args, kwargs, oracle)


def test_members_are_found_only_on_types_that_have_them():
    number = MetaInfo.from_number_type(float)
    assert find_method(array(2).meta, "dot")
    assert find_method(MetaInfo.from_numpy(np.float32(1)), "dot") is None
    assert find_method(number, "sum") is None
    assert find_attribute(number, "T") is None


def test_looking_up_a_callable_does_not_hash_it():
    class Unhashable:
        __hash__ = None

    assert find_function(Unhashable()) is None


def test_a_cached_answer_names_the_symbols_of_each_call():
    for _ in range(2):
        x, y = array(3), array(3)
        assert call(np.add, x, y, out=y).returns is y
        assert call(np.add, x, y, out=x).mutates == (x,)
        assert call(operator.getitem, y, slice(1, None)).aliases == (y,)


def test_the_cache_tells_equal_constants_of_different_types_apart():
    results = [call(operator.add, array(3, dtype="?"), one) for one in (True, 1, 1.0, np.int8(1))]
    assert [result.metas[0].dtype for result in results] == ["?", "i8", "f8", "i1"]


def test_every_symbolic_call_records_its_conditions():
    for _ in range(2):
        oracle = SizeOracle()
        rows, columns = oracle.new_variable(4), oracle.new_variable(4)
        call(operator.add, array(rows), array(columns), oracle=oracle)
        assert oracle.conditions == [Condition(rows, "==", columns)]


def test_symbolic_shapes_are_expressions_without_needless_conditions():
    oracle = SizeOracle()
    x = array(oracle.new_variable(5), 8)
    assert str(call(np.concatenate, [x, x], oracle=oracle).metas[0]) == "float32[2*s0, 8]"
    assert str(call(np.reshape, x, (-1, 2), oracle=oracle).metas[0]) == "float32[4*s0, 2]"
    assert (
        str(call(operator.getitem, x, np.s_[1:-1], oracle=oracle).metas[0].shape) == "(s0 - 2, 8)"
    )
    size = infer(SIZE_OF, (x, 0), {}, oracle)
    assert (str(size.metas[0]), size.kind) == ("int(s0)", StatementKind.SYMBOLIC)
    assert oracle.conditions == []


def test_two_masks_select_unrelated_counts():
    x, mask = array(3), array(3, dtype="?")
    first, second = (call(operator.getitem, x, mask).metas[0] for _ in range(2))
    assert first.shape != second.shape


def test_a_number_that_must_be_constant_is_named():
    axis = Symbol("axis", MetaInfo.from_number_type(int))
    with pytest.raises(NotSupportedTensorArgumentError) as caught:
        call(np.sum, array(2, 3), axis=axis)
    assert caught.value.name == "axis"


def test_an_int_beyond_int64_is_not_taken_for_one():
    oracle = SizeOracle()
    huge = Symbol("n", MetaInfo.from_number_type(int, oracle.new_variable(2**63, None)))
    with pytest.raises(NotSupportedTensorArgumentError):
        call(np.asarray, huge, oracle=oracle)


@pytest.mark.parametrize(
    ("function", "args", "reason"),
    [
        (operator.add, (array(2), array(3)), "sizes 2 and 3 cannot be broadcast"),
        (operator.iadd, (array(2, dtype="i8"), 0.5), "Cannot cast"),
        (operator.add, (array(2, dtype="O"), 1), "booleans and numbers"),
        (operator.mul, (array(2), object()), "type object"),
        (np.sum, (array(2), None, "O"), "booleans or numbers"),
    ],
)
def test_refusals_give_a_reason(function, args, reason):
    with pytest.raises(UnsupportedCallError, match=reason):
        call(function, *args)


def test_inference_neither_warns_nor_makes_old_warnings_repeat():
    with warnings.catch_warnings(record=True) as caught, np.errstate(all="raise"):
        warnings.simplefilter("default")
        for size in (101, 102):
            warnings.warn("once", stacklevel=1)
            call(np.var, array(size), ddof=1)
    assert [str(warning.message) for warning in caught] == ["once"]
