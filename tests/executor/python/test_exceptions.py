"""`try`, `with` and generators follow Python's rules, inside one graph."""

import contextlib
import sys

import numpy as np
import pytest

from guardcache import jit, stats

X = np.arange(3.0)
CASES = []


def case(function):
    """A function of a new list, which it fills with what it sees."""
    CASES.append(pytest.param(function, id=function.__name__))
    return function


def run(function, x):
    log = []
    function(log)
    return x + len(log), log


class Refused(ValueError):
    def __init__(self, code):
        super().__init__("refused", code)
        self.code = code


class Bare(Exception):
    pass


class Manager:
    def __init__(self, log, swallows=False):
        self.log, self.swallows = log, swallows

    def __enter__(self):
        self.log.append("enter")
        return 7

    def __exit__(self, kind, error, traceback):
        self.log.append(kind)
        return self.swallows


@contextlib.contextmanager
def noting(log):
    log.append("in")
    try:
        yield 3
    except KeyError:
        log.append("swallowed")
    finally:
        log.append("out")


class Noting(contextlib.ContextDecorator):
    def __enter__(self):
        return self

    def __exit__(self, *details):
        return True


@Noting()
def noted(log):
    log.append("decorated")
    raise KeyError


def fail(error):
    raise error


def echo(log):
    try:
        while True:
            try:
                log.append((yield len(log)))
            except KeyError:
                return "stopped"
    finally:
        log.append("closed")


