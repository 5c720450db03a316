"""The pytest plugin.

pytest loads it for every suite in the environment. So it lives outside the package, and imports
guardcache only for a fixture or an option that is used.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from guardcache.profiling.model import Snapshot
    from guardcache.profiling.profile import Profile
    from guardcache.profiling.session import Session

_OUTPUT_KEY = "guardcache_profile"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("guardcache", "cache hit rates")
    group.addoption(
        "--guardcache-report",
        action="store_true",
        help="Print the hit rate of each cache, the causes of its misses, and advice.",
    )
    group.addoption(
        "--guardcache-fail-under",
        metavar="RATE",
        help="Fail if the hit rate of the whole run is under RATE, such as 0.9 or 90%%.",
    )
    group.addoption(
        "--guardcache-include",
        metavar="JITS",
        action="append",
        default=[],
        help="Also profile these, with commas: torch, jax, numba, triton, lru_cache or all.",
    )


def pytest_configure(config: pytest.Config) -> None:
    include = _included(config)
    report, rate = config.option.guardcache_report, config.option.guardcache_fail_under
    if not report and rate is None:
        return
    from guardcache.profiling.threshold import parse_rate

    try:
        required = None if rate is None else parse_rate(str(rate))
    except ValueError as error:
        raise pytest.UsageError(f"--guardcache-fail-under: {error}") from None
    if not config.option.collectonly:
        config.pluginmanager.register(_RunProfiler(report, required, include))


def _included(config: pytest.Config) -> tuple[str, ...]:
    if not config.option.guardcache_include:
        return ()
    from guardcache.profiling.others import parse_include

    try:
        return parse_include(",".join(config.option.guardcache_include))
    except ValueError as error:
        raise pytest.UsageError(f"--guardcache-include: {error}") from None


@pytest.fixture
def cache_profile(request: pytest.FixtureRequest) -> Iterator[Profile]:
    """The live `guardcache.Profile` of this test. Its totals go into `benchmark.extra_info`."""
    from guardcache.profiling.profile import Profile
    from guardcache.profiling.session import Session

    session = Session(_included(request.config))
    timed: dict[str, float] = {}
    if session.include and "benchmark" in request.fixturenames:
        _count_timed_rounds(request.getfixturevalue("benchmark"), session, timed)
    recorded = Profile(session.snapshot)
    session.start()
    try:
        yield recorded
    finally:
        session.stop()
    # pytest-benchmark reads this dict when the run ends, so the order of teardown does not matter.
    extra_info = getattr(request.node.funcargs.get("benchmark"), "extra_info", None)
    if isinstance(extra_info, dict):
        extra_info.update(_totals(recorded) | timed | extra_info)


def _count_timed_rounds(benchmark: Any, session: Session, totals: dict[str, float]) -> None:
    """pytest-benchmark runs all rounds alike, and adds only the timed ones to its statistics."""
    if not (hasattr(benchmark, "_make_runner") and hasattr(benchmark, "_make_stats")):
        return
    make_runner, make_stats = benchmark._make_runner, benchmark._make_stats
    before = session.compilation()

    def noting_start(*arguments: Any) -> Any:
        run = make_runner(*arguments)

        def run_round(*arguments: Any) -> Any:
            nonlocal before
            before = session.compilation()
            return run(*arguments)

        return run_round

    def counting(*arguments: Any) -> Any:
        stats = make_stats(*arguments)
        add_round = stats.update
        totals.update(timed_misses=0, timed_compile_seconds=0.0)

        def update(duration: float) -> None:
            misses, seconds = session.compilation()
            totals["timed_misses"] += misses - before[0]
            totals["timed_compile_seconds"] += seconds - before[1]
            add_round(duration)

        stats.update = update
        return stats

    benchmark._make_runner, benchmark._make_stats = noting_start, counting


def _totals(profile: Profile) -> dict[str, float]:
    caches = profile.caches
    return {
        "hit_rate": profile.hit_rate,
        "hits": sum(cache.hits for cache in caches),
        "misses": sum(cache.misses for cache in caches),
        "fallbacks": sum(cache.fallbacks for cache in caches),
        "compile_seconds": sum((cache.compile_seconds for cache in caches), 0.0),
    }


class _RunProfiler:
    """Profiles all the tests of a run, in this process or in the workers of pytest-xdist."""

    def __init__(self, report: bool, required: float | None, include: tuple[str, ...]) -> None:
        self._report, self._required, self._include = report, required, include
        self._snapshot: Snapshot | None = None
        self._workers: dict[str, str | None] = {}  # the profile of each, as JSON, once it has come
        self._shortfall: str | None = None

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Iterator[None]:
        # Collection is left out: every worker repeats it, so it would change the rate.
        from guardcache.profiling import storage
        from guardcache.profiling.profile import profile, snapshot_of

        with profile(include=self._include) as recorded:
            yield
        self._snapshot = snapshot_of(recorded)
        if (output := getattr(session.config, "workeroutput", None)) is not None:
            output[_OUTPUT_KEY] = storage.dumps(self._snapshot)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        self._workers[node.gateway.id] = None

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._workers[node.gateway.id] = getattr(node, "workeroutput", {}).get(_OUTPUT_KEY)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        from guardcache.profiling import merging, storage, threshold

        if self._snapshot is None or hasattr(session.config, "workeroutput"):
            return
        if self._workers:
            parts = [storage.loads(text) for text in self._workers.values() if text is not None]
            self._snapshot = merging.merge_snapshots(parts)
        ran = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        if ran and self._required is not None:
            self._shortfall = threshold.shortfall(self._snapshot, self._required)
            if self._shortfall:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        lost = [name for name, text in self._workers.items() if text is None]
        if self._snapshot is None or not (self._report or lost or self._shortfall):
            return
        terminalreporter.section("guardcache")
        if self._report:
            from guardcache.profiling.terminal import as_text

            width = config.get_terminal_writer().fullwidth
            terminalreporter.line(as_text(self._snapshot, width).rstrip())
        for name in lost:
            message = f"worker {name} crashed or was interrupted, so its calls are not counted"
            terminalreporter.line(message, yellow=True)
        if self._shortfall:
            terminalreporter.line(f"FAILED: {self._shortfall}", red=True, bold=True)
