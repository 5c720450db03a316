"""What the executor uses in place of the two steps of a recurrent layer that it cannot follow."""

from typing import Any

import paddle

KERNEL = paddle._C_ops.rnn
INITIAL_STATES = paddle.nn.RNNCellBase.get_initial_states.__code__


def run_network(x: Any, states: Any, weights: Any, lengths: Any, *options: Any) -> Any:
    """The kernel of `LSTM` and its kin in evaluation mode, which needs no state for dropout."""
    unused = paddle.zeros([0], "uint8")
    outputs, _, last = KERNEL(x, states, weights, lengths, unused, *options, True)
    return outputs, *last


def initial_states(cell: Any, batch_ref: Any, shape: Any = None, batch_dim_idx: int = 0) -> Any:
    """`get_initial_states` for one of Paddle's own cells. The real one patches a module."""
    shape = cell.state_shape if shape is None else shape
    if type(shape[0]) is tuple:
        return tuple([initial_states(cell, batch_ref, each, batch_dim_idx) for each in shape])
    return paddle.full([batch_ref.shape[batch_dim_idx], *shape], 0.0, paddle.get_default_dtype())
