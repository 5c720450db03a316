"""Builds a kernel with the system's C compiler, keeps it on disk, and loads it."""

import ctypes
import functools
import os
import platform
from collections.abc import Callable, Mapping
from pathlib import Path

from guardcache._disk import DiskCache
from guardcache._native import Native, bind
from guardcache.backends.registry import c_compiler
from guardcache.core import kernel_runtime as runtime

# None of these changes a result: operations are neither fused nor reordered, and integers wrap.
_FLAGS = (
    "-shared -fPIC -pipe -w -O2 -ftree-vectorize -fopenmp-simd -fwrapv -fno-strict-aliasing"
    " -fno-builtin -ffp-contract=off -fno-math-errno -fno-trapping-math"
)
# GCC 12 fuses a complex product when it vectorises code outside a loop, whatever it was told.
_GCC_FLAGS = "-fvect-cost-model=dynamic -fversion-loops-for-strides -fno-tree-slp-vectorize"
_PROCESSOR_FLAGS = {"x86_64": "-march=native -mprefer-vector-width=512", "aarch64": "-mcpu=native"}


class BuildError(Exception):
    pass


@functools.cache
def _prelude() -> str:
    return Path(__file__).with_name("prelude.h").read_text()


@functools.cache
def _processor() -> str:
    """What `-march=native` depends on."""
    try:
        with open("/proc/cpuinfo") as lines:
            first = list(iter(lambda: lines.readline().strip(), ""))
    except OSError:
        return f"{platform.machine()} {platform.node()}"
    wanted = ("vendor_id", "cpu family", "model", "flags", "Features", "CPU ", "isa")
    return "\n".join([platform.machine(), *(each for each in first if each.startswith(wanted))])


def directory() -> Path:
    if chosen := os.environ.get("GUARDCACHE_NATIVE_CACHE"):
        return Path(chosen).absolute()
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "guardcache", "native").absolute()


_disk_at = functools.cache(DiskCache)


def _thread_count() -> int:
    wanted = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if wanted.isdecimal() and int(wanted):
        return min(int(wanted), 2**16)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _compile(command: list[str], source: str, folder: Path) -> None:
    import subprocess  # a process that finds its kernels on disk never needs it

    def run(*arguments: str) -> str:
        done = subprocess.run(
            [*command, *arguments],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
        if done.returncode:
            lines = done.stderr.decode(errors="replace").splitlines()
            errors = [each for each in lines if "error" in each] or lines or ["no message"]
            raise BuildError(f"{os.path.basename(command[0])} failed: {errors[0]}")
        return done.stdout.decode(errors="replace")

    if (key := tuple(command)) not in _is_gcc:
        _is_gcc[key] = "Free Software Foundation" in run("--version")
    (folder / "kernel.c").write_text(source)
    flags = [_FLAGS, _GCC_FLAGS * _is_gcc[key], _PROCESSOR_FLAGS.get(platform.machine(), "")]
    run(*" ".join(flags).split(), "kernel.c", "-o", "kernel.so", "-lm")
    if not (folder / "kernel.so").exists():
        raise BuildError(f"{os.path.basename(command[0])} wrote no library")


_is_gcc: dict[tuple[str, ...], bool] = {}


def load(source: str, loops: Mapping[str, tuple[int, int]]) -> Callable[[int], object]:
    """The kernel, as a function of the address of its frame. `loops` are NumPy's that it calls."""
    source = _prelude() + "\n" + source
    try:
        command = c_compiler()
        program = os.stat(command[0])
        flags = _FLAGS, _GCC_FLAGS, _PROCESSOR_FLAGS
        key = repr((command, program.st_size, program.st_mtime_ns, flags, _processor())) + source
        folder = _disk_at(directory()).get_or_build(
            key, functools.partial(_compile, command, source)
        )
        library = ctypes.CDLL(str(folder / "kernel.so"))
    except (OSError, RuntimeError) as error:
        raise BuildError(str(error)) from error
    for name, address in runtime.SERVICES.items():
        ctypes.c_size_t.in_dll(library, name).value = address
    for name, addresses in loops.items():
        (ctypes.c_size_t * 2).in_dll(library, name)[:] = [*addresses]
    runtime.use_threads(_thread_count())
    entry = ctypes.addressof(ctypes.c_char.in_dll(library, "kernel"))
    return bind(Native(entry, ["frame: pointer"], keep=library), "kernel", ["frame"])
