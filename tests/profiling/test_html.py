"""The HTML report, as text and in a real browser."""

import dataclasses
import json
import os
import runpy
import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guardcache.core.records import Break, Miss
from guardcache.profiling import html
from guardcache.profiling.html.cache import EAGER_SECTIONS
from guardcache.profiling.html.guard_tree import runs_of
from guardcache.profiling.html.widgets import duration
from guardcache.profiling.model import (
    Advice,
    CacheProfile,
    Cause,
    EntryProfile,
    GuardProfile,
    Snapshot,
    Timeline,
)
from guardcache.profiling.reporting import percent

SCORE = CacheProfile(
    name="score",
    kind="jit",
    file="app/rank.py",
    line=9,
    source="def score(x):\n    print(x)\n    return x * 2\n",
    max_entries=2,
    hits=60,
    misses=30,
    fallbacks=10,
    lookup_seconds=0.001,
    compile_seconds=0.25,
    fallback_seconds=0.03,
    timeline=Timeline(0.5, ((0, 20, 0), (20, 10, 10), (0, 0, 0), (40, 0, 0))),
    causes=(
        Cause(29, Miss("shape", "x.shape[0]", "32", "17", None, "app/rank.py:11", "app/run.py:4")),
        Cause(1, Miss("first call")),
    ),
    guards=(
        GuardProfile("x: (32,)", "app/rank.py:11", passes=40, failures=29, seconds=1e-8),
        GuardProfile("np: module", passes=60, seconds=5e-8),
    ),
    entries=(
        EntryProfile(("np: module", "x: (32,)"), 40, 3, sir="def score(x: 'f[32]'): ..."),
        EntryProfile(("np: module", "x: (17,)"), 20, 1, sir="def score(x: 'f[17]'): ..."),
        EntryProfile(("y: str",), 10, 1, is_fallback=True, resumes_at="app/rank.py:10"),
    ),
    breaks=(Break("app/rank.py", 10, "`print` is called"),),
    capacities=((1, 20), (2, 60), (4, 80)),
    what_ifs=(Advice(("x.shape[0]",), "Pass `dynamic=True`.", 28),),
)
BARE = CacheProfile(name="bare", kind="cache", file="a.py", line=1)
MOST = 2**63 - 1
ODD = {
    "no calls": BARE,
    "no calls but rows": replace(SCORE, hits=0, misses=0, fallbacks=0),
    "idle periods": replace(SCORE, timeline=Timeline(1.0, ((0, 0, 0),) * 3)),
    "one period": replace(SCORE, timeline=Timeline(counts=((1, 0, 0),))),
    "one capacity": replace(SCORE, capacities=((1, 60),), max_entries=1),
    "no limit": replace(SCORE, max_entries=None),
    "no guards": replace(SCORE, entries=(EntryProfile(()), EntryProfile(())), source=""),
    "huge": replace(SCORE, hits=MOST, misses=MOST, max_entries=MOST, capacities=((MOST, MOST),)),
    "slow": replace(SCORE, compile_seconds=1e12, timeline=Timeline(2.0**39, ((1, 1, 1),) * 128)),
}
MARKUP = "</script></pre></style><script>window.ran=1</script><img src=x onerror='window.ran=1'>"
# What the user wrote, and what the page shows.
TEXTS = {
    MARKUP: MARKUP,
    '" onfocus="window.ran=1" autofocus="': '" onfocus="window.ran=1" autofocus="',
    "<!-- &amp; {0} %s \\ größe 形": "<!-- &amp; {0} %s \\ größe 形",
    "a\0b\x1b[31m\rc": r"a\x00b\x1b[31m\rc",
    "lone\ud800": r"lone\ud800",
    "a\u202eb\u2066\u200f": r"a\u202eb\u2066\u200f",
}


def saying(text):
    """A cache with `text` in every field that can hold the user's words."""
    return replace(
        SCORE,
        name=text,
        file="a.py",
        source=text,
        causes=(Cause(1, Miss(*[text] * 8)),),
        guards=(GuardProfile(text, text, 1, 1, 1e-8),),
        entries=(
            EntryProfile((text, *[text + "."] * 9), sir=text, resumes_at=text),
            EntryProfile(("other",), resumes_at=text),
        ),
        breaks=(Break("a.py", SCORE.line, text),),
        what_ifs=(Advice((text,), f"{text} `{text}`", 30),),
    )


