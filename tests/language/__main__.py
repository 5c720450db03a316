"""Run CPython's own language tests plain and under `jit`, and print where they differ."""

import argparse
import collections
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from textwrap import indent

from tests.language.known import statement_for

ROOT = Path(__file__).parents[2]
MODULES = """
    augassign baseexception binop bool builtin bytes call class collections compare complex contains
    copy dataclasses decorators defaultdict deque descr descrtut dict dictcomps dictviews dynamic
    enum enumerate except_star exception_variations exceptions extcall float format fstring
    funcattrs functools generators genexps global grammar hash index int isinstance iter iterlen
    itertools keywordonlyarg list listcomps long math metaclass named_expressions opcodes operator
    ordered_dict patma positional_only_arg pow property raise range richcmp scope set setcomps slice
    sort str subclassinit super tuple type_params types unary unicode unpack unpack_ex weakref with
    yield_from
"""


def run(name, mode, seconds):
    """The outcome of each test, and why the process ended early if it did."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.jsonl")
        report.touch()
        command = [sys.executable, "-m", "tests.language.worker", mode, name, report, str(seconds)]
        environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONHASHSEED": "0"}
        done = subprocess.run(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True
        )
        records = [json.loads(line) for line in report.read_bytes().splitlines()]
    output = done.stderr.decode(errors="replace")[-3000:]
    ending = f"the {mode} run ended with status {done.returncode}\n{output}"
    return {record["test"]: record for record in records}, ending if done.returncode else None


def compare(name, seconds):
    """Counts for one module, and a text for each difference."""
    plain, plain_ending = run(name, "plain", seconds)
    jitted, ending = run(name, "jit", seconds)
    counts, texts = collections.Counter(tests=len(jitted)), []
    for test, ours in jitted.items():
        counts.update(ours["counts"])
        if test not in plain or ours["outcomes"] == plain[test]["outcomes"]:
            continue
        if statement := statement_for(test, ours["detail"]):
            counts["known"] += 1
            texts.append(f"known: {test}\n    {statement}")
        else:
            counts["differences"] += 1
            outcomes = f"{plain[test]['outcomes']} plain, {ours['outcomes']} under jit"
            texts.append(f"DIFFERS: {test}: {outcomes}\n{indent(ours['detail'], '    ')}")
    for text in filter(None, [plain_ending, ending]):
        counts["differences"] += 1
        texts.append(f"UNFINISHED: {name}: {text}")
    return counts, texts


def summary(counts):
    names = ("tests", "entries", "hits", "graphs", "refusals", "known", "differences")
    return ", ".join(f"{name} {counts[name]}" for name in names)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.language", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="MODULE", help="such as test_with, or test_with.Class.method"
    )
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1)
    parser.add_argument("--seconds", type=int, default=600, help="the limit for each module")
    arguments = parser.parse_args()
    if arguments.jobs < 1 or arguments.seconds < 1:
        parser.error("--jobs and --seconds must be at least 1")
    if not (importlib.util.find_spec("test") and importlib.util.find_spec("test.test_grammar")):
        parser.error(f"{sys.executable} was installed without CPython's tests")
    names = [f"test.{name.removeprefix('test.')}" for name in arguments.names]
    # Some modules are only in some versions.
    names = names or list(
        filter(importlib.util.find_spec, (f"test.test_{name}" for name in MODULES.split()))
    )

    total = collections.Counter()
    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = pool.map(lambda name: compare(name, arguments.seconds), names)
        for name, (counts, texts) in zip(names, results, strict=True):
            print(f"{name}: {summary(counts)}", *texts, sep="\n", flush=True)
            total += counts
    print(f"in all: {summary(total)}")
    if not total["entries"]:
        sys.exit("nothing ran under jit")
    sys.exit(1 if total["differences"] else 0)


main()
