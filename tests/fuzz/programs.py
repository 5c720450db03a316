"""Python and NumPy: branches, loops, closures, aliasing, updates, breaks and exceptions."""

import dataclasses
import enum
from collections import namedtuple

from tests.fuzz.grammar import Language

# Slow to make and never changed, so all worlds share them.
Pair = namedtuple("Pair", "first second")
Mode = enum.Enum("Mode", "FAST SLOW")
Point = dataclasses.make_dataclass("Point", ["left", "right"])

PRELUDE = """
import abc, collections, contextlib, functools, itertools, math, operator, types
import numpy as np
from tests.fuzz.programs import Mode, Pair, Point

GAIN, COUNT, FLAG, TABLE, TAGS = 2.0, 0, 1, {"a": 1, "b": 2}, {"a"}
TALLY = collections.defaultdict(int)
WEIGHTS = np.array([1.0, -2.0, 0.5])
CONFIG = types.SimpleNamespace(depth=2, name=np.str_("a"))
MODE, RATES = Mode.FAST, {Mode.FAST: 2, Mode.SLOW: 3}
opaque = (lambda value: value).__call__
activate, build, cast, part = np.abs, dict.fromkeys, np.float32, slice(1, None)

class Root: pass
class Base(Root):
    def offset(self):
        return 1
class Side(Root):
    def offset(self):
        return 5

class Box(Base):
    shared = 3
    def __init__(self, gain):
        self.gain, self.count = gain, 0
    @property
    def doubled(self):
        return self.gain * 2
    @functools.cached_property
    def first_gain(self):
        return self.gain
    def apply(self, x, k=1):
        self.count += 1
        return x * self.gain + k
    def offset(self):
        return super().offset() + 1

class Crate(Box):
    shared = 7
    def __getattr__(self, name):
        if name != "extra":
            raise AttributeError(name)
        return 4
    def __bool__(self):
        return self.gain > 1

# Under the metaclass `type`, a call that CPython 3.13 has specialized ignores abstractness.
class Task(Box, abc.ABC): pass

class Slotted:
    __slots__ = ("level",)

class Scope:
    def __enter__(self):
        TABLE["b"] = 0
        return 2
    def __exit__(self, kind, error, traceback):
        TABLE["b"] = 2
        return kind is KeyError

def shifted(x, k=1, *, by=2):
    return x + k * by

def noisy(x, log):
    y = x * 2
    log.append(float(y.sum()))
    return y - 1 if y.sum() > 0 else y + 1

def multiples(x, count):
    for i in range(count):
        yield x * i

def make_counter(step):
    total = 0
    def advance():
        nonlocal total
        total += step
        return total
    return advance, lambda: total

def set_cell(function, name, value):
    function.__closure__[function.__code__.co_freevars.index(name)].cell_contents = value

def arrange(array, layout):
    if layout == "strided" and array.ndim:
        return np.repeat(array, 2, axis=0)[::2]
    array = np.array(array, order="F" if layout == "F" else "C")
    array.flags.writeable = layout != "frozen"
    return array

advance, peek = make_counter(1)
box, other, slotted, Kind = Box(2), Box(0.5), Slotted(), Box
slotted.level, method, CROWD = 1, box.apply, [Box(i) for i in range(8)]
n, size, rank, dtype, layout, sign, alias = 1, 3, 1, "f8", "C", 1, None
items, options, keywords, errors, raised = [1, 2], {"k": 2}, {}, "ignore", 0
bound = functools.partial(shifted, by=3)
"""

FUNCTION = """
def enclose(rate):
  def function(x, y, n, box, other, log, items, options, scale=2, **rest):
    global COUNT
    nonlocal rate
    z, m, fuel = {Z}, 2, [1, 2, 3]
    def bump():
        nonlocal m
        m += 1
{body}
    return x, {result}, n, m
  return function
function = original = enclose(3)
"""

