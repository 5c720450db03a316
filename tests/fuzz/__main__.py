"""Long runs: `python -m tests.fuzz numpy 0:100000`. A range of one seed repeats a failure."""

import argparse
import os
import pkgutil
import sys

from tests.fuzz.runner import run

FUZZERS = {
    "numpy": "differential:check_numpy",
    "handlers": "differential:check_handlers",
    "library": "differential:check_library",
    "loops": "differential:check_loops",
    "torch": "differential:check_torch",
    "numeric": "loops:check_loops",
    "native": "loops:check_native",
    "schemas": "test_schema_parser:check",
    "saved": "test_saved_reader:check",
    "profiles": "test_profile_reader:check",
}


def seed_range(text):
    start, stop = map(int, text.split(":"))
    if start >= stop:
        raise argparse.ArgumentTypeError(f"{text} holds no seed")
    return range(start, stop)


parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
parser.add_argument("fuzzer", choices=FUZZERS)
parser.add_argument("seeds", type=seed_range, metavar="START:STOP")
parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1)
arguments = parser.parse_args()
if arguments.jobs < 1:
    parser.error("--jobs must be at least 1")
check = pkgutil.resolve_name(f"tests.fuzz.{FUZZERS[arguments.fuzzer]}")
if failed := run(check, arguments.seeds, arguments.jobs):
    sys.exit(f"failing seeds: {failed}")
