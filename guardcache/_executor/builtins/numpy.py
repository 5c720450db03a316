"""Rules for the parts of NumPy that are more, or less, than one statement."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from guardcache._executor.arrays import ndarrays
from guardcache._executor.arrays.array_parts import FLAT_RULES
from guardcache._executor.errors import Unsupported
from guardcache._executor.python import attributes, spans
from guardcache._executor.python.builtin_calls import RULES, ZERO, Rule
from guardcache._executor.python.containers import span_of, unpack
from guardcache._executor.python.folding import fold
from guardcache._executor.python.operators import binary, get_item, truth
from guardcache._executor.state.class_facts import inherits
from guardcache._executor.state.rules import CALLS, Arguments, Keywords
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    Class,
    Constant,
    GraphValue,
    Instance,
    Number,
    Sequence,
    Span,
    Variable,
    new_tuple,
)
from guardcache._inspect.lookup import is_one_of
from guardcache.core import ExternVarExprNode
from guardcache.sir import ValueKind


def _attribute_rule(function: Callable[..., object], name: str) -> Rule:
    def rule(trace: Trace, subject: Variable, /) -> Variable:
        subject = trace.symbolic(subject)
        if isinstance(subject, GraphValue) and subject.meta.kind is not ValueKind.NUMBER:
            return attributes.load_attribute(trace, subject, name)
        return fold(trace, function, _of_the_same_type(trace, subject))

    return rule


def _of_the_same_type(trace: Trace, subject: Variable) -> Variable:
    """For a graph value, a constant that does as well in a question about types."""
    subject = trace.symbolic(subject)
    if isinstance(subject, Number):
        return Constant(type(subject.value)(1))
    if not isinstance(subject, GraphValue):
        return subject
    ndarrays.assume_dtype(trace, subject)
    meta = subject.meta
    if meta.kind is ValueKind.NUMBER:
        return Constant(meta.python_type(1))
    # The dtype of a string scalar goes by its length.
    fill = "1" * meta.dtype.itemsize if meta.dtype.kind in "SU" else 1
    example = np.full((1,) * meta.ndim, fill, meta.dtype)
    return Constant(example if meta.kind is ValueKind.ARRAY else example[()])


def _type_query(function: Callable[..., object]) -> Callable[..., Variable]:
    def rule(trace: Trace, /, *subjects: Variable, **options: Variable) -> Variable:
        examples = [_of_the_same_type(trace, subject) for subject in subjects]
        return fold(trace, function, *examples, **options)

    return rule


def _result_type(trace: Trace, /, *subjects: Variable) -> Variable:
    # Alone, a Python int gets its dtype by its value.
    if len(subjects) == 1 and trace.class_of(subjects[0]).value is int:
        return fold(trace, np.result_type, *subjects)
    return _type_query(np.result_type)(trace, *subjects)


def _grid_item(trace: Trace, grid: Variable, key: Variable, /) -> Variable:
    grid = trace.examine(grid)
    if not isinstance(grid, Instance) or grid.source is None:
        raise Unsupported("the grid is neither np.mgrid nor np.ogrid")
    trace.assume.identical(grid.source, grid.value)
    trace.known(attributes.load_attribute(trace, grid, "sparse"))
    return ndarrays.apply(trace, type(np.mgrid).__getitem__, Constant(grid.value), key)


def _naming_results(function: Callable[..., object]) -> Rule:
    """For a function that may give a named tuple, whose class has to be guarded like any other."""

    def rule(trace: Trace, /, *args: Variable, **kwargs: Variable) -> Variable:
        result = ndarrays.apply(trace, function, *args, **kwargs)
        if not isinstance(result, Sequence):
            return result
        kind = result.cls.value
        cls = trace.examine(trace.read(ExternVarExprNode(kind.__name__, kind)))
        if not isinstance(cls, Class) or not trace.is_named_tuple(cls):
            raise Unsupported(f"{kind.__name__} is not a named tuple")
        return Sequence(cls, result.items)

    return rule


def _kind_query(function: Callable[..., object]) -> Rule:
    def rule(trace: Trace, subject: Variable, /) -> Variable:
        subject = trace.symbolic(subject)
        if isinstance(subject, Sequence) and isinstance(subject.cls, Constant):
            return Constant(function(()))
        return _type_query(function)(trace, subject)

    return rule


def _array(trace: Trace, /, *args: Variable, **options: Variable) -> Variable:
    """SciPy says whether to copy with a member of NumPy's enum."""
    mode = trace.examine(options["copy"]) if "copy" in options else None
    if isinstance(mode, Instance) and mode.source and mode.cls.value is _COPY_MODE:
        trace.assume.identical(mode.source, mode.value)
        options["copy"] = Constant({"ALWAYS": True, "NEVER": False}.get(mode.value.name))
    return ndarrays.apply(trace, np.array, *args, **options)


def _indices(trace: Trace, shape: list[Variable]) -> Span:
    ranges = [span_of(trace, trace.call(Constant(range), size)) for size in shape]
    return spans.product(trace, [each for each in ranges if each])


def _items_with_indices(trace: Trace, array: Variable) -> Span:
    indices = _indices(trace, unpack(trace, attributes.load_attribute(trace, array, "shape")))
    return spans.mapped(indices, lambda at: new_tuple([at, get_item(trace, array, at)]))


def _is_size(trace: Trace, size: Variable) -> bool:
    size = trace.symbolic(size)
    is_int = isinstance(size, Constant | Number) and type(size.value) is int
    return is_int and truth(trace, binary(trace, operator.ge, size, ZERO))


@CALLS.register_for(Class)
def _walk_over_indices(
    trace: Trace, cls: Variable, args: Arguments, kwargs: Keywords
) -> Variable | None:
    """`np.ndindex` and `np.ndenumerate`, whose own code uses iterators that have no rule."""
    assert isinstance(cls, Class)
    if kwargs or not args or not is_one_of(cls.value, (np.ndindex, np.ndenumerate)):
        return None
    if not all(inherits(trace, cls, name, cls.value) for name in _ITERATOR_METHODS):
        return None
    first = trace.symbolic(args[0])
    if cls.value is np.ndenumerate:
        is_array = len(args) == 1 and isinstance(first, GraphValue) and first.meta.ndim
        return spans.iterator(trace, _items_with_indices(trace, first)) if is_array else None
    is_tuple = len(args) == 1 and isinstance(first, Sequence) and not first.is_list
    shape = unpack(trace, first) if is_tuple else list(args)
    if shape and all(_is_size(trace, each) for each in shape):
        return spans.iterator(trace, _indices(trace, shape))
    return None


_ITERATOR_METHODS = ("__init__", "__iter__", "__next__")
_COPY_MODE = getattr(np, "_CopyMode", None)
_TYPE_QUERIES: tuple[Any, ...] = (np.iscomplexobj, np.isrealobj, np.can_cast, np.promote_types)
_WITH_NAMED_RESULTS = (np.linalg.eigh, np.linalg.qr, np.linalg.slogdet, np.linalg.svd)

RULES |= {
    np.ndim: _attribute_rule(np.ndim, "ndim"),
    np.shape: _attribute_rule(np.shape, "shape"),
    np.size: _attribute_rule(np.size, "size"),
    np.result_type: _result_type,
    np.array: _array,
    **FLAT_RULES,
    np.isscalar: _kind_query(np.isscalar),
    np.iterable: _kind_query(np.iterable),
    type(np.mgrid).__getitem__: _grid_item,
    **{function: _type_query(function) for function in _TYPE_QUERIES},
    **{function: _naming_results(function) for function in _WITH_NAMED_RESULTS},
}