def parsed(*caches):
    """The body, through a parser that refuses what is not well formed."""
    return body_of(html.render(Snapshot(caches, seconds=2.0)))


def body_of(page):
    body = page[page.index("<body>") : page.rindex("<script>")] + "</body>"
    return ElementTree.fromstring(body.encode())


def text_of(element):
    return "".join(element.itertext())


def panel(body, title):
    (found,) = [each for each in body.iter("section") if each.findtext("h3") == title]
    return found


def rows(element):
    return [[text_of(cell).strip() for cell in row] for row in element.findall(".//tbody/tr")]


def test_the_summary_has_the_worst_cache_first():
    timed = dataclasses.replace(SCORE, graph_seconds=1.0, plain_seconds=3.0)
    summary = parsed(BARE, timed).find(".//table[@id='summary']")
    assert rows(summary) == [
        ["score rank.py:9", "jit", "60.0%", "88.0%", "100", "30", "10", "1 ms", "250 ms", "25.0%"],
        ["bare a.py:1", "cache", "no calls", "", "0", "0", "0", "0 s", "0 s", ""],
    ]


def test_advice_has_its_code_and_its_predicted_rate():
    advice = panel(parsed(SCORE), "Advice")
    assert [text_of(code) for code in advice.iter("code")] == ["dynamic=True", "max_entries=4"]
    assert [text_of(rate) for rate in advice.iter("strong")] == ["88.0%", "80.0%"]


@pytest.mark.parametrize("subject", ["d['`']", "d['`a`']", "d['a ` b']", "d['``']"])
def test_a_backtick_of_the_user_stays_in_the_code(subject):
    what_if = Advice((subject,), f"Ignore `{subject}` with `Ignore()`.", 30)
    advice = panel(parsed(replace(SCORE, what_ifs=(what_if,), capacities=())), "Advice")
    assert [text_of(code) for code in advice.iter("code")] == [subject, "Ignore()"]


def test_causes_breaks_guards_and_time():
    body = parsed(SCORE)
    assert rows(panel(body, "Why it missed")) == [
        ["29", "shape", "x.shape[0]: expected 32, got 17", "run.py:4", "rank.py:11"],
        ["1", "first call", "", "", ""],
    ]
    assert text_of(panel(body, "Graph breaks").find(".//li")) == "rank.py:10 print is called"
    assert rows(panel(body, "Guards that fail most")) == [["x: (32,) rank.py:11", "29", "40"]]
    assert [row[1] for row in rows(panel(body, "Guards that cost most"))] == ["50 ns", "10 ns"]
    assert [text_of(b) for b in panel(body, "Time").iter("b")] == ["1 ms", "250 ms", "30 ms"]


def test_the_plots_put_their_points_where_the_numbers_say():
    body = parsed(SCORE)
    over_time = panel(body, "Hit rate over time")
    assert over_time.find(".//path[@class='hit']").get("d") == (
        "M250,1000 250,500 500,500 500,1000M750,1000 750,0 1000,0 1000,1000"
    )
    capacity = panel(body, "Hit rate against capacity")
    assert capacity.find(".//path[@class='line']").get("d") == (
        "M0,800 333,800 333,400 667,400 667,200 1000,200"
    )
    now = capacity.find(".//circle")
    assert (now.get("cx"), now.get("cy")) == ("33.3%", "40.0%")
    assert [label.text for label in capacity.findall(".//text[@class='x']")] == list("1248")


def test_the_tree_adds_up_hits_and_entries_say_what_tells_them_apart():
    body = parsed(SCORE)
    assert rows(panel(body, "Guard tree")) == [
        ["np: module", "60", ""],
        ["x: (32,)", "40", "29"],
        ["entry 1", "40", ""],
        ["x: (17,)", "20", ""],
        ["entry 2", "20", ""],
        ["After the break at rank.py:10"],
        ["y: str", "10", ""],
        ["entry 3", "10", ""],
    ]
    assert rows(panel(body, "Hits per entry"))[0] == ["entry 1", "x: (32,)", "40", "3"]


@settings(max_examples=100, derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(st.text("abc", max_size=5), st.sampled_from([None, "a.py:1"]))))
def test_the_tree_spells_every_chain_and_each_prefix_once(chains):
    runs = list(runs_of([EntryProfile(tuple(chain), resumes_at=at) for chain, at in chains]))
    for index, (chain, _) in enumerate(chains):
        path = [run for run in runs if index in run.entries]
        assert "".join(guard for run in path for guard in run.guards) == chain
        assert [run for run in runs if index in run.ending] == path[-1:]
        assert path[-1].depth == sum(run.is_choice for run in path)
    prefixes = {(at, chain[: n + 1]) for chain, at in chains for n in range(len(chain))}
    assert sum(len(run.guards) for run in runs) == len(prefixes)


