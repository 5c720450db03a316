"""Code that nobody here wrote gives identical results under jit."""

import pkgutil
import types
from pathlib import Path

import numpy as np
import pytest

import guardcache
from tests.conftest import run_both

MEASURED = {"numpy": "2.4", "scipy": "1.17", "sklearn": "1.9"}

RNG = np.random.default_rng(0)
V, W = RNG.normal(size=(2, 6))
M, N = RNG.normal(size=(2, 5, 4))
C, D = V[:4].copy(), W[:3].copy()
SQUARE = M[:4].copy()
P, Q = RNG.dirichlet(np.ones(6), 2)
T = np.linspace(0.1, 1, 6)

WHOLE = {
    "numpy.fft:fftshift": (M,),
    "numpy.linalg:matrix_power": (SQUARE, 5),
    "numpy.linalg:norm": (M,),
    "numpy.polynomial.chebyshev:chebder": (C,),
    "numpy.polynomial.chebyshev:chebgauss": (5,),
    "numpy.polynomial.chebyshev:chebpts1": (5,),
    "numpy.polynomial.chebyshev:chebval": (V, C),
    "numpy.polynomial.chebyshev:chebvander": (V, 3),
    "numpy.polynomial.chebyshev:chebweight": (P,),
    "numpy.polynomial.hermite:hermval": (V, C),
    "numpy.polynomial.hermite:hermvander": (V, 3),
    "numpy.polynomial.hermite_e:hermeval": (V, C),
    "numpy.polynomial.laguerre:lagval": (V, C),
    "numpy.polynomial.laguerre:lagvander": (V, 3),
    "numpy.polynomial.legendre:legder": (C,),
    "numpy.polynomial.legendre:legval": (V, C),
    "numpy.polynomial.legendre:legvander": (V, 3),
    "numpy.polynomial.polynomial:polyder": (C,),
    "numpy.polynomial.polynomial:polygrid2d": (V, W, SQUARE),
    "numpy.polynomial.polynomial:polyint": (C,),
    "numpy.polynomial.polynomial:polyval": (V, C),
    "numpy.polynomial.polynomial:polyval2d": (V, W, SQUARE),
    "numpy.polynomial.polynomial:polyvalfromroots": (V, D),
    "numpy.polynomial.polynomial:polyvander": (V, 3),
    "numpy.polynomial.polyutils:mapdomain": (V, (0, 1), (-1, 1)),
    "numpy:average": (M, 0),
    "numpy:cov": (M,),
    "numpy:diff": (M, 2),
    "numpy:gradient": (M,),
    "numpy:indices": ((2, 3),),
    "numpy:outer": (V, C),
    "numpy:sinc": (V,),
    "numpy:triu": (M,),
    "numpy:vander": (C,),
    "scipy.integrate:romb": (V[:5],),
    "scipy.integrate:simpson": (V,),
    "scipy.linalg:dft": (4,),
    "scipy.linalg:hadamard": (4,),
    "scipy.linalg:helmert": (4,),
    "scipy.linalg:hilbert": (4,),
    "scipy.linalg:khatri_rao": (M, N),
    "scipy.linalg:toeplitz": (V,),
    "scipy.signal:gausspulse": (V / 1000,),
    "scipy.signal:sawtooth": (V,),
    "scipy.signal:square": (V,),
    "scipy.signal:unit_impulse": (5, 2),
    "scipy.spatial.distance:braycurtis": (V, W),
    "scipy.spatial.distance:cityblock": (V, W),
    "scipy.spatial.distance:cosine": (V, W),
    "scipy.spatial.distance:hamming": (V, W),
    "scipy.spatial.distance:jensenshannon": (P, Q),
    "scipy.spatial.distance:mahalanobis": (C, C[::-1], SQUARE.T @ SQUARE),
    "scipy.spatial.distance:sqeuclidean": (V, W),
    "scipy.spatial:minkowski_distance": (M, N),
    "scipy.special:softmax": (M,),
    "scipy.special:softplus": (M,),
    "sklearn.decomposition._fastica:_cube": (M, {}),
    "sklearn.decomposition._fastica:_exp": (M, {}),
    "sklearn.decomposition._fastica:_gs_decorrelation": (C, SQUARE, 2),
    "sklearn.decomposition._fastica:_logcosh": (M, {}),
    "sklearn.neural_network._base:binary_log_loss": (P > Q, P),
    "sklearn.neural_network._base:inplace_logistic": (M,),
    "sklearn.neural_network._base:inplace_relu": (M,),
    "sklearn.neural_network._base:inplace_relu_derivative": (M, N),
    "sklearn.neural_network._base:inplace_softmax": (M,),
    "sklearn.neural_network._base:inplace_tanh": (M,),
    "sklearn.neural_network._base:inplace_tanh_derivative": (M, N),
    "sklearn.neural_network._base:squared_loss": (M, N),
    "sklearn.utils.extmath:squared_norm": (M,),
}
# These are only held to the same results: some or all of each may run as plain Python.
OTHERS = {
    "numpy.polynomial.polynomial:polymul": (C, D),
    "numpy.polynomial.legendre:leggauss": (4,),
    "numpy:kron": (M, SQUARE),
    "numpy:cross": (D, D[::-1]),
    "numpy:trapezoid": (V, T),
    "numpy:rot90": (M,),
    "numpy:tensordot": (M, SQUARE, 1),
    "numpy:meshgrid": (V, C),
    "numpy:hanning": (8,),
    "numpy:polyder": (C,),
    "numpy:roll": (M, 2, 0),
    "scipy.optimize:rosen": (V,),
    "scipy.optimize:rosen_der": (V,),
    "scipy.optimize:rosen_hess": (V,),
    "scipy.optimize:rosen_hess_prod": (V, W),
    "scipy.special:log_softmax": (M,),
    "scipy.special:logsumexp": (M,),
    "scipy.integrate:trapezoid": (V, T),
    "scipy.integrate:cumulative_trapezoid": (V, T),
    "scipy.spatial.distance:euclidean": (V, W),
    "scipy.spatial.distance:chebyshev": (V, W),
    "scipy.spatial.distance:canberra": (V, W),
    "scipy.spatial.distance:seuclidean": (V, W, P),
    "scipy.constants:convert_temperature": (V, "Celsius", "Kelvin"),
    "scipy.constants:lambda2nu": (T,),
    "scipy.stats:zscore": (V,),
    "sklearn.utils.extmath:softmax": (M,),
    "sklearn.utils.extmath:row_norms": (M,),
    "sklearn.utils.extmath:fast_logdet": (SQUARE.T @ SQUARE,),
    "sklearn.utils.extmath:safe_sparse_dot": (M, SQUARE),
    "sklearn.utils.extmath:cartesian": ((C, D),),
    "sklearn.covariance:shrunk_covariance": (SQUARE,),
    "sklearn.metrics:mean_squared_error": (V, W),
}
CALLS = WHOLE | OTHERS


