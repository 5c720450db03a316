import gc
import weakref

import numpy as np
import pytest

import guardcache

torch = pytest.importorskip("torch")
pytest.importorskip("torch._dynamo")

KIND = "torch"
SCALE = 2
FIRST = (1, "first call", "first call")


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch._dynamo.reset()
    with torch._dynamo.config.patch(recompile_limit=4):
        yield
    torch._dynamo.reset()


def compiled(function, **options):
    return torch.compile(function, **{"backend": "eager"} | options)


def step(x, n=2, mode="a"):
    return x * n * SCALE + len(mode)


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.gain = torch.nn.Linear(3, 3), 1

    def forward(self, x):
        return self.layer(x) * self.gain


def test_a_row_has_the_calls_and_their_causes(row_of, causes, here, monkeypatch):
    f, places = compiled(step), []

    def run():
        for _ in range(3):
            f(torch.ones(4))
        places.append((f(torch.ones(4, dtype=torch.float64)), here())[1])
        f(torch.ones(4), mode="bb")
        monkeypatch.setitem(globals(), "SCALE", 3)
        assert f(torch.ones(4)).tolist() == [7] * 4

    row = row_of(run)
    assert (row.name, row.file, row.hits, row.misses) == ("step", __file__, 2, 4)
    assert causes(row) == {
        FIRST,
        (1, "dtype", "x.dtype: expected torch.float32, got torch.float64"),
        (1, "value", "mode: expected 'a', got 'bb'"),
        (1, "changed global", "SCALE: expected 2, got 3"),
    }
    assert [c.example.called_from for c in row.causes if c.example.cause == "dtype"] == places
    assert row.compile_seconds > 0
    assert (row.lookup_seconds, row.evictions, row.entries) == (None, None, ())


def test_a_size_that_becomes_symbolic_is_still_named(row_of, causes):
    f = compiled(step)
    row = row_of(lambda: [f(torch.ones(size)) for size in (4, 5, 6, 7)])
    assert causes(row) == {FIRST, (1, "shape", "x.shape[0]: expected 4, got 5")}
    assert row.hits == 2


def test_a_branch_on_a_symbolic_size_is_named(row_of):
    f = compiled(lambda x: x + 1 if x.shape[0] > 10 else x - 1, dynamic=True)
    row = row_of(lambda: [f(torch.ones(size)) for size in (4, 20)])
    miss = row.causes[1].example
    assert (miss.cause, miss.expression, miss.actual) == ("shape", "x.shape[0]", "20")
    assert "x.shape[0] <= 10" in miss.expected
    assert row.what_ifs == ()


def test_a_module_is_named_by_its_class_and_its_attributes(row_of, causes):
    model = Net()
    f = compiled(model)
    f(torch.ones(2, 3))

    def run():
        f(torch.ones(2, 3))
        model.gain = 2
        f(torch.ones(2, 3))
        with torch.no_grad():
            f(torch.ones(2, 3))

    row = row_of(run)
    assert (row.name, row.hits) == ("Net.forward", 1)
    assert (1, "value", "self.gain: expected 1, got 2") in causes(row)
    assert row.causes[1].example.expression == "grad_mode"


def test_torchs_own_modules_have_rows_too(row_of):
    model = compiled(torch.nn.Sequential(torch.nn.Linear(3, 3)))
    row = row_of(lambda: [model(torch.ones(2, 3)) for _ in range(3)])
    assert (row.name, row.hits, row.misses) == ("Sequential.forward", 2, 1)


def over_sizes(f, mark=False):
    for size in [*range(1, 11), *range(1, 11)]:
        x = torch.ones(size, 3)
        if mark and size > 1:
            torch._dynamo.mark_dynamic(x, 0)
        f(x)


