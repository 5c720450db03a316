"""The `guardcache` command."""

import argparse
import contextlib
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from guardcache._errors import LoadError
from guardcache._support.files import require_writable
from guardcache._support.text import printable
from guardcache.profiling import html, program, storage, terminal, threshold, watch
from guardcache.profiling.merging import merge_snapshots
from guardcache.profiling.model import Snapshot
from guardcache.profiling.others import KINDS, parse_include
from guardcache.profiling.profile import profile, snapshot_of

_UNDER_THRESHOLD, _ERROR = 1, 2
_OUTPUTS = "[--json FILE] [--html FILE] [--fail-under RATE]"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _fail(message)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and give its exit status."""
    options = _parser().parse_args(arguments)
    status: int = options.run(options)
    return status


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="guardcache", description="How often caches miss, why, and what to do.")
    commands = parser.add_subparsers(required=True, metavar="{profile,report}")
    run = commands.add_parser(
        "profile",
        help="run a program and report on its caches",
        description="Run a program as Python would, and report on its caches.",
        usage=f"%(prog)s {_OUTPUTS}\n{'':26}[--include JITS] [--watch MODULE]\n"
        f"{'':26}(script.py | -m module) [args ...]",
        allow_abbrev=False,
    )
    report = commands.add_parser(
        "report",
        help="merge saved profiles and report on them",
        description="Merge saved profiles, and report on them.",
        allow_abbrev=False,
    )
    for command in (run, report):
        add = command.add_argument
        add("--json", metavar="FILE", type=_output, help="save the profile")
        add("--html", metavar="FILE", type=_output, help="write a report that works offline")
        add("--fail-under", metavar="RATE", type=_rate, help="fail below this hit rate: 0.9, 90%%")
    run.add_argument(
        "--include",
        metavar="JITS",
        type=_kinds,
        action="extend",
        default=[],
        help=f"also profile these, with commas: {', '.join(KINDS)} or all",
    )
    run.add_argument(
        "--watch",
        metavar="MODULE",
        type=_module,
        action="append",
        default=[],
        help="report how stable the arguments of its undecorated functions are; can be repeated",
    )
    run.add_argument("-m", dest="is_module", action="store_true", help="run a module, not a script")
    run.add_argument(
        "program", nargs=argparse.REMAINDER, help="the script or module, and its own arguments"
    )
    run.set_defaults(run=_profile)
    report.add_argument("profiles", metavar="PROFILE.json", nargs="+", help="what --json saved")
    report.set_defaults(run=_report)
    return parser


def _output(path: str) -> str:
    if not path:
        raise argparse.ArgumentTypeError("the file name is empty")
    return os.path.join(os.getcwd(), path)  # the program may change directory


def _rate(text: str) -> float:
    try:
        return threshold.parse_rate(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _kinds(text: str) -> tuple[str, ...]:
    try:
        return parse_include(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _module(name: str) -> str:
    if not all(name.split(".")) or os.sep in name:
        raise argparse.ArgumentTypeError(f"a module is named as in an import, not {name!r}")
    return name


def _profile(options: argparse.Namespace) -> int:
    words = options.program[1:] if options.program[:1] == ["--"] else options.program
    if not words or not words[0]:
        _fail("profile needs a script, or -m and a module")
    _check_outputs(options, inputs=[] if options.is_module else words[:1])
    watcher = watch.Watcher(options.watch)
    process, stdout = os.getpid(), sys.stdout
    # What a watched function's own JIT does says more than the few calls that reach Python.
    include = KINDS if options.watch else options.include
    try:
        with profile(workers=True, include=include) as recorded, watcher.watching():
            failure = program.run(words[0], words[1:], is_module=options.is_module)
            # The profile warns of lost workers as it ends, and the program's filters could raise.
            warnings.filterwarnings("always", "the profile lacks", RuntimeWarning)
            warnings.showwarning = lambda message, *_, **__: _print_error(str(message))
    except program.NotFoundError as error:
        _fail(str(error))
    status = 0
    if os.getpid() == process:  # a child that the program forked comes back here too
        for stream in (sys.stdout, stdout):
            with contextlib.suppress(Exception):  # it may be closed, or anything at all
                stream.flush()
        for module in watcher.never_ran:
            _print_error(f"--watch {module}: no module of that name ran")
        status = _write_outputs(watcher.revise(snapshot_of(recorded), options.include), options)
    if failure is not None:
        program.exit_with(failure)
    return status


def _report(options: argparse.Namespace) -> int:
    _check_outputs(options, inputs=[])
    snapshots = []
    for path in options.profiles:
        if options.html and _is_same_file(options.html, path):
            _fail(f"--html would overwrite {path}")
        try:
            snapshots.append(storage.read(path))
        except LoadError as error:
            _fail(str(error))
        except OSError as error:
            _fail(f"cannot read {path}: {error.strerror or error}")
    return _write_outputs(merge_snapshots(snapshots), options)


def _check_outputs(options: argparse.Namespace, inputs: Sequence[str]) -> None:
    outputs = [path for path in (options.json, options.html) if path]
    if len(outputs) == 2 and _is_same_file(*outputs):
        _fail("--json and --html name the same file")
    for path in outputs:
        if any(_is_same_file(path, each) for each in inputs):
            _fail(f"cannot write {path}: it is the program")
        try:
            require_writable(path)
        except OSError as error:
            _fail(_cannot_write(path, error))


def _write_outputs(snapshot: Snapshot, options: argparse.Namespace) -> int:
    """Write the files and print the report. None of them is lost because another one fails."""
    problems = []
    for path, write in ((options.json, storage.write), (options.html, html.write)):
        try:
            if path:
                write(snapshot, path)
        except OSError as error:
            problems.append(_cannot_write(path, error))
    try:
        _print_report(snapshot)
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        pass
    except OSError as error:
        problems.append(_cannot_write("the report", error))
    status = _ERROR if problems else 0
    rate = options.fail_under
    if rate is not None and (shortfall := threshold.shortfall(snapshot, rate)):
        problems.append(shortfall)
        status = status or _UNDER_THRESHOLD
    for problem in problems:
        _print_error(problem)
    return status


def _print_report(snapshot: Snapshot) -> None:
    # By descriptor, since the program may have replaced or closed `sys.stdout`.
    if sys.__stdout__ is not None:
        with open(1, "w", encoding=sys.__stdout__.encoding, closefd=False) as stdout:
            terminal.show(snapshot, stdout)


def _is_same_file(first: str, second: str) -> bool:
    return os.path.realpath(first) == os.path.realpath(second)


def _cannot_write(what: str, error: OSError) -> str:
    return f"cannot write {what}: {error.strerror or error}"


def _print_error(message: str) -> None:
    if sys.__stderr__ is not None:
        line = f"guardcache: {printable(message)}\n"
        with contextlib.suppress(OSError):
            os.write(2, line.encode(sys.__stderr__.encoding, "backslashreplace"))


def _fail(message: str) -> NoReturn:
    _print_error(message)
    sys.exit(_ERROR)
