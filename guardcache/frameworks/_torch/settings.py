"""The functions through which torch's Python code reads and changes its settings.

`no_grad`, `autocast` and the like are written in terms of these, and are simply inlined.
"""

import re
from collections.abc import Callable
from typing import Any

import torch

from guardcache.frameworks.modes import ModeRule, Modes, Setting, reads, writes

_SWITCHES = (
    (torch.is_grad_enabled, torch._C._set_grad_enabled),
    (torch.is_autocast_enabled, torch.set_autocast_enabled),
    (torch.get_autocast_dtype, torch.set_autocast_dtype),
    (torch.is_autocast_cache_enabled, torch.set_autocast_cache_enabled),
)
_READERS = re.compile(
    r"_get_\w+_(enabled|sdp_enabled)|_get_deterministic_algorithms|_get_privateuse1_backend_name"
    r"|_is_tracing|_get_tracing_state|_is_torch_function_mode_enabled|_is_autocast_available"
    r"|_len_torch_(function|dispatch)_stack|_are_functorch_transforms_active|is_anomaly_enabled"
    r"|is_inference_mode_enabled|get_default_dtype|get_num_threads|_\w+_isCurrentStreamCapturing"
)


def autocast_depth() -> int:
    """How many autocast blocks are open. torch tells only those who open or close one."""
    torch.autocast_increment_nesting()
    return int(torch.autocast_decrement_nesting())


def _set_autocast_depth(depth: int) -> None:
    steps = depth - autocast_depth()
    for _ in range(abs(steps)):
        (torch.autocast_increment_nesting if steps > 0 else torch.autocast_decrement_nesting)()


_DEPTH = Setting(autocast_depth, _set_autocast_depth)


def _nest(step: int) -> ModeRule:
    def rule(modes: Modes) -> Any:
        modes[_DEPTH] += step
        return modes[_DEPTH]

    return rule


def _clear_cache(modes: Modes) -> None:
    modes.has_effect = True


def _autocast_device(rule: ModeRule, count: int) -> ModeRule:
    """Give a setting one spelling. Without a device, these functions mean "cuda"."""
    return lambda modes, *args: rule(modes, *(args if len(args) == count else ("cuda", *args)))


def _any_autocast(modes: Modes) -> bool:
    if any(setting.read is torch.is_autocast_enabled for setting in modes.changes):
        raise TypeError("it is asked inside an autocast block")
    return bool(modes[Setting(torch._C._is_any_autocast_enabled)])


def mode_functions() -> dict[Callable[..., Any], ModeRule]:
    found = {
        read: reads(read)
        for name, read in vars(torch._C).items()
        if _READERS.fullmatch(name) and not isinstance(read, type)  # a class stands in for a GPU's
    }
    for read, write in _SWITCHES:
        found |= {read: reads(read, write), write: writes(read, write)}
    for count, function in enumerate(_SWITCHES[1], 1):
        found[function] = _autocast_device(found[function], count)
    return found | {
        torch.autocast_increment_nesting: _nest(1),
        torch.autocast_decrement_nesting: _nest(-1),
        torch._C._log_api_usage_once: lambda modes, name: None,  # `Module.__init__` calls it
        torch.clear_autocast_cache: _clear_cache,
        torch._C._is_any_autocast_enabled: _any_autocast,
    }
