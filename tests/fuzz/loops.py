"""Random numeric programs with loops and branches, under `jit` and as plain Python.

Results must be equal, not just close. Only the rounding of sums may differ on the native backend,
so the programs sum only small whole numbers. If a call raises, the errors and the stores before
them must be equal too.
"""

import functools
import os
import random
import re
import tempfile
import warnings
from collections import Counter
from unittest import mock

import numpy as np

import guardcache
from tests.fuzz.differential import MismatchError, TooSlow, cpu_limit

# A capital word in braces is a rule. `v` and `w` are vectors of N floats, `A` and `B` are N by N,
# `p` has ints of any width, `q` has valid indices, and `z` is complex.
RULES = {
    "INDEX": """{LOOP} ; {LOOP} ; {LOOP} ; {LOOP} - 1 ; 0 ; -1 ; 2 ; N - 1 - {LOOP} ; q[{LOOP}]
        ; {INT} % N ; -{LOOP} ; ({LOOP} + 1) % N""",
    "INT": """{LOOP} ; {LOOP} ; n ; m ; 1 ; 3 ; -2 ; 7 ; int(p[{INDEX}]) ; ({INT} + {INT})
        ; ({INT} * {INT}) ; ({INT} - {INT}) ; ({INT} // 3) ; ({INT} % -5) ; min({INT}, {INT})
        ; max({INT}, {INT}) ; abs({INT}) ; ({INT} ^ {INT}) ; ({INT} >> 1) ; ({INT} << 2)
        ; (-{INT}) ; ({INT} ** 2) ; len(v[{SLICE}]) ; int({TEST}) ; int(np.argmax({VECTOR}))
        ; ({INT} if {TEST} else {INT}) ; int(np.count_nonzero({MASK})) ; int(q[{INDEX}])""",
    "NUMBER": """v[{INDEX}] ; w[{INDEX}] ; A[{INDEX}, {INDEX}] ; B[{INDEX}][{INDEX}] ; s ; t ; 0.5
        ; 2 ; -1.25 ; {LOOP} ; ({NUMBER} {OP} {NUMBER}) ; ({NUMBER} {OP} {NUMBER}) ; abs({NUMBER})
        ; (v[{INDEX}] {DIVIDE} {NUMBER}) ; np.{UNARY}(w[{INDEX}]) ; max({NUMBER}, {NUMBER})
        ; min({NUMBER}, {NUMBER}) ; float({NUMBER}) ; whole({VECTOR}).sum() ; {VECTOR}.max()
        ; np.min({MATRIX}) ; (whole(v[:{LOOP}]) @ whole(A[{INDEX}, :{LOOP}])) ; p[{INDEX}]
        ; whole({MATRIX})[{SLICE}, {SLICE}].sum() ; math.sqrt(abs({NUMBER})) ; (v[{INDEX}] ** 2)
        ; math.atan({NUMBER}) ; (abs(w[{INDEX}]) ** 0.5) ; abs(z[{INDEX}]) ; z[{INDEX}].imag
        ; whole({VECTOR}).mean() ; whole(v)[{MASK}].sum() ; ({INT} / 4) ; ({NUMBER} % 3)
        ; np.float32({NUMBER}) ; np.linalg.norm(whole({VECTOR}))""",
    "TEST": """{NUMBER} {COMPARE} {NUMBER} ; {INT} {COMPARE} {INT} ; {LOOP} % 2 == 0 ; {MASK}.any()
        ; (not {TEST}) ; ({TEST} and {TEST}) ; ({TEST} or {TEST}) ; np.all({MASK})""",
    "VECTOR": """v ; w ; x ; y ; v ; w ; A[{INDEX}] ; B[:, {INDEX}] ; w[::-1] ; np.{UNARY}({VECTOR})
        ; ({VECTOR} {OP} {VECTOR}) ; ({VECTOR} {OP} {VECTOR}) ; ({VECTOR} {OP} {NUMBER})
        ; ({NUMBER} {OP} {VECTOR}) ; ({VECTOR} {DIVIDE} {VECTOR}) ; ({VECTOR} ** 2) ; {VECTOR}[q]
        ; np.where({MASK}, {VECTOR}, {NUMBER}) ; np.{BINARY}({VECTOR}, {VECTOR}) ; {VECTOR}.copy()
        ; whole({MATRIX}).sum(axis={AXIS}) ; {MATRIX}.max(axis={AXIS}) ; ({INTS} * 0.5)
        ; (whole({MATRIX}) @ whole({VECTOR})) ; np.dot(whole({VECTOR}), whole({MATRIX}))
        ; np.roll({VECTOR}, {INT}) ; np.clip({VECTOR}, -1, 2) ; np.sort({VECTOR}) ; A[q, q[::-1]]
        ; np.concatenate([v[{LOOP}:], w[:{LOOP}]]) ; np.full(N, {NUMBER} * 1.0) ; np.zeros(N)
        ; z.real ; np.abs(z) ; {VECTOR}.astype(np.float32) ; np.cumsum({VECTOR}) ; A.diagonal()
        ; np.einsum("ij,j->i", whole({MATRIX}), whole({VECTOR})) ; A.ravel()[N : 2 * N]
        ; np.flip({VECTOR}) ; np.bincount(q, whole({VECTOR}), N)""",
    "MATRIX": """A ; B ; A ; B ; A.T ; B[::-1] ; ({MATRIX} {OP} {MATRIX}) ; ({MATRIX} {OP} {VECTOR})
        ; ({VECTOR}[:, None] {OP} {MATRIX}) ; np.outer({VECTOR}, {VECTOR}) ; np.{UNARY}({MATRIX})
        ; (whole({MATRIX}) @ whole({MATRIX})) ; {MATRIX}[q] ; {MATRIX}[:, q] ; np.triu({MATRIX}, 1)
        ; ({MATRIX} - {MATRIX}.min(axis={AXIS}, keepdims=True)) ; np.roll({MATRIX}, 1, {AXIS})
        ; np.add.outer({VECTOR}, {VECTOR}) ; np.where({MATRIX} > 0, {MATRIX}, {VECTOR})
        ; np.pad({MATRIX}, 1)[2:, :-2] ; np.pad({MATRIX}, 1, mode="edge")[:-2, 2:]""",
    "INTS": """p ; p ; q ; np.arange(N) ; ({INTS} {OP} {INTS}) ; ({INTS} // {INTS}) ; ({INTS} % 5)
        ; ({INTS} * 77) ; ({INTS} >> 1) ; (p << q) ; (~{INTS}) ; ({INTS} & {INTS}) ; abs({INTS})
        ; ({INTS} + {MASK}) ; {MATRIX}.argmin(axis={AXIS}) ; {INTS}.astype(np.int8) ; (p ** 3)""",
    "MASK": """({VECTOR} {COMPARE} {NUMBER}) ; ({INTS} {COMPARE} {INTS}) ; (~{MASK}) ; (v > w)
        ; ({MASK} & {MASK}) ; np.isnan({VECTOR}) ; ({MATRIX} > 0).any(axis={AXIS})""",
    "SLICE": """{LOOP}: ; :{LOOP} ; 1:-1 ; ::2 ; {LOOP}::-1 ; {INT}:{INT} ; {LOOP}:{LOOP} + 3
        ; -{LOOP}: ; {INT}:{INT}:-2 ; ::{LOOP} + 1""",
    "STORE": """v[{INDEX}] {SET} {NUMBER} ; A[{INDEX}, {INDEX}] {SET} {NUMBER} ; s = {NUMBER}
        ; s += {NUMBER} ; t = {NUMBER} ; n = {INT} ; m += {INT} ; n = n * 1000003 + {INT}
        ; x = {VECTOR} ; y = {VECTOR} ; x, y = y, x ; x = {VECTOR} * 1.0 ; w[:] = {VECTOR}
        ; v {UPDATE} {VECTOR} ; x {UPDATE} {NUMBER} ; v[1:] {SET} {VECTOR}[:-1] ; v[1:] += v[:-1]
        ; w[:-1] {SET} w[1:] * 2 ; A[{INDEX}] {SET} {VECTOR} ; B[:, {INDEX}] {SET} {VECTOR}
        ; v[{SAME}] {SET} {VECTOR}[{SAME}] ; A[{SAME}, {SAME}] {SET} {MATRIX}[{SAME}, {SAME}]
        ; w[{SLICE}] {SET} {NUMBER} ; A {UPDATE} {MATRIX} ; B[...] = {MATRIX} ; A -= A[{INDEX}]
        ; v[{MASK}] {SET} {NUMBER} ; k = {MASK}; w[k] {SET} {VECTOR}[k] * 2 ; A[A > 1] = {NUMBER}
        ; k = {MASK}; v[k] = np.sin({VECTOR}[k]) ; t = whole({MATRIX})[{MASK}].sum()
        ; v[q] {SET} {VECTOR} ; np.add.at(w, q, {VECTOR}) ; p[{INDEX}] = {INT} % 100
        ; p[:] = {INTS} ; p {UPDATE} p[::-1] ; p[{INDEX}] += 1 ; z = z * z[::-1] + {VECTOR}
        ; z[{INDEX}] = z[{INDEX}] * z[{INDEX}] + {NUMBER} ; z /= {VECTOR} + 1j
        ; A[[0, {INDEX}]] = A[[{INDEX}, 1]] ; np.multiply({VECTOR}, {VECTOR}, out=w)
        ; v[{INDEX}], v[0] = v[0], v[{INDEX}] ; B[1:-1, 1:-1] = B[2:, 1:-1] + A[1:-1, :-2]""",
    "RISKY": """v[{INT}] = {NUMBER} ; s = A[{INDEX}, {INT}] ; t = 1 / {INT} ; x = v[{INTS}]
        ; v[{SLICE}] = w[{SLICE}] ; s = v[{SLICE}].max() ; p[0] = {INT} ; n = int({NUMBER})
        ; t = math.log({NUMBER}) ; w[{INTS}] = 1 ; p += {INT} ; n = {INT} // {INT}""",
    "RANGE": """N ; N ; 1, N ; N - 1, -1, -1 ; {LOOP} ; {LOOP} + 1, N ; 0, N, 2 ; q[{INDEX}]
        ; min(N, 3)""",
    "OP": "+ ; - ; *",
    "DIVIDE": "/ ; / ; // ; %",
    "SET": "= ; = ; += ; -= ; *=",
    "UPDATE": "+= ; -= ; *=",
    "COMPARE": "< ; > ; <= ; >= ; == ; !=",
    "UNARY": "abs ; negative ; sqrt ; floor ; sin ; tanh ; sign ; rint ; square",
    "BINARY": "maximum ; minimum ; hypot ; fmax",
    "AXIS": "0 ; 1 ; -1",
}
CHOICES = {name: re.split(r"\s+; ", text) for name, text in RULES.items()}
PRELUDE = """
import math
import numpy as np

def whole(a):
    return np.floor(np.minimum(np.maximum(a, -9), 9)) + 0.0
"""
HEAD = """
def function(v, w, A, B, p, q, z, s, n):
    N, t, m, x, y = len(v), 0, 1, v * 2, w"""