def load(name):
    pytest.importorskip(name.partition(":")[0])
    function = pkgutil.resolve_name(name)
    # NumPy's dispatchers are written in C; the Python function is the one that they wrap.
    return function if isinstance(function, types.FunctionType) else function.__wrapped__


def release(module):
    return ".".join(pytest.importorskip(module).__version__.split(".")[:2])


def is_as_measured(name):
    """Another release may be written otherwise, so it is only held to the same results."""
    libraries = {"numpy", name.partition(":")[0].partition(".")[0]}
    return all(release(library) == MEASURED[library] for library in libraries)


@pytest.mark.parametrize("name", CALLS)
def test_results_are_identical(name):
    function = load(name)
    wrapper = guardcache.jit(function)
    for _ in range(2):
        run_both(function, wrapper, CALLS[name])
    stats = guardcache.stats(wrapper)
    if name in WHOLE and is_as_measured(name):
        assert (stats.hits, stats.breaks) == (1, 0), guardcache.explain(wrapper)
        assert stats.graphs > 0


def test_the_docs_give_the_counts():
    page = (Path(__file__).parents[2] / "docs" / "operators.md").read_text(encoding="utf-8")
    assert f"runs {len(CALLS)} Python functions" in page
    assert f"{len(WHOLE)} are captured whole" in page
