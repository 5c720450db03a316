import copy
import warnings

import numpy as np

import guardcache


def placement(function):
    """What `explain` says of where the statements ran."""
    lines = [x for each in guardcache.explain(function).entries for x in str(each.sir).splitlines()]
    return "\n".join(line for line in lines if line.startswith("#"))


def assert_equal(got, expected, tolerance=0):
    assert type(got) is type(expected)
    if isinstance(expected, tuple | list):
        for at, pair in enumerate(zip(got, expected, strict=True)):
            try:
                assert_equal(*pair, tolerance)
            except AssertionError as error:
                error.add_note(f"in item {at}")
                raise
    elif not isinstance(expected, np.ndarray | np.generic):
        assert repr(got) == repr(expected)
    elif tolerance and expected.dtype.kind in "fc":
        np.testing.assert_allclose(got, expected, tolerance, tolerance, strict=True)
    else:
        np.testing.assert_array_equal(got, expected, strict=True)


def _outcome(function, args):
    args = args() if callable(args) else copy.deepcopy(args)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(overflow|divide by zero|invalid value)")
        try:
            return function(*args), args
        except (ArithmeticError, IndexError, ValueError) as error:
            return repr(error), args


def check(function, *argument_sets, tolerance=0, in_numpy=False, leaves=False, **options):
    """Compare results, errors and arguments with plain NumPy's, and check where the code ran.

    A set of arguments can be a function that makes them, as a copy would lose their overlap.
    """
    jitted = guardcache.jit(function, backend="native", fullgraph=True, **options)
    for args in argument_sets:
        expected = _outcome(function, args)
        assert_equal(_outcome(jitted, args), expected, tolerance)
        hits = guardcache.stats(jitted).hits
        assert_equal(_outcome(jitted, args), expected, tolerance)
        assert guardcache.stats(jitted).hits == hits + 1
    text = placement(jitted)
    assert "# on native" in text, text
    assert "# on native, 0" not in text, text
    assert ("# in NumPy" in text) == in_numpy, text
    assert ("# left C" in text) == leaves, text
    return jitted