class Writer:
    def __init__(self, seed):
        self.random, self.lines = random.Random(seed), []

    def expand(self, text, loops, depth=0):
        def choose(match):
            if match[1] == "LOOP":
                return self.random.choice(loops or ["1", "2"])
            choices = CHOICES[match[1]]
            if self.random.random() < depth / 3:
                choices = [each for each in choices if each.count("{") <= (depth < 4)] or choices
            return self.expand(self.random.choice(choices), loops, depth + 1)

        if "{SAME}" in text:
            text = text.replace("{SAME}", self.expand("{SLICE}", loops, depth))
        return re.sub(r"\{([A-Z]+)\}", choose, text)

    def block(self, indent, loops, in_loop):
        def line(text, deeper=0):
            self.lines.append("    " * (indent + deeper) + self.expand(text, loops, -1))

        for _ in range(self.random.randint(1, 3) + (indent == 1)):
            chance = self.random.random() + (indent - 1) * 0.16
            if chance < 0.4 and len(loops) < 2:
                line(f"for i{indent} in range({{RANGE}}):")
                self.block(indent + 1, [*loops, f"i{indent}"], True)
            elif chance < 0.45:
                line(f"c{indent} = 0")
                line(f"while c{indent} < 3 and {{TEST}}:")
                line(f"c{indent} += 1", 1)
                self.block(indent + 1, [*loops, f"c{indent}"], True)
            elif chance < 0.58:
                line("if {TEST}:")
                self.block(indent + 1, loops, in_loop)
                if self.random.random() < 0.5:
                    line("else:")
                    self.block(indent + 1, loops, in_loop)
            elif in_loop and self.random.random() < 0.1:
                line("if {TEST}:")
                line(self.random.choice(["break", "continue", "return s, t, n, m, x, y, z"]), 1)
            else:
                line("{RISKY}" if self.random.random() < 0.05 else "{STORE}")

    def program(self):
        self.block(1, [], False)
        return "\n".join([HEAD, *self.lines, "    return s, t, n, m, x, y, z"])


