"""A symbolic interpreter of bytecode: a call in, SIR and guards out.

Start at `translation`, then read `interpreter`, `variables` and `trace`.

The whole
    translation, payload, payoff    the entry point, the hand-over to a backend, and if it pays
    breaks, resume, errors          ending early, and the real functions that take over
Instructions
    bytecode                        each version's bytecode as one instruction set
    interpreter, opcodes            the loop, and a handler for each instruction
    frames, loops, nesting          their state, and the limits on unrolling and on deep values
    budget, costs                   the work and the bytes that a translation may take
    real_frames                     code that needs them, for pdb or `exec`
State
    variables, trace                symbolic values, and what examining them assumes
    assumptions, graph, heap        the guards, the statements, and the stores that reads must see
    symbolic, arithmetic, dynamism  sizes and numbers that vary
Python's semantics
    introspection, classes          what a class defines and derives from: unguarded, and guarded
    attributes, attribute_stores    reading attributes, and changing them
    scopes, calls                   globals and cells, and calls of anything
    operators, folding              operators, and pure functions of constants
    containers, made                lists, tuples and dicts, and other builtin objects
Functions written in C
    builtin_calls, rules            calling one, and the table of rules
    *_rules                         the rules, by subject
Array work
    arrays, array_parts             NumPy, by the rules in `guardcache._ops`
    tensors, tensor_inputs, layers  torch and Paddle, through their adapters
    custom_ops                      the user's own operators
"""

from guardcache._executor.python.breaks import Parts
from guardcache._executor.python.resume import Point, entrance
from guardcache._executor.state.budget import Budget
from guardcache._executor.state.dynamism import Dynamism
from guardcache._executor.translation import Refusal, Translation, translate
from guardcache._inspect.bytecode import IS_SUPPORTED

__all__ = [
    "IS_SUPPORTED",
    "Budget",
    "Dynamism",
    "Parts",
    "Point",
    "Refusal",
    "Translation",
    "entrance",
    "translate",
]
