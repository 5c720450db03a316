"""The report for a terminal."""

import io
import os
import re
from dataclasses import replace

import pytest

from guardcache.core.records import Break, Miss
from guardcache.profiling import terminal
from guardcache.profiling.model import Advice, CacheProfile, Cause, GuardProfile, Snapshot

SHAPE = Miss("shape", "batch.shape[0]", "32", "17", None, "/app/model.py:12", "/app/train.py:40")
FORWARD = CacheProfile(
    name="Model.forward", kind="jit", file="/app/model.py", line=10,
    hits=600, misses=390, fallbacks=10, evictions=326,
    lookup_seconds=85e-6, compile_seconds=1.5, fallback_seconds=0.0123,
    causes=(Cause(389, SHAPE), Cause(1, Miss("first call"))),
    guards=(
        GuardProfile("batch has shape (32, 8)", "/app/model.py:12", 600, 389, 5e-9),
        GuardProfile("config equals {...}", None, 600, 0, 2e-6),
    ),
    breaks=(Break("/app/model.py", 14, "print is not captured"),),
    capacities=((1, 100), (64, 600), (200, 790)),
    what_ifs=(Advice(("batch.shape[0]",), "Pass `dynamic=True`.", 389),),
)  # fmt: skip


def words(*caches, width=100):
    return " ".join(terminal.as_text(Snapshot(caches), width).split())


def named(text):
    """A cache with `text` in every place that holds something of the user's."""
    return replace(
        FORWARD, name=text, file=text, capacities=(),
        causes=(Cause(1, Miss(*[text] * 8)),),
        guards=(GuardProfile(text, text, 1, 1, 1e-9),),
        breaks=(Break(text, 1, text),),
        what_ifs=(Advice((text,), text, 389),),
    )  # fmt: skip


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def ordinary_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    for name in ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize("width", [80, 100])
def test_it_says_how_often_why_and_what_to_change(width):
    text = words(FORWARD, width=width)
    for expected in (
        "60.0% of 1,000 calls hit",
        "Model.forward 1,000 60.0% 390 10 85 us 1.5 s 12.3 ms",
        "Model.forward (jit, /app/model.py:10, 326 evictions)",
        "389 shape: batch.shape[0]: expected 32, got 17"
        " called from /app/train.py:40 guard from /app/model.py:12 1 first call",
        "graph breaks /app/model.py:14: print is not captured",
        "fail most 389 batch has shape (32, 8) (/app/model.py:12) guards",
        "cost most 2 us config equals {...}, 600 times 5 ns batch",
        "98.9% Pass `dynamic=True`. 79.0% Set `max_entries=200`.",
    ):
        assert expected in text


def test_long_names_and_large_figures_fit_80_columns_whole():
    cache = replace(
        named("Q" * 150), hits=123_456_789_012, misses=999_999, fallbacks=999_999,
        lookup_seconds=0.0123, compile_seconds=0.0456,
    )  # fmt: skip
    text = terminal.as_text(Snapshot((cache,)), 80)
    assert max(map(len, text.splitlines())) <= 80
    assert "123.5G 99.9% 999,999 999,999 12.3 ms 45.6 ms 12.3 ms" in " ".join(text.split())
    assert text.count("Q") == terminal.as_text(Snapshot((cache,)), 1000).count("Q")


def test_thousands_of_caches_make_a_short_report_with_the_worst_first():
    caches = [
        replace(FORWARD, name=f"f{n}", misses=n, causes=FORWARD.causes * 32) for n in range(2000)
    ]
    text = terminal.as_text(Snapshot(tuple(caches)))
    assert len(text.splitlines()) < 300
    assert re.findall(r"^f\d+", text, re.MULTILINE)[:2] == ["f1999", "f1998"]
    assert "and 1,970 more" in text
    assert "59 other causes" in text


def test_a_huge_value_is_shortened():
    assert len(words(named("x" * 10**6))) < 10_000


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("[bold]a[/oops]", "[bold]a[/oops]"),
        (":smile:", ":smile:"),
        ("\x1b[2J\x9b\x07", r"\x1b[2J\x9b\x07"),
        ("a\nb\r\u202e", r"a\nb\r\u202e"),
        ("\udc80", r"\udc80"),
        ("größe", "größe"),
    ],
    ids=ascii,
)
def test_the_users_text_stays_text(text, shown):
    def both_kinds(text):
        return named(text), replace(named(text), kind="watched")

    expected = words(*both_kinds("MARK"), width=400).replace("MARK", shown)
    assert words(*both_kinds(text), width=400) == expected


def test_a_terminal_gets_colour_and_a_file_does_not():
    screen, file = Terminal(), io.StringIO()
    terminal.show(Snapshot((named("\x1b[2J"),)), screen)
    terminal.show(Snapshot((FORWARD,)), file)
    assert "\x1b[33m60.0%" in screen.getvalue()
    assert "\x1b" not in re.sub(r"\x1b\[[\d;]*m", "", screen.getvalue())
    assert file.getvalue() == terminal.as_text(Snapshot((FORWARD,))) + "\n"


def test_an_ascii_stream_gets_escapes():
    raw = io.BytesIO()
    file = io.TextIOWrapper(raw, encoding="ascii")
    terminal.show(Snapshot((named("größe"),)), file)
    assert rb"gr\xf6\xdfe" in raw.getvalue()


def test_an_empty_profile_says_so():
    assert words() == "guardcache: no decorated function or CodeCache was called"


def test_functions_of_one_name_are_told_apart():
    text = words(replace(FORWARD, name="<lambda>"), replace(FORWARD, name="<lambda>", line=77))
    assert "<lambda> model.py:10 1,000" in text
    assert "<lambda> model.py:77 1,000" in text


def test_files_under_the_working_directory_are_relative():
    assert "(jit, model.py:10," in words(replace(FORWARD, file=os.path.abspath("model.py")))


@pytest.mark.parametrize(
    ("changes", "row"),
    [
        ({"hits": 2, "misses": 1}, "3 66.7% 1 too few calls"),
        ({"hits": 99, "misses": 1}, "100 99.0% 1 stable"),
        ({}, "990 60.6% 390 stable but for batch.shape[0]"),
        ({"what_ifs": ()}, "990 60.6% 390 unstable"),
        ({"what_ifs": (), "capacities": ((99, 900),)}, "990 60.6% 390 stable in a larger cache"),
    ],
)
def test_watched_functions_have_a_table_and_a_verdict_of_their_own(changes, row):
    text = words(FORWARD, replace(FORWARD, name="plain", kind="watched", fallbacks=0, **changes))
    assert "60.0% of 1,000 calls hit" in text
    assert f"arguments plain {row}" in text.partition("watched function")[2]
