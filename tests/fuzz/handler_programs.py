"""Handlers, context managers and generators around nested calls that break, or fail at run time."""

from tests.fuzz.grammar import Language
from tests.fuzz.programs import each

PRELUDE = """
import contextlib, functools, sys
import numpy as np

opaque = (lambda value: value).__call__
log, STATE = [], {"depth": 0}
first, second, n, errors, raised = 0, 1, 1, "ignore", 0

class Scope:
    def __init__(self, swallowed=()):
        self.swallowed = swallowed
    def __enter__(self):
        self.before = STATE["depth"]
        STATE["depth"] += 1
        return 2
    def __exit__(self, kind, error, traceback):
        STATE["depth"] = self.before
        log.append(("exit", kind and kind.__name__))
        return kind is not None and issubclass(kind, self.swallowed)

def chain(error):
    return [] if error is None else [type(error).__name__, *chain(error.__context__)]

def tidy(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        seen = [len(log)]
        try:
            return function(*args, **kwargs)
        finally:
            log.append(seen)
    return wrapper

def forgiving(function):
    def wrapper(x, *args, **kwargs):
        with contextlib.suppress(IndexError):
            return function(x, *args, **kwargs)
        return x - 1
    return wrapper
"""

# Each function has the same variables, so any block fits. `fuel` bounds the depth of calls.
_START = "y, items, box = x + 1, [1], Box()"
_END = "log.append((y, items, vars(box)))"
FUNCTION = f"""
class Box:
    gain = 1

@{{W}}
def inner(x, at, n, fuel):
    {_START}{{B}}
    return x + y

class Layer:
    def __call__(self, *args, **kwargs):
        return self.forward(*args, **kwargs)
    @tidy
    def forward(self, x, at, n, fuel):
        {_START}
        x = {{A}}
        return {{A}}

class Made:
    def __init__(self, x, at):
        try:
            self.x = x[at]
        except IndexError:
            self.x = x

def stream(x, at, n, fuel):
    {_START}
    yield x{{B}}
    try:
        yield {{A}}
        yield from (y, x)
    finally:
        {_END}

@contextlib.contextmanager
def managed(x, at, n, fuel):
    {_START}
    with Scope():
        try:
            yield 3
        except {{E}}:
            log.append(chain(sys.exception()))
        finally:
            {_END}

def function(x, at, n, fuel=2):
    {_START}
{{body}}
    {_END}
    return {{result}}
"""

# A array, C condition, S statement, V array variable, E exception, W decorator, R the arguments.
LEAVES = {
    "V": ["x", "y"],
    "A": ["{V}", "{V}", "{V}[at]", "{V}[at[::-1]]", "({V} * (6 // n))", "({V} / ({V} - 1))"],
    "C": ["n > 1", "n", "len(items) > 1", "({V}.sum() > 4)", "opaque(True)"],
    "E": ["IndexError", "IndexError", "ArithmeticError", "KeyError", "Exception"],
    "W": ["tidy", "forgiving", "(lambda function: function)"],
    "R": ["at, n, fuel - 1", "at, n=n, fuel=fuel - 1", "*(at, n), **{{'fuel': fuel - 1}}"],
    "S": [
        *("{V} = {A}", "{V} = {A}", "{V} = {A}", "{V}[at] += 1", "{V}[at] = 2", "opaque(0)"),
        *("items.append({A})", "items[0] += 1", "box.gain = {A}", "items = [2]"),
        *("log.append({A})", "log.append(dict(STATE))", "log.append(chain(sys.exception()))"),
        *("{V} = {{}}['missing'] if {C} else {A}", "{V} = (lambda: {A})()"),
    ],
}  # fmt: skip
BRANCHES = {
    "A": [
        *("({A} + {A})", "({A} * 2)", "opaque({A})", "({A} if {C} else {A})", "Made({A}, at).x"),
        *("(inner({A}, {R}) if fuel else x)", "(inner({A}, {R}) if fuel else x)"),
        *("(Layer()({A}, {R}) if fuel else x)", "[{A} for _ in range(2)][1]"),
        *("(functools.partial(inner, {A})({R}) if fuel else x)", "sum({A} for _ in 'ab')"),
    ],
    "S": [
        *("if {C}:{B}", "if {C}:{B}\nelse:{B}", "if {C}:\n    return {A}"),
        *("try:{B}\nexcept {E}:{B}", "try:{B}\nexcept {E}:{B}", "try:{B}\nfinally:{B}"),
        "try:{B}\nexcept {E} as error:\n    log.append(chain(error))\nelse:{B}",
        *("try:{B}\nexcept {E}:{B}\n    raise", "try:\n    {{}}[n]\nexcept KeyError:{B}"),
        *("with Scope() as items[0]:{B}", "with Scope({E}):{B}", "with np.errstate():{B}"),
        *("with managed({V}, {R}) if fuel else Scope():{B}", "with Scope(), Scope({E}):{B}"),
        *("for {V} in stream({A}, {R}) if fuel else ():{B}", "for i in range(2):{B}"),
        "for {V} in stream({A}, {R}) if fuel else ():{B}\n    if {C}:\n        break",
        "for i, (key, {V}) in enumerate({{'a': x, 'b': y}}.items()):{B}\n    log.append((i, key))",
        "for i, {V} in zip(reversed((1, 2)), [x, y]):{B}\n    log.append(i)",
        "if {C}:\n    raise KeyError(n)",
    ],
}  # fmt: skip
CHANGES = {
    "": each("first", 0, 1, 9, 9) + each("second", 0, 2, -9),
    "at": each("first, second", "0, 1", "9, 0", "1, 1"),
    r"\bn\b": each("n", 0, 0, 1, 2, 3),
    "/": each("errors", "'ignore'", "'raise'"),
}

CALL = """
x, at = np.arange(3.0) * (n + 1), np.array([first, second, 0])
log.clear()
try:
    with np.errstate(all=errors):
        result = function(x, at, n)
except Exception as error:
    result = chain(error), str(error)
    raised += 1
seen = result, x, list(log), STATE, sys.exception()
"""

HANDLERS = Language(PRELUDE, FUNCTION, LEAVES, BRANCHES, CHANGES, CALL)