# A array, N number, C condition, S statement, V array variable, K number variable, O object,
# D dict, L list, E exception, Z the first `z`.
# No number may square itself, or a loop would never end.
LEAVES = {
    "V": ["x", "y", "z"],
    "Z": ["x * 1", "x * 1", "y", "x[...]"],
    "K": ["n", "m"],
    "O": ["box", "other"],
    "D": ["TABLE", "TABLE", "options", "rest"],
    "L": ["items", "items", "log"],
    "E": ["ValueError", "KeyError", "(IndexError, ZeroDivisionError)", "Exception", "NameError"],
    "A": ["{V}"],
    "N": [
        *("{K}", "{K}", "{K}", "{K}", "1", "2", "-0.0", "0.5", "GAIN", "COUNT", "rate", "scale"),
        *("{O}.gain", "{O}.doubled", "{O}.shared", "{O}.count", "{O}.offset()", "slotted.level"),
        *("len({V})", "{V}.shape[0] // 2", "{V}.ndim", "{V}.size", "{V}.itemsize", "len({L})"),
        *("len({D})", "len(TAGS)", "TABLE['a']", "{D}.get('c', 4)", "sum({D}.values())"),
        *("items[0]", "items[-1]", "sum(items)", "advance()", "peek()", "RATES[MODE]"),
        *("TALLY['c']", "TALLY.get('c', 3)", "len(build('ab'))", "Kind.shared", "Kind(1).gain"),
        "(CONFIG.depth + np.result_type(CONFIG.name).itemsize)",
        *("{O}.first_gain", "items[{K} % 2]", "items.count({K})"),
        "vars({O})['gain']",
    ],
    "C": [
        *("{K} == 1", "{K} > 1", "{K} * 0.5 < 1", "{K} % 2", "FLAG", "{O}", "{L}", "{D}"),
        *("{V} is {V}", "box is other", "'c' in {D}", "'c' in TAGS", "'c' in TALLY"),
        *("{K} in items", "isinstance({K}, int)", "isinstance({O}, Side)", "type({O}) is Kind"),
        *("hasattr({O}, 'extra')", "hasattr(slotted, 'level')", "MODE is Mode.FAST"),
        *("{V}.dtype == np.float32", "{V}.flags.c_contiguous", "{V}.flags.writeable"),
        *("len({V}) > 3", "len({V}) == len({V})", "len({V}) != {K}", "{V}.shape == {V}.shape"),
        *("issubclass(Kind, Side)", "6 // {K} > 2"),
    ],
    "S": [
        *("{V} = {A}", "{V} = {A}", "{V} = {A}", "{V} += {A}", "{V}[1:] = {A}[:-1]", "{A}"),
        *("{V}[{K}] = {N}", "{V}[{V} > {N}] = 0", "np.add({A}, 1, out={V})", "{V}.sort()"),
        *("{K} = {N}", "{K} = {N}", "{K} += 1", "{V}, {V} = {V}, {A}", "{K}, *_ = items"),
        *("{O}.gain = {N}", "{O}.extra = {A}", "slotted.level = {N}", "Box.shared = {N}"),
        *("COUNT += 1", "rate = {N}", "bump()", "opaque(bump)()", "{D}['c'] = {N}"),
        *("{D}.pop('c', None)", "{D}.setdefault('c', {N})", "{D}.update(d={N})"),
        *("log.append({N})", "log.append({A})", "log.append(list({D}))", "log.extend(items)"),
        *("log.append(bool({C}))", "log.append(bool({C}))", "log.append(f'{{n}} {{m!r}}')"),
        *("items[0] = {N}", "{L}.reverse()", "TALLY['c'] += 1", "CONFIG.depth = {N}"),
        *("{V} *= {N}", "{V}.fill({N})", "{V}.T[...] = {A}", "{V}[[0, {K}]] += 1", "{V} = {V}[1:]"),
        *("{L}.insert({K}, {N})", "items.insert(0, items.pop())", "box.extra = 1; del box.extra"),
        "if 'c' in TABLE:\n    del TABLE['c']",
        *("items += ({N},)", "{L}[:1] = [{N}]", "box, other = other, box", "options = TABLE"),
        *("box.gain = {N}; {K} = other.gain", "TABLE['k'] = {N}; {K} = options.get('k', 0)"),
    ],
}  # fmt: skip
BRANCHES = {
    "A": [
        *("({A} + {A})", "({A} * {N})", "({A} * {N})", "({N} - {A})", "({A} / {N})", "(-{A})"),
        *("{V}[::-1]", "{A}.T", "{A}.copy()", "{A}.astype(cast)", "np.asarray({A})"),
        *("np.abs({A})", "activate({A})", "np.where({A} > {N}, {A}, {N})", "({A} - {A}.mean())"),
        *("({A} * WEIGHTS[1])", "np.zeros_like({A})", "np.cumsum({A}, axis=0)"),
        *("np.ones(len({V}))", "np.arange({V}.shape[-1])", "({A} + len({V}[part]))"),
        *("({A} + len({V}[{K}:]))", "{V}.reshape(-1).reshape({V}.shape)"),
        *("np.stack([{A}, {V}])[0]", "({A} ** {N})", "({A} @ {V} + {V})", "({A} - {V}.var())"),
        *("{A}[None][0]", "{A}.real", "{A}.ravel()", "np.roll({A}, {K})"),
        *("np.maximum({A}, {A}.max())", "bound({A})", "Point({N}, {A}).right", "(z := {A})"),
        "np.full({V}.shape, {N})",
        *("functools.reduce(operator.add, items, {A})", "[*map(activate, ({A}, {V}))][0]"),
        *("np.concatenate([{A}, {A}])[::2]", "{A}.clip({N}, opaque(9))", "opaque({A})"),
        *("shifted({A}, by={N})", "shifted(*[{A}, {N}])", "shifted({A}, **options)"),
        *("{O}.apply({A})", "method({A})", "Kind({N}).apply({A}, k={N})", "noisy({A}, log)"),
        *("({A} if {C} else {A})", "({A} + 1 if {C} else {A})", "(lambda u: u * {N})({A})"),
        *("sum({A} * i for i in range(1, 3))", "[{A} + i for i in items][-1]"),
        *("sum(multiples({A}, 3))", "Pair({A}, {N}).first", "{{'u': {A}, **{D}}}['u']"),
    ],
    "N": [
        *("({N} + {N})", "({N} - {N})", "({N} * {N} % 97)", "({N} * GAIN)", "(6 // {N})"),
        *("(1.0 / {N})", "2 ** ({K} % 3 - 1)", "min({N}, {N})", "abs({N})", "math.sqrt({N})"),
        *("int({N})", "opaque({N})", "{V}[0]", "float({V}.sum())", "int(bool({C}))"),
        *("getattr({O}, 'bias', {N})", "({N} if {C} else {N})", "({N} or {N})"),
        *("round({N})", "divmod({N}, {N})[1]", "max(items, default={N})", "(int({N}) >> 1)"),
        *("sorted([{N}, {N}])[0]", "len(range({K} % 5))", "{{k: {N} for k in 'ab'}}['b']"),
    ],
    "C": [
        *("{N} > {N}", "{N} == {N}", "0 < {N} < 3", "({A}.sum() > 0)", "opaque(True)"),
        *("({C} and {C})", "({C} or {C})", "(not {C})", "any(i > {N} for i in items)"),
    ],
    "S": [
        *("if {C}:{B}", "if {C}:{B}", "if {C}:{B}\nelse:{B}", "if {C}:\n    return {A}, {N}"),
        *("for i in range(2):{B}", "for {K} in (0, 1):{B}", "for key in sorted({D}):{B}"),
        *("for {K} in tuple(items):{B}", "for key, {K} in options.items():{B}"),
        "for i, j in enumerate([1, 2]):{B}\n    if {C}:\n        break\nelse:{B}",
        "for i in range(2):\n    if {C}:\n        continue{B}",
        "for i, each in enumerate(CROWD):\n    each.mark = i\nm = sum(e.mark for e in CROWD)",
        "for {K}, i in zip(reversed(items), itertools.count()):{B}",
        "for {V} in multiples({A}, 2):{B}",
        "for i in range({K} % 3):{B}",
        "while fuel and fuel.pop() and {C}:{B}",
        "try:{B}\nexcept {E}:{B}",
        "try:\n    {K} = 6 // {N}\nexcept {E} as error:\n    log.append(str(error))\nelse:{B}",
        "try:\n    m = 6 / n\nexcept ZeroDivisionError:{B}",
        "try:{B}\nfinally:\n    log.append('done')",
        *("with contextlib.suppress(ValueError):{B}", "with Scope() as {K}:{B}"),
        *("if {C} and {C}:\n    raise ValueError({K})", "assert {C} or {C}, {N}"),
        "match items:\n    case [{K}, _]:\n        bump()\n    case [_, _, *_]:\n        z = {A}",
    ],
}  # fmt: skip