def test_a_long_chain_is_folded_around_the_guard_that_fails():
    chain = tuple(f"g{n}" for n in range(5000))
    guards = (GuardProfile("g3000", failures=7),)
    body = parsed(replace(SCORE, entries=(EntryProfile(chain, 5),), guards=guards))
    tree = panel(body, "Guard tree")
    assert [each.text for each in tree.iter("summary")] == ["3,000 guards", "1,999 guards"]
    assert rows(tree)[1] == ["g3000", "5", "7"]
    assert tree.findtext(".//pre").split() == list(chain[:3000])


def test_many_choices_in_a_row_do_not_nest():
    entries = tuple(EntryProfile((*["yes"] * n, "no")) for n in range(256))
    tree = panel(parsed(replace(SCORE, entries=entries)), "Guard tree")
    assert len(tree.findall(".//tbody/tr/td/span[@class='chip hit']")) == 256
    assert ["depth 255 no", "0", ""] in rows(tree)


def test_graphs_are_beside_the_source_in_which_breaks_are_marked():
    body = parsed(SCORE)
    assert text_of(panel(body, "Source").find(".//mark")) == "10      print(x)\n"
    graphs = [each.text for each in panel(body, "Graphs").iter("pre")]
    assert graphs == [entry.sir for entry in SCORE.entries[:2]]


def test_a_watched_function_has_a_stability_and_is_not_in_the_totals():
    body = parsed(SCORE, replace(SCORE, kind="watched", hits=9960, capacities=()))
    assert body.findtext("header//dd") == "60.0%"
    assert rows(body.find(".//table[@id='summary']"))[1][1:3] == ["watched stable", "99.6%"]
    assert panel(body, "Stability over time").find(".//svg") is not None


def test_the_example_reports_on_three_kinds_of_cache(tmp_path, monkeypatch):
    path = tmp_path / "report.html"
    monkeypatch.setattr("sys.argv", ["hit_rates.py", str(path)])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/hit_rates.py"), run_name="__main__")
    body = body_of(path.read_text(encoding="utf-8"))
    summary = rows(body.find(".//table[@id='summary']"))
    assert [(row[1], row[4]) for row in summary] == [
        (kind, "3,000") for kind in ("jit", "specialize", "cache")
    ]
    for expected in ("TEMPERATURE: expected 1.0, got 0.7", "max_entries=8", "t0 = batch @ weights"):
        assert expected in text_of(body)


def test_an_empty_profile_says_so():
    assert "No cache was used" in text_of(parsed())


def test_rounding_hides_no_miss_and_no_hit():
    shares = [0, 1e-9, 0.5, 1 - 1e-9, 1]
    assert list(map(percent, shares)) == ["0.0%", "<0.1%", "50.0%", ">99.9%", "100.0%"]
    times = [0, 5e-10, 0.9999, 90, 1e12]
    assert list(map(duration, times)) == ["0 s", "0.5 ns", "1,000 ms", "1.5 min", "2.78e+08 h"]