@pytest.mark.parametrize("function", [step, Net()], ids=["function", "module"])
def test_the_recompile_limit_and_the_advice_on_sizes(function, row_of, causes, predicted):
    row = row_of(over_sizes, compiled(function, dynamic=False))
    assert (row.hits, row.misses, row.fallbacks) == (4, 4, 12)
    assert (12, "recompile limit", "x.shape[0]: expected 4, got 10") in causes(row)
    (stop,) = row.breaks
    assert "recompile limit" in stop.reason
    assert (stop.file, stop.line) == (row.file, row.line)
    rate = predicted(row, "`dynamic=True`, or run `torch._dynamo.mark_dynamic(x, 0)`")
    torch._dynamo.reset()
    assert row_of(over_sizes, compiled(function, dynamic=True)).hit_rate == rate
    torch._dynamo.reset()
    assert row_of(over_sizes, compiled(function, dynamic=False), True).hit_rate == rate


def test_the_advice_on_a_number(row_of, predicted):
    def run(dynamic):
        torch._dynamo.reset()
        f = compiled(step, dynamic=dynamic)
        for n in range(5, 15):
            f(torch.ones(3), n)

    rate = predicted(row_of(run, False), "Set `dynamic=True`, so that")
    assert row_of(run, True).hit_rate == rate


def test_a_value_that_the_code_needs_is_not_advised_to_be_dynamic(row_of, predicted):
    def repeat(x, times):
        for _ in range(times):
            x = x + 1
        return x

    def run(counts):
        torch._dynamo.reset()
        f = compiled(repeat)
        for times in counts:
            f(torch.ones(3), times)

    row = row_of(run, range(2, 10))
    assert not any("dynamic" in each.change for each in row.what_ifs)
    assert row_of(run, [2] * 8).hit_rate == predicted(row, "Keep `times` the same")


def test_a_call_with_a_graph_break_counts_once(row_of, predicted):
    def broken(x):
        y = x + 1
        torch._dynamo.graph_break()
        return y * 2

    def run(dynamic):
        torch._dynamo.reset()
        f = compiled(broken, dynamic=dynamic)
        for size in (2, 3, 4, 4):
            f(torch.ones(size))

    row = row_of(run, False)
    assert (row.hits, row.misses) == (1, 3)
    assert [stop.line - row.line for stop in row.breaks] == [2]
    assert row_of(run, True).hit_rate == predicted(row, "Set `dynamic=True`")


def test_calls_that_dynamo_does_not_compile_are_fallbacks(row_of, causes):
    f = compiled(step)
    with torch.compiler.set_stance("eager_on_recompile"):
        row = row_of(lambda: [f(torch.ones(2)) for _ in range(3)])
    assert causes(row) == {(3, "not compiled", "not compiled")}
    with torch.compiler.set_stance("force_eager"):
        assert row_of(lambda: f(torch.ones(2))).fallbacks == 1


def test_a_path_that_dynamo_does_not_compile_still_has_its_values(row_of, causes):
    f = compiled(lambda x, mode: x + 1 if mode == "add" else x)
    row = row_of(lambda: [f(torch.ones(2), mode) for mode in ("add", "keep")])
    assert "mode: expected 'add', got 'keep'" in {difference for *_, difference in causes(row)}


def test_a_new_backend_for_each_call_is_named(row_of):
    row = row_of(lambda: [compiled(step, backend=lambda g, _: g)(torch.ones(2)) for _ in range(2)])
    assert row.misses == 2
    assert row.causes[1].example.cause in ("identity", "guard")


def test_a_call_that_raises_ends_like_any_other(row_of):
    f = compiled(lambda x, at: x[at])

    def run():
        f(torch.ones(2), torch.tensor([0]))
        with pytest.raises(IndexError):
            f(torch.ones(2), torch.tensor([5]))
        f(torch.ones(2), torch.tensor([1]))

    assert row_of(run).hits == 2


def test_other_caches_inside_a_compiled_function_make_dynamo_compile_no_more():
    numba = pytest.importorskip("numba")
    helper = numba.njit(lambda n: n + 1)
    helper(1)
    graphs = []

    def outer(x):
        return (x + 1) * helper(2)

    def count_frames(include):
        torch._dynamo.reset()
        f = compiled(outer, backend=lambda graph, _: graphs.append(graph) or graph)
        before = torch._dynamo.utils.counters["frames"]["total"]
        with guardcache.profile(include=include) as profile:
            assert [f(torch.ones(1)).item() for _ in range(3)] == [6] * 3
        return torch._dynamo.utils.counters["frames"]["total"] - before, profile

    (plain, _), (frames, profile) = count_frames(()), count_frames("all")
    assert frames == plain
    assert {row.kind: row.calls for row in profile.caches} == {"torch": 3, "numba": 3}


