"""Build the Cython core. GUARDCACHE_DEBUG=1 keeps assertions and writes annotated HTML."""

import os
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CORE = Path("guardcache/core")
HEADERS = sorted(CORE.rglob("*.h"))
DEBUG = os.environ.get("GUARDCACHE_DEBUG") == "1"
# Our flags come after CFLAGS, so they would override a level that the user chose.
HAS_LEVEL = any(flag.startswith("-O") for flag in os.environ.get("CFLAGS", "").split())
RELEASE_FLAGS = ["-fno-plt"] if HAS_LEVEL else ["-O2", "-g0", "-fno-plt"]
GCC_FLAGS = ["-O0", "-g", "-UNDEBUG"] if DEBUG else RELEASE_FLAGS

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


class CythonizeAndBuild(build_ext):
    """Runs Cython only when something is compiled, which an sdist does not need."""

    command_name = "build_ext"  # options are found by this name

    def run(self):
        translated = cythonize(
            self.extensions,
            # The C code holds declarations from one NumPy, which an older one would not compile.
            build_dir=f"build/cython/numpy-{np.__version__}",
            annotate=DEBUG,
            compiler_directives={
                "language_level": 3,
                "auto_pickle": False,
                "freethreading_compatible": True,
            },
        )
        sources = {extension.name: extension.sources for extension in translated}
        for extension in self.extensions:
            extension.sources = sources[extension.name]
        super().run()


setup(
    ext_modules=extensions,
    cmdclass={"build_ext": CythonizeAndBuild},
    options={"build_ext": {"parallel": os.cpu_count()}},
)
