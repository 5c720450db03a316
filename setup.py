"""Build the Cython core. GUARDCACHE_DEBUG=1 keeps assertions and writes annotated HTML."""

import os
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup

CORE = Path("guardcache/core")
HEADERS = sorted(CORE.rglob("*.h"))
DEBUG = os.environ.get("GUARDCACHE_DEBUG") == "1"
GCC_FLAGS = ["-O0", "-g", "-UNDEBUG"] if DEBUG else ["-O2", "-g0", "-fno-plt"]

extensions = [
    Extension(
        ".".join(source.with_suffix("").parts),
        [source.as_posix()],
        include_dirs=[*sorted({header.parent.as_posix() for header in HEADERS}), np.get_include()],
        depends=[header.as_posix() for header in HEADERS],
        define_macros=[
            ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
            ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),
        ],
        extra_compile_args=[] if os.name == "nt" else GCC_FLAGS,
    )
    for source in sorted(CORE.rglob("*.pyx"))
]

setup(
    ext_modules=cythonize(
        extensions,
        # The C code holds declarations from one NumPy, which do not compile against an older one.
        build_dir=f"build/cython/numpy-{np.__version__}",
        annotate=DEBUG,
        compiler_directives={
            "language_level": 3,
            "auto_pickle": False,
            "freethreading_compatible": True,
        },
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