def each(name, *values):
    return [f"{name} = {value}" for value in values]


CHANGES = {
    "": each("size", 0, 1, 2, 3, 4, 4, 5, 5, "size + 1") + each("rank", 0, 1, 1, 2, 3),
    "[xyz]": each("dtype", *map(repr, ["f8", "f4", "f2", "i8", "i1", "u1", "?", "c16", ">f8"])),
    r"[xy]\b": [*each("alias", None, "'same'", "'view'", "'longer'", "'row'"), "sign = -sign"],
    r"[/*@]|mean|var": each("errors", "'ignore'", "'raise'"),
    r"flags|reshape|\+=": each("layout", "'C'", "'F'", "'strided'", "'frozen'"),
    r"\bn\b": each("n", 0, 0, 1, 2, 3, 4, -1, 1.0, 0.0, True, "np.int64(2)", "2**70", "math.nan"),
    r"len\([xyz]|shape|size": each("size", 2, 3, 4, 5) + each("alias", None, "'longer'"),
    "GAIN": [*each("GAIN", 3, 2.0, 0.0, -0.0, "np.float32(2)"), "globals().pop('GAIN', 0)"],
    "FLAG": each("FLAG", 0, 1, 2, 0.0, "''", "'on'", None),
    "rate": [f"set_cell(original, 'rate', {value})" for value in (3, 4, 3.0)],
    "scale|rest": each("keywords", {}, {"scale": 3}, {"c": 1}, {"c": 1, "d": 2}, {"d": 2, "c": 1}),
    "scale": each("original.__defaults__", (2,), (5,)),
    "advance|peek": [
        *("advance, peek = make_counter(2)", "peek = make_counter(1)[1]", "advance()"),
        *("set_cell(advance, 'step', 0)", "set_cell(peek, 'total', 0)"),
    ],
    "TABLE": [
        *("TABLE['c'] = 5", "TABLE.pop('c', 0)", "TABLE['a'] = TABLE.pop('a', 0) + 1"),
        *("TABLE = {'b': 2, 'a': 1}", "options = TABLE", "TABLE = collections.OrderedDict(TABLE)"),
    ],
    "options": each("options", {}, {"k": 2}, {"k": 2, "by": 3}, {"by": 3, "k": 2}, {"c": 2}),
    "items": [
        *each("items", [], [1, 2], [1, 2.5], (1, 2.5), [0], [1, 2.5, 3]),
        *each("items", "Pair(2, 1)", "[WEIGHTS[0], 1]", "[*items[:3], 1]"),
    ],
    "TAGS": ["TAGS = TAGS ^ {'c'}", "TAGS ^= {'c'}", "TAGS = frozenset(TAGS)"],
    "TALLY": ["TALLY.clear()", "TALLY['c'] = 2", "TALLY.default_factory = float"],
    "CONFIG": ["CONFIG.name = np.str_('ab')", "CONFIG = type(CONFIG)(depth=3.0, name=CONFIG.name)"],
    "first_gain": ["vars(box).pop('first_gain', 0)", "vars(other).pop('first_gain', 0)"],
    "bound": ["bound.keywords['by'] = 4", "bound = functools.partial(shifted, k=2)"],
    "MODE": [*each("MODE", "Mode.FAST", "Mode.SLOW"), "RATES[Mode.FAST] += 1"],
    "WEIGHTS": ["WEIGHTS[1] += 1", "WEIGHTS = WEIGHTS.astype('f4')"],
    "box|other": [
        *each("other", "box", "box", "Box(2)", "Crate(0.5)"), *each("box.gain", True, 2, 0.5),
        *("box.__class__ = Crate", "box.__class__ = Box", "box.__dict__ = dict(vars(other))"),
    ],
    "shared": [*each("Box.shared", 3, 4.0), "box.shared = 1", "vars(box).pop('shared', 0)"],
    "doubled": each("Box.doubled", 7, "property(lambda self: 1)") + each("vars(box)['doubled']", 0),
    "extra": ["box.extra = other.extra = 1", "vars(box).pop('extra', vars(other).pop('extra', 0))"],
    "bias": ["box.bias = 1", "Base.bias = 2", "vars(box).pop('bias', 0)"],
    "Side": each("Box.__bases__", "Side,", "Base,"),
    "offset": [*each("Box.__bases__", "Side,", "Base,"), "Base.offset = lambda self: 8"],
    "slotted": ["slotted = Slotted()", "slotted.level = 1", "slotted.level = 2"],
    "Kind": [
        *each("Kind", "Box", "Crate"),
        *each("Kind, Task.__abstractmethods__", "Task, {'apply'}", "Task, ()"),
        "Box.__init__ = lambda self, gain: vars(self).update(gain=-gain, count=0)",
    ],
    "apply|method": [
        *each("Box.apply", "lambda self, x, k=2: x - k", "staticmethod(shifted)"),
        *each("method", "box.apply", "other.apply", "shifted"), "box.apply = np.negative",
    ],
    "shifted|bound": [
        *("shifted.__defaults__ = (5,)", "shifted.__kwdefaults__['by'] = 3"),
        "shifted = lambda x, k=0, *, by=0: x * by",
        "shifted.__code__ = (lambda x, k, *, by: x - k).__code__",
    ],
    "activate": each("activate", "np.abs", "np.negative", "np.sum", "abs", "shifted"),
    "build": each("build", "dict.fromkeys", "str.split", "bytes.fromhex"),
    "cast": each("cast", "np.float32", "int", "np.dtype('i2')", "'f8'"),
    "part": each("part", "slice(1, None)", "slice(None, 2)", "slice(None, None, 2)", "..."),
    r"min\(|abs\(": ["min = max", "abs = math.floor", "globals().pop('min', 0)"],
    "CROWD": each("CROWD[7]", "CROWD[6]", "CROWD[5]", "Crate(1)", "Box(1)"),
}  # fmt: skip

CALL = """
x = arrange((np.arange(size**rank) * sign).astype(dtype).reshape((size,) * rank), layout)
if alias == "longer":
    y = np.ones((size + 1,) * rank, dtype)
elif alias in ("view", "row") and x.size and rank:
    y = x[::-1] if alias == "view" else x[0]
else:
    y = x if alias == "same" else x + 1
log, items = [], items if len(items) < 9 else items[:2]
try:
    with np.errstate(all=errors):
        result = function(x, y, n, box, other, log, items, options, **keywords)
    result = result, [result[0] is x, result[1] is y], getattr(result[1], "strides", None)
except Exception as error:
    result = type(error), str(error)
    raised += 1
seen = (
    result, x, y, log, list(items), options, vars(box), vars(other), COUNT, TABLE, TALLY,
    Box.shared, getattr(slotted, "level", None), peek(), [vars(each) for each in CROWD],
    [cell.cell_contents for cell in original.__closure__], CONFIG,
)
"""

NUMPY = Language(PRELUDE, FUNCTION, LEAVES, BRANCHES, CHANGES, CALL)
