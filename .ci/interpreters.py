"""Find a CPython of a given version on this machine, or fetch one from conda-forge."""

import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

_PRINT_VERSION = """
import ensurepip, sys, sysconfig
suffix = "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
print(f"{sys.version_info.major}.{sys.version_info.minor}{suffix}")
"""


class Unavailable(Exception):
    """There is no such interpreter. The message says why."""


def version_of(python: Path) -> str | None:
    """Such as `3.12` or `3.14t`; None if it does not run or cannot make a virtual environment."""
    if not python.exists():
        return None
    answer = subprocess.run([python, "-c", _PRINT_VERSION], capture_output=True, text=True)
    return answer.stdout.strip() or None


def find(version: str, downloads: Path) -> Path:
    """Look on PATH, in pyenv and in `downloads`, which is also where a fetched one goes."""
    prefix = downloads / version
    fetched = prefix / "bin" / "python"
    for python in (*_installed(version), fetched):
        if version_of(python) == version:
            return python
    _fetch(version, prefix)
    return fetched


def _installed(version: str) -> Iterator[Path]:
    if on_path := shutil.which(f"python{version}"):
        yield Path(on_path)
    if shutil.which("pyenv"):
        root = Path(subprocess.check_output(["pyenv", "root"], text=True).strip())
        yield from sorted(root.glob(f"versions/{version.removesuffix('t')}.*/bin/python"))


def _fetch(version: str, prefix: Path) -> None:
    conda = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
    if conda is None:
        raise Unavailable("it is not installed, and there is no micromamba or conda to fetch it")
    name = "python-freethreading" if version.endswith("t") else "python"
    package = f"{name}={version.removesuffix('t')}"
    channel = ["--override-channels", "--channel", "conda-forge"]
    command = [conda, "create", "--yes", "--quiet", "--prefix", str(prefix), *channel, package]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise Unavailable(f"{conda} could not fetch {package}:\n{result.stderr.strip()}")