@case
def every_clause(log):
    for divisor in (0, 1, "a"):
        try:
            log.append(1 // divisor)
        except (KeyError, ArithmeticError):
            log.append("zero")
            continue
        except TypeError:
            break
        else:
            log.append("else")
        finally:
            log.append("finally")


@case
def array_work_in_a_handler(log):
    try:
        int("x")
    except ValueError as error:
        log += [str(error), (X * 2).shape]


@case
def failed_lookups(log):
    for attempt in (lambda: {}["a"], lambda: log[9], lambda: Manager(log).b, lambda: missing):  # noqa: F821
        try:
            attempt()
        except Exception as error:
            log.append(type(error))


@case
def an_error_in_a_comprehension(log):
    n = "kept"
    try:
        log += [1 // n for n in (1, 0)]
    except ZeroDivisionError:
        log.append(n)


@case
def raise_from_and_again(log):
    try:
        try:
            try:
                fail(KeyError("k"))
            except KeyError:
                raise
        except LookupError as first:
            raise ValueError("v", 2) from first
    except ValueError as error:
        log += [error.args, error.__cause__.args, error.__context__ is error.__cause__]
        log += [sys.exception() is error, sys.exc_info()[0], error.__suppress_context__]


@case
def classes_of_the_user(log):
    try:
        raise Refused(4)
    except ValueError as error:
        log += [error.args, error.code, isinstance(error, Refused)]
    try:
        raise Bare
    except Bare as error:
        log.append(error.args)


@case
def a_failed_assertion(log):
    try:
        require(False)  # noqa: F821
    except AssertionError as error:
        log.append(error.args)


exec("def require(ok): assert ok, 'no'")  # out of the reach of pytest, which rewrites asserts


@case
def with_blocks(log):
    with Manager(log) as seven, Manager(log, swallows=True):
        log.append(seven)
        with Manager(log):
            fail(KeyError)
    with Manager(log):
        return


@case
def context_managers_from_generators(log):
    with noting(log) as three:
        log.append(three)
    with noting(log):
        fail(KeyError())
    for kind in (ValueError, RuntimeError, StopIteration):
        with contextlib.suppress(kind), noting(log):
            fail(kind)


@case
def other_tools_of_contextlib(log):
    with contextlib.nullcontext(5) as five, contextlib.closing(echo(log)) as generator:
        log += [five, next(generator)]
    with contextlib.ExitStack() as stack:
        log.append(stack.enter_context(noting(log)))
        stack.callback(log.append, "called back")
        stack.enter_context(Manager(log))
        fail(KeyError)
    noted(log)


@case
def send_throw_and_close(log):
    generator = echo(log)
    log += [next(generator), generator.send("a")]
    try:
        generator.throw(KeyError("k"))
    except StopIteration as stop:
        log.append(stop.value)
    log.append(next(generator, "done"))
    echo(log).close()


@case
def yield_from(log):
    def outer():
        log.append((yield from (1, 2)))
        log.append((yield from echo(log)))
        yield from echo(log)

    generator = outer()
    log += [next(generator), next(generator), next(generator), generator.send("a")]
    log.append(generator.throw(KeyError))
    generator.close()


@case
def a_dropped_generator_without_clean_up(log):
    def items():
        try:
            try:
                yield from "ab"
            except (KeyError, Refused):
                log.append("inner")
        except IndexError:
            log.append("outer")

    log.append(next(items()))


@case
def stop_iteration_inside_a_generator(log):
    try:
        tuple(next(iter(())) for _ in "a")
    except RuntimeError as error:
        log.append(type(error.__cause__))


@pytest.mark.parametrize("function", CASES)
def test_captured_whole(function):
    jitted = jit(run, fullgraph=True)
    for _ in range(3):
        (got, got_log), (want, want_log) = jitted(function, X), run(function, X)
        assert got_log == want_log
        assert got.tolist() == want.tolist()
    assert (stats(jitted).graphs, stats(jitted).hits) == (1, 2)


def test_a_key_that_appears_takes_the_other_path():
    @jit(fullgraph=True)
    def scaled(x, table):
        try:
            gain = table["gain"]
        except KeyError:
            gain = 2
        return x * gain

    for table, gain in [({}, 2), ({"gain": 5}, 5)] * 2:
        assert scaled(X, table).tolist() == (X * gain).tolist()
    assert stats(scaled).hits == 2


def test_an_exception_that_leaves_is_real():
    @jit
    def function(x, log):
        log.append(x + 1)
        try:
            with noting(log):
                fail(Refused(1))
        except Refused as error:
            raise KeyError("outer") from error

    for _ in range(2):
        with pytest.raises(KeyError, match="outer") as caught:
            function(X, log := [])
        assert log[1:] == ["in", "out"]
        assert caught.value.__context__.__traceback__ is not None


def test_a_caught_exception_that_is_kept_is_real():
    @jit
    def function(x):
        y = x + 1
        try:
            y = [][0]
        except IndexError as error:
            return y, error, error.args

    for _ in range(2):
        _, error, args = function(X)
        assert args == ("list index out of range",)
        assert error.__traceback__.tb_frame.f_code.co_name == "function"


@pytest.mark.parametrize("interruption", [len, id], ids=["return", "break"])
def test_a_dropped_generator_runs_its_finally_at_once(interruption):
    def function(x):
        log = []
        x = x + 1
        for _ in echo(log):
            break
        log.append("after")
        interruption(log)
        return log

    jitted = jit(function)
    assert jitted(X) == jitted(X) == ["closed", "after"]


def test_stop_iteration_ends_a_map():
    def function(x):
        try:
            return x + len(list(map(next, [iter("a"), iter("")])))
        except StopIteration:
            return x

    assert jit(function)(X).tolist() == function(X).tolist()


def protected(x):
    try:
        return x[np.array([9])]
    except IndexError:
        return x


def protected_in_caller(x):
    try:
        return (lambda: [x[i] for i in (np.array([9]),)])()
    except IndexError:
        return x


def with_block(x):
    with np.errstate(divide="ignore"):
        return 1 / x


@pytest.mark.parametrize("function", [protected, protected_in_caller, with_block])
def test_array_work_under_a_handler(function):
    jitted = jit(function)
    assert jitted(X).tolist() == jitted(X).tolist() == function(X).tolist()
    assert (stats(jitted).hits, stats(jitted).fallbacks) == (1, 0)


def test_an_error_in_a_handler_has_the_caught_one_as_its_context():
    @jit(fullgraph=True)
    def function(x):
        try:
            return {}["gain"]
        except KeyError:
            return x[x.astype(int) + 9]

    with pytest.raises(IndexError) as caught:
        function(X)
    context = caught.value.__context__
    assert (repr(context), context.__suppress_context__) == ("KeyError('gain')", False)
