"""Small programs that read state kept by the standard library, or catch errors of plain Python."""

from tests.fuzz.grammar import Language
from tests.fuzz.programs import each

PRELUDE = """
import abc, contextvars, logging
import numpy as np

class Shape(abc.ABC):
    pass

class Box:
    pass

class Share:
    def __init__(self, n):
        try:
            self.size = 6 / (n - 3)
        except ZeroDivisionError:
            self.size = 0

class Recorder(logging.Handler):
    def emit(self, record):
        log.append(record.getMessage())

box, gain, logger = Box(), contextvars.ContextVar("gain"), logging.Logger("fuzz", logging.INFO)
logger.addHandler(Recorder())
log, n, raised = [], 3, 0
"""

FUNCTION = """
def function(x, n):
{body}
    return {result}
"""

# A array, C condition, N number, S statement.
LEAVES = {
    "A": ["(x * {N})", "(x + {N})"],
    "C": ["isinstance(box, Shape)", "hasattr(box, 'lid')", "n > 2"],
    "N": ["n", "gain.get(2)", "getattr(box, 'lid', 4)", "Share(n).size"],
    "S": ["x = {A}", "logger.info('n is %d', n)", "logger.debug('here')"],
}
BRANCHES = {"A": ["({A} if {C} else {A})"], "S": ["if {C}:{B}\nelse:{B}"]}
CHANGES = {
    "Shape": ["Shape.register(Box)", "pass"],
    "lid": [*each("box.lid", 1, 5), "vars(box).clear()"],
    "gain": ["gain.set(3)", "gain.set(7)", "pass"],
    "logger": [f"logger.level = {level}; logger._cache.clear()" for level in (10, 20, 30)],
    r"\bn\b": each("n", 2, 3, 3, 4, 5),
}

CALL = """
log.clear()
try:
    result = function(np.arange(3.0), n)
except Exception as error:
    result = type(error)
    raised += 1
seen = result, list(log)
"""

LIBRARY = Language(PRELUDE, FUNCTION, LEAVES, BRANCHES, CHANGES, CALL)
