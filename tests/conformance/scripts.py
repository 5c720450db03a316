"""Runs a script twice, with `@jit` doing nothing and with the real one, and compares each step.

A file holds scripts, each under a line `## title`. After each top-level statement, the two runs
must agree on its value, exception, output and warnings, and on all that the script's globals hold,
including which objects are the same and which arrays share memory.

A comment on a statement's last line says what the caches do during it: `# miss`, `# hit`,
`# plain` for a fallback, `# 2 miss, 8 hit`, or `# hit or plain`. A miss must make a graph and a hit
must make none. A statement that raises ends its comment with `; KeyError`. One without a comment
calls no decorated function.
"""

import ast
import contextlib
import enum
import io
import re
import warnings
from collections import Counter, deque
from typing import NamedTuple

import numpy as np
import pytest

import guardcache

PRELUDE = "import numpy as np\nx = np.array([0.5, -1.0, 2.0])"


class Step(NamedTuple):
    text: str
    code: object
    counts: list[Counter]  # one of them
    error: str


def scripts_in(path):
    parts = re.split(r"^## (.+)\n", path.read_text("utf-8"), flags=re.MULTILINE)
    return list(zip(parts[1::2], parts[2::2], strict=True))


def steps_of(script):
    lines = script.split("\n")
    for node in ast.parse(script).body:
        text = lines[node.end_lineno - 1]
        counts, _, error = text.partition("  # ")[2].partition("; ")
        if isinstance(node, ast.Expr):
            code = compile(ast.Expression(node.value), "<script>", "eval")
        else:
            code = compile(ast.Module([node], []), "<script>", "exec")
        yield Step(text, code, [parse_counts(each) for each in counts.split(" or ")], error)


def parse_counts(text):
    pairs = (part.rpartition(" ")[::2] for part in text.split(", ") if part)
    return Counter({outcome: int(number or 1) for number, outcome in pairs})


def describe(value, seen):
    """Plain data that is equal for values that nothing but their addresses can tell apart."""
    kind = type(value).__qualname__
    if isinstance(value, int | float | complex | str | bytes | np.generic | enum.Enum | None):
        return kind, repr(value)
    if isinstance(value, tuple):
        return kind, [describe(item, seen) for item in value]
    if callable(value) and not isinstance(value, type) and type(value).__module__ != "script":
        return "callable"  # which may be decorated
    if id(value) in seen:
        return "the same as", seen[id(value)][0]
    seen[id(value)] = len(seen), value  # kept, so that no other takes its address
    if isinstance(value, np.ndarray):
        layout = value.dtype.str, value.shape, value.strides, value.flags.writeable
        return kind, layout, describe(value.tolist(), seen), describe(value.base, seen)
    if isinstance(value, dict):
        return kind, describe(list(value.items()), seen)
    if isinstance(value, set | frozenset):
        return kind, sorted(map(repr, value))
    if isinstance(value, list | deque | bytearray):
        return kind, [describe(item, seen) for item in value]
    if isinstance(value, BaseException):
        return kind, str(value), describe((value.__cause__, value.__context__), seen)
    if isinstance(value, type) and value.__module__ == "script":
        return kind, describe(public(vars(value)), seen)
    if type(value).__module__ in ("script", "types"):
        return kind, describe(object.__getstate__(value), seen)
    return kind


def public(namespace):
    return {name: value for name, value in namespace.items() if not name.startswith("_")}


def observe(step, namespace):
    output, value, raised = io.StringIO(), None, ""
    with contextlib.redirect_stdout(output), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            value = eval(step.code, namespace)
        except Exception as error:
            value, raised = error, type(error).__name__
    assert raised == step.error, f"{step.text}: {value!r}"
    seen = {}
    return {
        "value": describe(value, seen),
        "output": output.getvalue(),
        "warnings": [(w.category, str(w.message), w.filename, w.lineno) for w in caught],
    } | {f"global {name}": describe(each, seen) for name, each in public(namespace).items()}


def run(steps, jit):
    """What each step shows. `patch` changes the rest of the process until the script ends."""
    with pytest.MonkeyPatch.context() as patch:
        namespace = {"__name__": "script", "jit": jit, "patch": patch}
        exec(PRELUDE, namespace)
        for step in steps:
            yield observe(step, namespace)


def check(script, decorate=guardcache.jit):
    wrappers, steps = [], list(steps_of(script))

    def jit(function, **options):
        wrappers.append(decorate(function, **options))
        return wrappers[-1]

    def counts():
        total = Counter()
        for each in map(guardcache.stats, wrappers):
            total.update(hit=each.hits, miss=each.misses, plain=each.fallbacks, graphs=each.graphs)
        return total

    plain, before = list(run(steps, lambda function, **options: function)), Counter()
    with contextlib.closing(run(steps, jit)) as jitted:
        for step, expected, got in zip(steps, plain, jitted, strict=True):
            assert got == expected, f"{step.text}: the runs differ"
            gained, before = counts() - before, counts()
            graphs = gained.pop("graphs", 0)
            assert gained in step.counts, f"{step.text}: the caches count {dict(gained)}"
            if step.error or gained["plain"]:  # either can come before the first graph or after it
                continue
            assert bool(graphs) == bool(gained["miss"]), f"{step.text}: it made {graphs} graphs"
    assert before["graphs"], "the script made no graph"
