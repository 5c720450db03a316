"""Runs one of CPython's test modules, plain or under `jit`, and writes a line for each test."""

import ast
import collections
import doctest
import faulthandler
import functools
import json
import symtable
import sys
import types
import unittest

import guardcache
from guardcache._jit import handler

RUNS = 2  # the first translates, and the second can hit


class Decorator:
    """Gives each function one wrapper, so a test that classes share meets the others' entries."""

    def __init__(self, is_on):
        self.is_on = is_on
        self.wrappers = {}
        self.used = {}

    def __call__(self, function):
        if not self.is_on:
            return function
        if function not in self.wrappers:
            self.wrappers[function] = guardcache.jit(function)
        wrapper = self.wrappers[function]
        self.used.setdefault(wrapper, counts_of(wrapper))
        return wrapper

    def take_counts(self):
        """What the counters gained since the last time."""
        gains = [counts_of(wrapper) - before for wrapper, before in self.used.items()]
        self.used.clear()
        return sum(gains, collections.Counter())


def counts_of(wrapper):
    """By entry, since a call is a fallback if any of its parts is. Only array work is a graph."""
    explanation = guardcache.explain(wrapper)
    translated = [entry for entry in explanation.entries if not entry.is_fallback]
    return collections.Counter(
        entries=len(translated),
        refusals=len(explanation.entries) - len(translated),
        hits=sum(entry.hits for entry in translated),
        graphs=explanation.stats.graphs,
    )


@functools.cache
def example_code(source, filename):
    """A doctest's example as the code of a function whose variables are all global."""
    compile(source, filename, "single")  # many examples are there for their SyntaxError
    body = ast.parse(source).body
    for index, statement in enumerate(body):
        if isinstance(statement, ast.Expr):
            body[index] = ast.parse("__import__('sys').displayhook(_)").body[0]
            body[index].value.args = [statement.value]
    names = filter(str.isidentifier, symtable.symtable(source, filename, "exec").get_identifiers())
    module = ast.parse(f"def example(): global {', '.join(['_', *names])}")
    module.body[0].body += body
    constants = compile(module, filename, "exec").co_consts
    return next(each for each in constants if isinstance(each, types.CodeType))


def run_examples_as_functions(decorate):
    """Several modules, such as test_unpack, are all doctests and so have no function to wrap."""
    doctest.compile = lambda source, filename, *_: example_code(source, filename)
    doctest.exec = lambda code, namespace: decorate(types.FunctionType(code, namespace))()


def tests_in(suite):
    for each in suite:
        yield from tests_in(each) if isinstance(each, unittest.TestSuite) else [each]


def run_test(test, decorate):
    """The outcome in a word, and the traceback of a failure."""
    name = test._testMethodName
    method = getattr(test, name)
    is_function = isinstance(getattr(method, "__func__", None), types.FunctionType)
    if is_function and not isinstance(test, doctest.DocTestCase):
        setattr(test, name, types.MethodType(decorate(method.__func__), method.__self__))
    result = unittest.TestResult()
    unittest.TestSuite([test]).run(result)  # a suite also sets up the class and the module
    for outcome in ("errors", "failures", "expectedFailures", "skipped"):
        if found := getattr(result, outcome):
            return outcome, found[0][1]
    return "passed", ""


def main(mode, name, report, seconds):
    faulthandler.enable()
    faulthandler.dump_traceback_later(int(seconds), exit=True)
    handler._RAISE_INTERNAL_ERRORS = True
    decorate = Decorator(mode == "jit")
    run_examples_as_functions(decorate)
    loader = unittest.TestLoader()
    loads = [list(tests_in(loader.loadTestsFromName(name))) for _ in range(RUNS)]
    if loader.errors:
        sys.exit(loader.errors[0])
    with open(report, "w", buffering=1) as file:
        for copies in zip(*loads, strict=True):
            outcomes, details = zip(*(run_test(test, decorate) for test in copies), strict=True)
            record = {
                "test": copies[0].id(),
                "outcomes": outcomes,
                "detail": next(filter(None, details), ""),
                "counts": decorate.take_counts(),
            }
            print(json.dumps(record), file=file)


if __name__ == "__main__":
    main(*sys.argv[1:])
