"""Builds a static program of Paddle, with its gradients, and runs it from dygraph mode."""

import contextlib
import inspect
import itertools
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import paddle
from paddle.jit.dy2static.pir_partial_program import PartialProgramLayer

from guardcache.frameworks._paddle.isolation import static_mode, without_autocast
from guardcache.sir import MetaInfo

# Its decorator would also put the threads that start meanwhile in static mode.
_append_backward = inspect.unwrap(PartialProgramLayer._append_backward)
_DRAWS = re.compile(
    r"bernoulli|binomial|dirichlet|dropout|exponential|gaussian|gumbel_softmax|multinomial|poisson"
    r"|randint|randperm|rrelu|standard_gamma|uniform"
)


class _Executable(PartialProgramLayer):  # type: ignore[misc]
    def _create_program(self, is_infer_mode: bool = False) -> Any:
        """Without Paddle's merging of equal expressions, which makes two results share memory."""
        program = self.origin_runnable_program.clone()
        return program if is_infer_mode else _append_backward(self, program)


class ProgramBuilder:
    """Paddle's functions append to this program while `building` lasts."""

    def __init__(self, block: Any) -> None:
        self._block = block
        self._inputs: list[Any] = []

    def input(self, meta: MetaInfo) -> Any:
        if meta.device != paddle.get_device():
            raise TypeError(f"a tensor is on {meta.device}")
        name, place = f"v{len(self._inputs)}", paddle.base.core.Place()
        value = paddle._pir_ops.data(name, _static_shape(meta), meta.dtype, place)
        value.stop_gradient = not meta.requires_grad
        self._inputs.append(value)
        return value

    def conform(self, value: Any, meta: MetaInfo) -> None:
        """Give a result the sizes and the flag that it has in dygraph mode, if it can have them."""
        if not isinstance(value, paddle.pir.Value):
            raise TypeError(f"static mode gives a {type(value).__name__}")
        shape = _static_shape(meta)
        sizes = zip(value.shape, shape, strict=False)
        if value.ndim != meta.ndim or any(given not in (-1, size) for given, size in sizes):
            raise TypeError(f"static mode gives the shape {list(value.shape)}")
        if value.dtype != meta.dtype:
            raise TypeError(f"static mode gives {value.dtype}")
        if list(value.shape) != shape:
            value.set_shape(shape)
        if not any(map(value.is_same, self._inputs)):
            value.stop_gradient = not meta.requires_grad

    def count(self, operator_name: str) -> int:
        return sum(op.name() == operator_name for op in self._block.ops)

    def refuse_draws(self) -> None:
        """In the block of a loop or a branch that is being built, where they cannot be ordered."""
        block = paddle.pir.get_current_insertion_point().block()
        if any(_DRAWS.search(op.name()) for op in block.ops):
            raise TypeError("it draws random numbers")

    def finish(self, outputs: Sequence[Any]) -> Callable[[list[Any]], Sequence[Any]]:
        """A function from the tensors for the inputs to those for `outputs`."""
        self._order_draws()
        executable = _Executable(self._block.program, self._inputs, list(outputs))
        executable.training = not all(value.stop_gradient for value in outputs)
        attributes = executable._prepare_attributes()
        gradients = [each for each in executable.program.x_grad_values if each.initialized()]
        if not all(each.is_dense_tensor_type() for each in gradients):
            raise TypeError("a gradient is sparse")
        lock = threading.Lock()  # two threads could pick the same scope

        def run(tensors: list[Any]) -> Any:
            with lock:
                return executable.run_impl(executable, tensors, (), attributes)

        return run

    def _order_draws(self) -> None:
        """Make each random operator wait for the one before, or threads race for the generator."""
        draws = [op for op in self._block.ops if _DRAWS.search(op.name())]
        for earlier, later in itertools.pairwise(draws):
            operands = [each for each in later.operands() if each.source().initialized()]
            if not operands:
                raise TypeError(f"`{later.name()}` could draw its numbers out of turn")
            paddle.pir.set_insertion_point(later)
            value, zero = operands[-1].source(), earlier.result(0).numel() * 0
            operands[-1].set_source(value + zero.astype(value.dtype))
        paddle.pir.set_insertion_point_to_block_end(self._block)


@contextlib.contextmanager
def building() -> Iterator[ProgramBuilder]:
    with without_autocast(), paddle.enable_grad(), static_mode() as block:
        yield ProgramBuilder(block)


def _static_shape(meta: MetaInfo) -> list[int]:
    return [size if isinstance(size, int) else -1 for size in meta.shape]