def arguments(seed, call):
    """The calls of one seed have the same dtypes. The last has other layouts, or another size."""
    fixed, rng = random.Random(seed), np.random.default_rng([seed, call])
    size, changes_size = fixed.choice([4, 9, 12, 33, 70]), fixed.random() < 0.5
    real, integer = fixed.choice("ddddf"), fixed.choice("llibB")
    size += 2 * (call == 2 and changes_size)
    v, w, *rows = (rng.integers(-24, 24, (2 + 2 * size, size)) / 8).astype(real)
    a, b = np.reshape(rows, (2, size, size))
    if fixed.random() < 0.15:
        v[1], a[2, 1], w[2] = np.nan, np.inf, -0.0
    if (call == 2 and not changes_size) or fixed.random() < 0.2:
        v, w = fixed.choice([(v, v), (v[::-1], w), (a[1], b[:, 2]), (v, np.repeat(w, 2)[::2])])
        a, b = fixed.choice([(a, a), (a.T, b), (a, a.T), (a, np.tile(b, 2)[:, :size])])
    p, q = rng.integers(-9, 100, size).astype(integer), rng.integers(size, size=size)
    return v, w, a, b, p, q, rng.random(size) + 1j * rng.random(size), 1.5, 5


def outcome(function, args):
    try:
        return (*function(*args), *args)
    except (ArithmeticError, IndexError, TypeError, ValueError) as error:
        return type(error), str(error), *args


