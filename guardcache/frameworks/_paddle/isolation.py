"""All the state of Paddle that inference changes for a moment, and puts back."""

import contextlib
from collections.abc import Iterator
from typing import Any

import paddle

from guardcache._support.forks import fork_blocking_lock

_core = paddle.base.core
_pir = paddle.base.libpaddle.pir

# The insertion point of static mode and the generators belong to the whole process.
_lock = fork_blocking_lock()
_own_streams: dict[str, int] = {}  # per device, the index of a generator state of our own


@contextlib.contextmanager
def static_mode() -> Iterator[Any]:
    """Make this thread's operators append to a new block, which is yielded, instead of running.

    `enable_static` and `program_guard` would also switch the threads that start meanwhile, and
    replace the default programs.
    """
    block = (program := paddle.static.Program()).global_block()
    thread_state = vars(paddle.base.framework.global_var)
    tracer = thread_state["_dygraph_tracer_"]
    with _lock:
        insertion_point = _pir.get_current_insertion_point()
        try:
            thread_state["_dygraph_tracer_"] = None
            _core._switch_tracer(None)
            _pir.set_insertion_point_to_block_end(block)
            yield block
        finally:
            _pir.set_insertion_point(insertion_point)
            _core._switch_tracer(tracer)
            thread_state["_dygraph_tracer_"] = tracer
            del program  # it owns the block


@contextlib.contextmanager
def without_autocast() -> Iterator[None]:
    """Unlike `auto_cast(False)`, this touches only the thread's own state."""
    state = _core._get_amp_attrs()
    level, state._amp_level = state._amp_level, _core.AmpLevel.O0
    try:
        yield
    finally:
        state._amp_level = level


@contextlib.contextmanager
def separate_random_stream(devices: set[str]) -> Iterator[None]:
    """Make random operators draw from a stream that nobody else uses.

    Rewinding the real stream instead would repeat what another thread drew meanwhile.
    """
    with _lock, contextlib.ExitStack() as stack:
        for device in devices | {"cpu"}:
            generator = _generator(device)
            stack.callback(generator.set_state_index, generator.get_state_index())
            if device not in _own_streams:
                _own_streams[device] = generator.register_state_index(generator.get_state())
                generator.seed()
            generator.set_state_index(_own_streams[device])
        yield


def _generator(device: str) -> Any:
    kind, _, index = device.partition(":")
    if kind == "cpu":
        return _core.default_cpu_generator()
    if kind == "gpu":
        return _core.default_cuda_generator(int(index))
    if kind == "xpu":
        return _core.default_xpu_generator(int(index))
    return _core.default_custom_device_generator(_core.CustomPlace(kind, int(index)))
