"""The backends that have a name. Checking one imports no framework."""

from __future__ import annotations

import functools
import importlib
import os
import sys
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from guardcache.backends._offload.target import Target


class _Requirements(NamedTuple):
    framework: str  # its module, our module for it, and the extra that installs it
    distribution: str
    needs_compiler: bool = False


_BACKENDS = {
    "torch": _Requirements("torch", "torch"),
    "inductor": _Requirements("torch", "torch", needs_compiler=True),
    "paddle": _Requirements("paddle", "paddlepaddle"),
    "paddle_static": _Requirements("paddle", "paddlepaddle"),
    "jax": _Requirements("jax", "jax"),
}
_DEFAULT_COMPILERS = {"win32": "cl", "darwin": "clang++"}


def require(name: str) -> None:
    """Raise unless `name` is a backend that can run here."""
    if name == "eager":
        return
    if name == "native":
        c_compiler()
        return
    # Only now, to keep `import guardcache` quick.
    import importlib.util
    import shutil

    if name not in _BACKENDS:
        names = ", ".join(map(repr, ("eager", "native", *_BACKENDS)))
        raise ValueError(f"backend must be {names} or a callable, not {name!r}")
    framework, distribution, needs_compiler = _BACKENDS[name]
    if sys.modules.get(framework) is None and importlib.util.find_spec(framework) is None:
        message = f"backend={name!r} needs {framework}: pip install {distribution}"
        raise ModuleNotFoundError(message, name=framework)
    compiler = os.environ.get("CXX", _DEFAULT_COMPILERS.get(sys.platform, "g++"))
    if needs_compiler and shutil.which(compiler) is None:
        raise RuntimeError(
            f"backend={name!r} needs a C++ compiler: install {compiler}, or name another in CXX"
        )


def c_compiler() -> list[str]:
    """The command for the native backend. `CC` may hold options after the program's name."""
    import shlex
    import shutil

    if os.name != "posix":
        raise RuntimeError('backend="native" needs a POSIX system, such as Linux or macOS')
    try:
        program, *options = shlex.split(os.environ.get("CC", "")) or [""]
    except ValueError as error:
        raise RuntimeError(f'backend="native" cannot read the C compiler in CC: {error}') from None
    for name in [program] if program else ["cc", "gcc", "clang"]:
        if path := shutil.which(name):
            return [os.path.abspath(path), *options]
    advice = f"CC names {program!r}, which was not found" if program else "install gcc or clang"
    raise RuntimeError(f'backend="native" needs a C compiler: {advice}')


@functools.cache
def load(name: str) -> Target:
    # Only now, to keep `import guardcache` quick.
    from guardcache._support.settings import preserving_seeds, run_isolated
    from guardcache._support.signals import uninterrupted
    from guardcache.backends._offload.target import Target
    from guardcache.frameworks.loading import load_if_supported

    framework = _BACKENDS[name].framework
    module = f"guardcache.backends._{framework}"
    import_module = functools.partial(run_isolated, uninterrupted, importlib.import_module)
    with preserving_seeds():
        import_module(framework)
        loaded = load_if_supported(framework, lambda: import_module(module).TARGETS[name])
    if isinstance(loaded, str):
        return Target(name, {}, {}, lambda x: x, lambda x: x, why_unavailable=lambda calls: loaded)
    target: Target = loaded
    return target
