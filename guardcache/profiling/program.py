"""Running a script or a module in this process, as `python` would."""

import atexit
import builtins
import contextlib
import importlib.util
import os
import pkgutil
import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial
from importlib.machinery import ModuleSpec, SourceFileLoader, SourcelessFileLoader
from types import CodeType, ModuleType, TracebackType

from guardcache.profiling import session

_OUR_FILES = (os.path.dirname(__file__) + os.sep, "<frozen importlib", importlib.util.__file__)


class NotFoundError(Exception):
    """There is no such program, so nothing of it has run."""


def run(target: str, arguments: Sequence[str], *, is_module: bool) -> BaseException | None:
    """Run a program to its very end, threads and exit handlers included.

    Gives None if it succeeded, or else an exception for `exit_with`. Either way it has printed
    all that Python would. There is no way back: the program has become `__main__`.
    """
    main = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    if sys.version_info < (3, 14):
        main.__annotations__ = {}
    sys.argv[:] = ["-m" if is_module else target, *arguments]
    if not sys.flags.safe_path:
        del sys.path[0]  # the place that we were started from
    sys.modules["__main__"] = main
    if "__mp_main__" in sys.modules:  # where multiprocessing finds the classes that children send
        sys.modules["__mp_main__"] = main
    try:
        load = _find_module(target, main) if is_module else _find_script(target, main)
        exec(load(), vars(main))
    except NotFoundError:
        raise
    except BaseException as error:
        failure: BaseException | None = error
    else:
        failure = None
    failure = _print_uncaught(failure)
    _shut_down()
    return failure


def exit_with(failure: BaseException) -> None:
    """Leave the exit status to Python, which for an interrupt is to die of the signal."""
    sys.excepthook = lambda *_: None  # it has been printed
    raise failure


def _find_script(path: str, main: ModuleType) -> Callable[[], CodeType]:
    file = os.path.abspath(path)
    if (folder := pkgutil.get_importer(file)) is not None:  # a directory or a zip file
        sys.path.insert(0, file)
        spec = folder.find_spec("__main__")
        if spec is None or spec.submodule_search_locations is not None:
            raise NotFoundError(f"cannot run {path}: it has no __main__.py")
        return _from_spec(spec, main)
    try:
        with open(path, "rb") as script:
            source = script.read()
    except OSError as error:
        raise NotFoundError(f"cannot run {path}: {error.strerror}") from None
    if not sys.flags.safe_path:
        sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    _set_file(main, file, None)
    if source.startswith(importlib.util.MAGIC_NUMBER):
        main.__loader__ = SourcelessFileLoader("__main__", file)
        return partial(_code_of, main.__loader__, "__main__")
    main.__loader__ = SourceFileLoader("__main__", file)
    return partial(compile, source, file, "exec", dont_inherit=True)


def _find_module(name: str, main: ModuleType) -> Callable[[], CodeType]:
    if not sys.flags.safe_path:
        sys.path.insert(0, os.getcwd())
    spec = _spec_of(name)
    if spec is None:
        raise NotFoundError(f"cannot run {name}: there is no such module")
    if spec.submodule_search_locations is not None:
        spec = _spec_of(f"{name}.__main__")
        if spec is None:
            raise NotFoundError(f"cannot run {name}: it is a package with no __main__.py")
    sys.argv[0] = spec.origin or name
    return _from_spec(spec, main)


def _spec_of(name: str) -> ModuleSpec | None:
    """This imports the packages above `name`, whose own errors are those of the program."""
    if not all(name.split(".")) or name == "__main__":
        return None
    try:
        return importlib.util.find_spec(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            return None
        raise


def _from_spec(spec: ModuleSpec, main: ModuleType) -> Callable[[], CodeType]:
    vars(main).update(__spec__=spec, __loader__=spec.loader, __package__=spec.parent)
    _set_file(main, spec.origin, spec)
    return partial(_code_of, spec.loader, spec.name)


def _set_file(main: ModuleType, file: str | None, spec: ModuleSpec | None) -> None:
    main.__file__ = file
    if sys.version_info < (3, 15):
        vars(main)["__cached__"] = spec and spec.cached


def _code_of(loader: object, name: str) -> CodeType:
    code = loader.get_code(name) if hasattr(loader, "get_code") else None
    if not isinstance(code, CodeType):
        raise NotFoundError(f"cannot run {name}: it is not written in Python")
    return code


def _print_uncaught(error: BaseException | None) -> BaseException | None:
    """Print what Python prints for an uncaught exception. None if it stands for success."""
    if error is None:
        return None
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return error if error.code else None
        with contextlib.suppress(Exception):
            print(error.code, file=sys.stderr or sys.__stderr__)
        return SystemExit(1)
    _hide_our_frames(error)
    sys.last_type, sys.last_value, sys.last_traceback = type(error), error, error.__traceback__
    try:
        sys.excepthook(type(error), error, error.__traceback__)
    except SystemExit as request:
        return _print_uncaught(request)
    except BaseException as second:
        for title, each in (
            ("Error in sys.excepthook", second),
            ("\nOriginal exception was", error),
        ):
            with contextlib.suppress(Exception):
                print(f"{title}:", file=sys.stderr)
            _hide_our_frames(each)
            sys.__excepthook__(type(each), each, each.__traceback__)
    return error


def _hide_our_frames(error: BaseException) -> None:
    kept: list[TracebackType] = []
    step = error.__traceback__
    while step is not None:
        if not step.tb_frame.f_code.co_filename.startswith(_OUR_FILES):
            kept.append(step)
        step = step.tb_next
    for outer in reversed(kept):
        outer.tb_next, step = step, outer
    error.__traceback__ = step


def _shut_down() -> None:
    """Take the first steps of Python's own exit now, while the status can still be chosen."""
    try:
        threading._shutdown()  # type: ignore[attr-defined]
    except BaseException as error:  # an interrupt, while it waits for a thread
        _hide_our_frames(error)
        # Python's own exit would wait again. It must see the error, or from 3.15 on it never ends.
        threading._shutdown = partial(_raise, error)  # type: ignore[attr-defined]
    for each in session.running:  # JAX clears its caches in an exit handler
        each.note_other_jits()
    atexit._run_exitfuncs()


def _raise(error: BaseException) -> None:
    raise error
