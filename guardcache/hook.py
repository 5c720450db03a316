"""The frame hook, which lets a framework intercept calls of undecorated functions."""

from guardcache.core.hook.evaluator import has_custom_getattro, set_eval_frame
from guardcache.core.hook.selection import (
    eval_frame_no_skip_codes,
    eval_frame_skip_file_prefix,
    sot_set_with_graph,
    sot_setup_codes_with_graph,
)

__all__ = [
    "eval_frame_no_skip_codes",
    "eval_frame_skip_file_prefix",
    "has_custom_getattro",
    "set_eval_frame",
    "sot_set_with_graph",
    "sot_setup_codes_with_graph",
]