@pytest.mark.parametrize(("text", "shown"), TEXTS.items(), ids=range(len(TEXTS)))
def test_the_users_text_changes_nothing_but_text(text, shown):
    body, plain = parsed(saying(text)), parsed(saying("WORD"))
    assert [(e.tag, e.keys()) for e in body.iter()] == [(e.tag, e.keys()) for e in plain.iter()]
    assert text_of(body) == text_of(plain).replace("WORD", shown)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    webdriver = pytest.importorskip("selenium.webdriver", reason="selenium is not installed")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    driver = shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("chromium and chromedriver are not both on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " no-sandbox"
    for flag in (*flags.split(), f"user-data-dir={tmp_path_factory.mktemp('chromium')}"):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    # With the driver's path given, selenium looks for nothing to download.
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report, and checks that it logs nothing and asks for nothing but itself."""
    path = tmp_path / "report.html"

    def show(*caches, width=1200, scripts=True, scheme="light"):
        html.write(Snapshot(caches), path)
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        browser.get("about:blank")
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", media)
        browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": not scripts})
        browser.get_log("browser")
        browser.get_log("performance")
        browser.get(path.as_uri())
        assert browser.get_log("browser") == []
        events = [json.loads(log["message"])["message"] for log in browser.get_log("performance")]
        sent = [e["params"] for e in events if e["method"] == "Network.requestWillBeSent"]
        assert {each["request"]["url"] for each in sent} - {"data:,"} == {path.as_uri()}

    return show


def select(browser, selector):
    return browser.find_elements("css selector", selector)


def names(browser):
    script = "return [...document.querySelectorAll('#summary a')].map(a => a.textContent)"
    return browser.execute_script(script)


def test_columns_sort_by_value_with_mouse_and_keyboard(browser, show):
    show(
        replace(BARE, name="f10", hits=9, misses=3, compile_seconds=2.0),
        replace(BARE, name="f9", hits=1000, misses=2, compile_seconds=5e-7),
        replace(BARE, name="g", hits=200, misses=1, compile_seconds=0.03),
    )
    buttons = {button.text: button for button in select(browser, "#summary button")}
    for column, order in [
        ("Calls", "f9 g f10"),
        ("Calls", "f10 g f9"),
        ("Cache", "f9 f10 g"),
        ("Compilation", "f10 g f9"),
    ]:
        buttons[column].click()
        assert names(browser) == order.split()
    buttons["Hit rate"].send_keys("\n")
    assert names(browser) == ["f9", "g", "f10"]
    (heading,) = select(browser, "[aria-sort]")
    assert (heading.text, heading.get_attribute("aria-sort")) == ("Hit rate", "descending")
    assert browser.get_log("browser") == []


def test_no_script_of_the_users_runs(browser, show):
    show(*(replace(saying(text), file=text) for text in TEXTS))
    assert names(browser) == list(TEXTS.values())
    assert browser.execute_script("return [window.ran, document.scripts.length]") == [None, 1]


def test_the_policy_refuses_any_other_script(browser, show):
    show(SCORE)
    browser.execute_script(
        "const script = document.createElement('script');"
        "script.textContent = 'window.ran = 1'; document.body.append(script)"
    )
    assert browser.execute_script("return window.ran") is None
    assert "Content Security Policy" in browser.get_log("browser")[0]["message"]


def test_it_reads_without_scripts(browser, show):
    show(SCORE, scripts=False)
    assert select(browser, "button") == []
    assert "x.shape[0]: expected 32, got 17" in select(browser, "main")[0].text


def test_odd_numbers_and_long_names_fit_a_narrow_window(browser, show):
    show(*ODD.values(), saying("x" * 300), width=360)
    browser.execute_script("document.querySelectorAll('details').forEach(d => d.open = true)")
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 360
    assert len(select(browser, ".cache")) == len(ODD) + 1


def test_it_follows_the_colour_scheme(browser, show):
    brightness = {}
    for scheme in ("light", "dark"):
        show(scheme=scheme)
        colour = select(browser, "body")[0].value_of_css_property("background-color")
        brightness[scheme] = int(colour.partition("(")[2].partition(",")[0])
    assert brightness["dark"] < 128 < brightness["light"]


def test_one_of_two_thousand_caches_opens_from_the_summary(browser, show):
    show(*(replace(BARE, name=f"f{n}", hits=n, misses=1) for n in range(2000)))
    assert select(browser, "#cache-2000 .body") == []
    select(browser, "#summary button")[4].click()
    assert names(browser)[:2] == ["f1999", "f1998"]
    select(browser, "#summary tr:first-child a")[0].send_keys("\n")
    assert "1,999" in select(browser, "#cache-2000 .body")[0].text


@pytest.mark.parametrize("scripts", [True, False])
def test_a_section_that_is_made_late_is_whole_and_runs_nothing(browser, show, scripts):
    text = "</noscript>" + MARKUP
    show(*[replace(BARE, misses=999)] * EAGER_SECTIONS, saying(text), scripts=scripts)
    select(browser, ".cache:last-child > summary")[0].send_keys("\n")
    wait = pytest.importorskip("selenium.webdriver.support.wait").WebDriverWait(browser, 30)
    codes = wait.until(lambda _: select(browser, ".cache:last-child .advice code"))
    assert codes[0].text == text
    assert browser.execute_script("return [window.ran, document.scripts.length]") == [None, 1]
    assert browser.get_log("browser") == []