def test_no_argument_is_kept_alive_and_the_hooks_are_taken_out(row_of):
    from torch._C._dynamo.eval_frame import set_guard_complete_hook
    from torch._dynamo import convert_frame, eval_frame

    f, told, lives = compiled(step, dynamic=False), [], []
    before = dict(vars(eval_frame)), convert_frame._compile

    def programs_hook(has_hit):
        told.append(has_hit)
        return has_hit

    def run():
        for size in (2, 2, 3, 4, 5, 6, 7):
            lives.append(weakref.ref(x := torch.ones(size)))
            f(x)
        del x
        gc.collect()
        assert [life() for life in lives] == [None] * 7

    set_guard_complete_hook(programs_hook)
    try:
        assert row_of(run).fallbacks == 2
    finally:
        assert set_guard_complete_hook(None) is programs_hook
    assert told == [True] + [False] * 5
    changed = {name for name, value in before[0].items() if vars(eval_frame)[name] is not value}
    assert not {name for name in changed if callable(before[0][name])} - {"most_recent_backend"}
    assert convert_frame._compile is before[1]


def test_the_report_says_that_torch_was_left_out():
    with guardcache.profile() as profile:
        compiled(step)(torch.ones(2))
    assert profile.caches == ()
    assert "`--include torch`" in " ".join(str(profile).split())


def resumed(x, mode):
    y = x + 1
    torch._dynamo.graph_break()
    return y * len(mode)


def test_the_limit_after_a_graph_break_keeps_its_cause_and_advice(row_of, causes, predicted):
    def run(modes):
        torch._dynamo.reset()
        f = compiled(resumed)
        for mode in modes:
            f(torch.ones(2), mode)

    row = row_of(run, "abcdefghij")
    assert (6, "recompile limit", "mode: expected 'd', got another value") in causes(row)
    assert "limit for `resumed` after line" in row.breaks[-1].reason
    assert row_of(run, "a" * 10).hit_rate == predicted(row, "Keep `mode` the same")


@pytest.mark.parametrize(("function", "make"), [(resumed, torch.ones), (step, np.ones)])
def test_no_mark_is_advised_where_it_would_not_work(function, make, row_of, predicted):
    def run(dynamic):
        torch._dynamo.reset()
        f = compiled(function, dynamic=dynamic)
        for size in range(2, 12):
            f(make(size), mode="a")

    row = row_of(run, False)
    assert {c.example.expression for c in row.causes} == {None, "x.shape[0]"}
    assert [each.change for each in row.advice if "dynamic" in each.change] == [
        "Set `dynamic=True`, so that sizes and numbers become symbolic."
    ]
    assert row_of(run, True).hit_rate == predicted(row, "Set `dynamic=True`")


def test_functions_that_share_a_decorators_frame_keep_their_own_causes(causes):
    functions = [torch.no_grad()(step), torch.no_grad()(lambda x: x), torch.nn.Tanh(), Net()]
    with torch._dynamo.config.patch(recompile_limit=8), guardcache.profile(include="torch") as run:
        for f in (compiled(each, dynamic=False) for each in functions):
            f(torch.ones(2, 3)), f(torch.ones(4, 3))
    for row, name in zip(run.caches, ["x", "x", "input", "x"], strict=True):
        assert causes(row) == {FIRST, (1, "shape", f"{name}.shape[0]: expected 2, got 4")}


def test_a_mode_with_several_settings_names_the_one_that_changed(row_of):
    f = compiled(step)
    row = row_of(lambda: (f(torch.ones(2)), torch.autocast("cpu")(f)(torch.ones(2))))
    miss = row.causes[1].example
    assert miss.expression.startswith("autocast_state.")
    assert miss.expected != miss.actual
