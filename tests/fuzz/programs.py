"""Seeded random programs: branches, loops, closures, aliasing, updates, breaks and exceptions."""

import random
import textwrap

PRELUDE = """
import contextlib
import numpy as np

GAIN, COUNT, TABLE = 2.0, 0, {"a": 1, "b": 2}
WEIGHTS = np.array([1.0, -2.0, 0.5])
opaque = (lambda value: value).__call__

class Box:
    shared = 3
    def __init__(self, gain):
        self.gain, self.count = gain, 0
    @property
    def doubled(self):
        return self.gain * 2
    def apply(self, x, k=1):
        self.count += 1
        return x * self.gain + k

def shifted(x, k=1, *, by=2):
    return x + k * by

def noisy(x, log):
    y = x * 2
    log.append(float(y.sum()))
    return y - 1 if y.sum() > 0 else y + 1
"""

# A capital in braces stands for a random piece: A array, N number, C condition, B indented block,
# V array variable, K number variable, O object.
GRAMMAR = {
    "V": ["x", "y", "z"],
    "K": ["n", "m"],
    "O": ["box", "other"],
    "A": [
        *("{V}", "{V}", "{V}", "({A} + {A})", "({A} * {N})", "({N} - {A})", "(-{A})", "{V}[::-1]"),
        *("np.abs({A})", "np.where({A} > {N}, {A}, {N})", "({A} - {A}.mean())", "{A}.copy()"),
        *("({A} * WEIGHTS[1])", "np.zeros_like({A})", "np.cumsum({A})", "shifted({A}, by={N})"),
        *("shifted(*[{A}, {N}])", "{O}.apply({A})", "Box({N}).apply({A}, k={N})", "opaque({A})"),
        *("noisy({A}, log)", "({A} if {C} else {A})", "sum({A} * i for i in range(1, 3))"),
        *("[{A} + i for i in (1, 2)][-1]", "(lambda u: u * {N})({A})", "{A}.clip({N}, opaque(9))"),
        "np.ones(len({V}))",
    ],
    "N": [
        *("{K}", "{K}", "1", "2", "-0.0", "0.5", "GAIN", "COUNT", "{O}.gain", "{O}.doubled"),
        *("{O}.shared", "{O}.count", "len({V})", "len(log)", "{V}.shape[0] // 2", "({N} + {N})"),
        *("({N} * {N})", "(6 // {N})", "min({N}, {N})", "TABLE['a']", "TABLE.get('c', 4)"),
        *("sum(TABLE.values())", "opaque({N})", "{V}[0]", "float({V}.sum())", "int({C})"),
    ],
    "C": [
        *("{N} > {N}", "{K} == 1", "({A}.sum() > 0)", "({C} and {C})", "({C} or {C})", "(not {C})"),
        *("{V} is {V}", "box is other", "'c' in TABLE", "bool(log)", "isinstance({K}, int)"),
        *("{V}.dtype == np.float32", "0 < {N} < 3", "opaque(True)", "hasattr({O}, 'extra')"),
    ],
    "S": [
        *("{V} = {A}", "{V} = {A}", "{V} += {A}", "{V}[1:] = {A}[:-1]", "{V}[{K}] = {N}"),
        *("{K} = {N}", "{K} += 1", "{V}, {V} = {V}, {A}", "{O}.gain = {N}", "{O}.extra = {A}"),
        *("COUNT += 1", "TABLE['c'] = {N}", "TABLE.pop('c', None)", "log.append({N})"),
        *("log.append({A})", "np.add({A}, 1, out={V})", "bump()", "opaque(bump)()", "{A}"),
        *("if {C}:{B}", "if {C}:{B}\nelse:{B}", "if {C}:\n    return {A}, {N}"),
        *("for i in range(3):{B}", "for {K} in (0, 1):{B}", "for key in sorted(TABLE):{B}"),
        "for i, j in enumerate([1, 2]):{B}\n    if {C}:\n        break\nelse:{B}",
        "for i in range(2):\n    if {C}:\n        continue{B}",
        "while fuel and fuel.pop() and {C}:{B}",
        "try:{B}\nexcept (IndexError, ZeroDivisionError):{B}",
        "try:{B}\nfinally:\n    log.append('done')",
        "with contextlib.suppress(ValueError):{B}",
        "if {C}:\n    raise ValueError({K})",
    ],
}  # fmt: skip
LEAVES = {"A": 3, "N": 10, "C": 2, "S": 19}  # how many of the first choices end quickly
MAX_DEPTH = 4

FUNCTION = """
def function(x, y, n, box, other, log):
    global COUNT
    z, m, fuel = x * 1, 2, [1, 2, 3]
    def bump():
        nonlocal m
        m += 1
{body}
    return x, {result}, n, m
"""


class Writer(dict):
    def __init__(self, seed):
        self.random, self.depth = random.Random(seed), 0

    def __missing__(self, kind):
        if kind == "B":
            return "\n" + self.block(self.random.randint(1, 2))
        choices = GRAMMAR[kind]
        if self.depth >= MAX_DEPTH:
            choices = choices[: LEAVES.get(kind)]
        self.depth += 1
        text = self.random.choice(choices).format_map(self)
        self.depth -= 1
        return text

    def block(self, length):
        return textwrap.indent("\n".join(self["S"] for _ in range(length)), "    ")


def write_program(seed):
    writer = Writer(seed)
    return PRELUDE + FUNCTION.format(
        body=writer.block(writer.random.randint(2, 6)), result=writer["A"]
    )


CHANGES = [
    *("pass",) * 6,
    *("GAIN = 3", "GAIN = -0.0", "TABLE['c'] = 5", "TABLE['a'] = TABLE.pop('a') + 1"),
    *("Box.shared = 4.0", "box.shared = 1", "box.gain = True", "other = box", "other = Box(2)"),
    *("Box.doubled = 7", "Box.apply = lambda self, x, k=2: x - k", "shifted.__defaults__ = (5,)"),
    *("shifted = lambda x, k=0, by=0: x * by", "abs = len", "min = max", "n += 1", "n = 1.0"),
    *("n = 0", "size += 1", "size = 1", "dtype = 'f4'", "dtype = 'i8'", "sign = -sign"),
    *("alias = 'same'", "alias = 'view'", "alias = None", "WEIGHTS[1] += 1"),
]  # fmt: skip
START = "box, other, n, size, dtype, sign, alias = Box(2), Box(0.5), 1, 3, 'f8', 1, None"
CALL = """
x = (np.arange(size) * sign).astype(dtype)
y = {None: x + 1, "same": x, "view": x[::-1]}[alias]
log = []
try:
    result = function(x, y, n, box, other, log)
    result = result, [result[0] is x, result[1] is y]
except Exception as error:
    result = type(error), str(error)
seen = result, x, y, log, vars(box), vars(other), COUNT, TABLE
"""


def write_changes(seed, count):
    return ["pass", "pass", *random.Random(seed).choices(CHANGES, k=count - 2)]
