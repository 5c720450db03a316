"""Install guardcache on each supported CPython, outside the checkout, and test what was installed.

    python .ci/matrix.py                        # every interpreter
    python .ci/matrix.py 3.12 3.14t -- -k hook  # some of them, with arguments for pytest

The rows share out the ways of installing and the oldest NumPy. They build without optimisation,
and leave out the tensor frameworks, Numba, Dask and the browser, which `make test-all` tests once.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import interpreters

ROOT = Path(__file__).resolve().parents[1]
SHIPPED = ("guardcache", "_guardcache_pytest.py")
ENVIRONMENT = {
    **{name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
    "CFLAGS": "-O0",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONDONTWRITEBYTECODE": "",
}


@dataclass(frozen=True)
class Row:
    version: str
    origin: Literal["directory", "sdist", "wheel", "git"] = "directory"
    numpy: str = "numpy"  # to run with; pip builds against the newest
    left_out: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"CPython {self.version} (installed from: {self.origin})"


# These hardly depend on the interpreter, so the oldest and the newest NumPy stand for all.
ARRAY_TESTS = (
    "tests/backends",
    "tests/ops",
    "tests/saved",
    "tests/sir",
    "tests/executor/test_libraries.py",
    "tests/fuzz/test_*_reader.py",
)
# These are slow, so the oldest and the newest Python stand for all.
SLOW_TESTS = (
    "tests/memory/test_flatness.py",
    "tests/release/test_docs.py",
    "tests/fuzz/test_runner.py",
    "tests/fuzz/test_teeth.py",
    "tests/profiling/test_advice.py",
    "tests/profiling/test_cli.py",
    "tests/profiling/test_html.py",
    "tests/profiling/test_plugin.py",
    "tests/profiling/test_workers.py",
)
ROWS = [
    Row("3.11"),
    Row("3.12", "wheel", numpy="numpy==2.0.*", left_out=SLOW_TESTS),
    Row("3.13", "sdist", left_out=ARRAY_TESTS + SLOW_TESTS),
    Row("3.14", "git", left_out=ARRAY_TESTS + SLOW_TESTS),
    Row("3.14t", left_out=ARRAY_TESTS + SLOW_TESTS),
    Row("3.15"),
]


class Failure(Exception):
    """A step of a row failed. The message is what it printed."""


class Trial:
    """One row, in a folder with a copy of the working tree and a virtual environment."""

    def __init__(self, row: Row, folder: Path) -> None:
        self.row = row
        self.folder = folder
        self.source = folder / "source"
        self.scripts = folder / "venv" / "bin"
        self.python = self.scripts / "python"

    def run(self, *command: str | Path) -> str:
        result = subprocess.run(
            command,
            cwd=self.folder,
            env=ENVIRONMENT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if result.returncode:
            raise Failure(f"{' '.join(map(str, command))}\n{result.stdout}")
        return result.stdout.strip()

    def pip(self, *arguments: str | Path) -> None:
        self.run(sys.executable, "-m", "pip", "--python", self.python, "--quiet", *arguments)

    def copy_working_tree(self) -> None:
        listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
        for name in self.run("git", "-C", ROOT, *listing).split("\0"):
            if (ROOT / name).is_file():
                (self.source / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / name, self.source / name)
        # The tests must find no guardcache but the installed one.
        for path in self.source.iterdir():
            if path.name not in SHIPPED:
                copy = shutil.copytree if path.is_dir() else shutil.copy
                copy(path, self.folder / path.name)

    def install(self, interpreter: Path) -> None:
        self.run(interpreter, "-m", "venv", "--without-pip", "venv")
        self.pip("install", "--no-compile", self.requirement(), self.row.numpy)

    def requirement(self) -> str | Path:
        if self.row.origin == "directory":
            return self.source
        if self.row.origin == "git":
            git = ("git", "-C", self.source, "-c", "user.name=test", "-c", "user.email=test@test")
            for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
                self.run(*git, *arguments)
            return f"git+{self.source.as_uri()}"
        self.run(sys.executable, "-m", "build", "--sdist", "--outdir", "dist", self.source)
        (sdist,) = self.folder.glob("dist/*.tar.gz")
        if self.row.origin == "sdist":
            return sdist
        self.pip("wheel", "--no-deps", "--wheel-dir", "dist", sdist)
        (wheel,) = self.folder.glob("dist/*.whl")
        return wheel

    def check_installed_files(self) -> None:
        (site,) = self.folder.glob("venv/lib/python*/site-packages")
        files = (path.relative_to(self.source) for path in self.source.glob("guardcache/**/*"))
        missing = [str(name) for name in files if not (site / name).exists()]
        if not any(site.glob("guardcache-*.dist-info/licenses/LICENSE")):
            missing.append("LICENSE")
        if missing:
            raise Failure(f"not installed: {', '.join(missing)}")

    def run_readme_example(self) -> None:
        """Before the test tools are installed, so that an undeclared dependency shows."""
        readme = (self.source / "README.md").read_text(encoding="utf-8")
        example = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)[0]
        (self.folder / "example.py").write_text(example, encoding="utf-8")
        self.run(self.python, "-W", "error", "example.py")
        self.run(self.scripts / "guardcache", "profile", "--html", "report.html", "example.py")

    def run_tests(self, arguments: list[str]) -> str:
        tools = ("--group", "test-matrix", self.row.numpy)
        self.pip("install", "--no-compile", "--prefer-binary", *tools)
        numpy = self.run(self.python, "-c", "import numpy; print(numpy.__version__)")
        left_out = self.row.left_out
        ignores = [f"--ignore-glob={pattern}" for pattern in left_out]
        summary = self.run(self.python, "-m", "pytest", "-q", *ignores, *arguments).splitlines()[-1]
        return f"NumPy {numpy}, {summary}" + (f", without {' '.join(left_out)}" if left_out else "")


def passes(row: Row, interpreter: Path, pytest_arguments: list[str]) -> bool:
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="guardcache-") as folder:
        trial = Trial(row, Path(folder))
        try:
            trial.copy_working_tree()
            trial.install(interpreter)
            trial.check_installed_files()
            trial.run_readme_example()
            summary = trial.run_tests(pytest_arguments)
        except Failure as failure:
            print(f"{failure}\nFAILED  {row}", flush=True)
            return False
    print(f"passed  {row}: {summary}; {time.monotonic() - started:.0f} s in all", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("versions", nargs="*", help="such as 3.12 or 3.14t; default: all")
    parser.add_argument(
        "--others", action="store_true", help="do not repeat what `make test` does on this Python"
    )
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options, pytest_arguments = parser.parse_args(sys.argv[1:end]), sys.argv[end + 1 :]
    if unknown := set(options.versions) - {row.version for row in ROWS}:
        parser.error(f"there is no row for {', '.join(sorted(unknown))}")
    rows = [row for row in ROWS if row.version in options.versions or not options.versions]
    if options.others and (own := interpreters.version_of(Path(sys.executable))):
        rows = [row for row in rows if row != Row(own)]

    results, skipped = [], []
    # All at once, so that no core is idle while a last row runs.
    with ThreadPoolExecutor(len(ROWS)) as pool:
        for row in rows:
            try:
                interpreter = interpreters.find(row.version, ROOT / ".venv-conda")
            except interpreters.Unavailable as reason:
                skipped.append(f"SKIPPED {row}: {reason}")
            else:
                results.append(pool.submit(passes, row, interpreter, pytest_arguments))
    passed = sum(result.result() for result in results)
    failed = len(results) - passed
    print(
        *skipped,
        f"interpreters: {passed} passed, {failed} failed, {len(skipped)} skipped",
        sep="\n",
    )
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
