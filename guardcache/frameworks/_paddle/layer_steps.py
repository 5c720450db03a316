"""What the executor uses in place of those steps of Paddle's own layers that it cannot follow."""

from collections.abc import Callable
from typing import Any

import paddle
from paddle import _C_ops, _legacy_C_ops

_Function = Callable[..., Any]

INITIAL_STATES = paddle.nn.RNNCellBase.get_initial_states.__code__


def initial_states(cell: Any, batch_ref: Any, shape: Any = None, batch_dim_idx: int = 0) -> Any:
    """`get_initial_states` for one of Paddle's own cells. The real one patches a module."""
    shape = cell.state_shape if shape is None else shape
    if type(shape[0]) is tuple:
        return tuple([initial_states(cell, batch_ref, each, batch_dim_idx) for each in shape])
    return paddle.full([batch_ref.shape[batch_dim_idx], *shape], 0.0, paddle.get_default_dtype())


def _run_rnn(x: Any, states: Any, weights: Any, lengths: Any, *options: Any) -> Any:
    unused = paddle.zeros([0], "uint8")
    outputs, _, last = _C_ops.rnn(x, states, weights, lengths, unused, *options, True)
    return outputs, *last


def _rnn(run: _Function, *args: Any) -> Any:
    *operands, _ = args[:5]  # the state of the dropout, a tensor without memory
    *options, is_test = args[5:]
    if not is_test:  # which needs that state. The break makes the whole layer one statement.
        return _C_ops.rnn(*args)
    outputs, *last = run(*operands, *options)
    return outputs, None, last


def _run_batch_norm(*args: Any) -> Any:
    return (_C_ops.batch_norm if paddle.in_dynamic_mode() else _C_ops.batch_norm_)(*args)[0]


def _batch_norm(run: _Function, *args: Any) -> Any:
    return run(*args), None, None, None, None, None


def _unary(run: _Function, x: Any) -> Any:
    return run(x)


# For each kernel that a layer calls directly: a function that gives as much of its result as the
# layer uses, and the operator which that function gets as `run`.
KERNELS: dict[object, tuple[_Function, _Function]] = {
    _C_ops.rnn: (_rnn, _run_rnn),
    _C_ops.batch_norm: (_batch_norm, _run_batch_norm),
    _C_ops.square: (_unary, paddle.square),
    _legacy_C_ops.relu: (_unary, paddle.nn.functional.relu),
}
CALLERS = ("paddle.nn.layer.", "paddle.base.dygraph_utils")
OPERATORS: dict[str, _Function] = {"paddle.rnn": _run_rnn, "paddle.batch_norm": _run_batch_norm}