def is_equal(got, expected):
    if type(got) is not type(expected):
        return False
    if isinstance(got, np.ndarray | np.generic | float):
        same_dtype = np.asarray(got).dtype == np.asarray(expected).dtype
        return same_dtype and np.array_equal(got, expected, equal_nan=True)
    return got == expected


def compare(backend, seed):
    """Raise `MismatchError`, or return counts of what the program exercised."""
    source, world, counts = Writer(seed).program(), {}, Counter()
    exec(PRELUDE + source, world)
    plain = world["function"]
    jitted = guardcache.jit(plain, backend=backend)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        warnings.filterwarnings("error", 'backend="native"')
        for call in range(3):
            try:
                with cpu_limit(1):
                    expected = outcome(plain, arguments(seed, call))
            except (TooSlow, MemoryError):
                return Counter({"programs cut short as too slow in plain Python": 1})
            got = outcome(jitted, arguments(seed, call))
            counts["calls that raised"] += isinstance(expected[0], type)
            for at, pair in enumerate(zip(got, expected, strict=False)):
                if not is_equal(*pair):
                    seen = f"item {at}\njit:   {pair[0]!r}\nplain: {pair[1]!r}"
                    raise MismatchError(f"seed {seed}, call {call}:\n{source}\n{seen}")
    stats = guardcache.stats(jitted)
    text = "\n".join(str(entry.sir) for entry in guardcache.explain(jitted).entries)
    counts["hits"] = stats.hits
    counts["programs without a break"] = int(stats.breaks == 0)
    counts["programs with a block"] = int(bool(re.search(r"^ +(for|while|if) ", text, re.M)))
    counts["programs that ran in C"] = int(bool(re.search("# on native, [1-9]", text)))
    counts["programs that left C"] = int("# left C" in text)
    return counts


def check_native(seed):
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, GUARDCACHE_NATIVE_CACHE=folder),
    ):
        return compare("native", seed)


check_loops = functools.partial(compare, "eager")
