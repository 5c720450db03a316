"""How time and memory grow with the number of entries, guards and statements."""

import gc
import random
import time
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

import guardcache
from guardcache.exprs import ConstantExprNode, ItemExprNode, LocalVarExprNode
from guardcache.guards import GuardNode, NumPyArrayShapeMatchGuard, TypeMatchGuard, ValueMatchGuard
from guardcache.sir import functionalize

CALLS = 4000


def trivial(x, y):
    pass


def test_1000_entries_against_one(race, report):
    one, many = (guardcache.specialize(lambda request: trivial)(trivial) for _ in range(2))
    # Both sides go through 1,000 array objects, so that only the number of entries differs.
    order = random.Random(0).choices(range(1000), k=CALLS)
    base = np.ones(1002)
    alike, different = [base[:2] for _ in range(1000)], [base[: n + 2] for n in range(1000)]
    for x in different:
        many(x, base)
    names = {"one": one, "many": many, "y": base}
    names |= {"alike": [alike[n] for n in order], "different": [different[n] for n in order]}
    times = race(
        names,
        many="for x in different: many(x, y)",
        one="for x in alike: one(x, y)",
        loop="for x in alike: pass",
    )
    assert (guardcache.stats(many).misses, guardcache.stats(one).misses) == (1000, 1)
    times = {label: (times[label] - times["loop"]) / CALLS for label in ("many", "one")}
    ratio = times["many"] / times["one"]
    report("1,000 entries in random order, time against one", ratio, "at most 1.6", times)


def thousand_classes():
    """For each spec, 1,000 values of different classes."""
    types = [type(f"Kind{n}", (), {}) for n in range(1000)]
    by_type = guardcache.ByType(dict.fromkeys(types, guardcache.Ignore()))
    return {
        "Int": (guardcache.Int(bounds=range(1, 1000)), [*range(1000)]),
        "ByType": (by_type, [cls() for cls in types]),
        "Fields": (guardcache.Fields("size"), [SimpleNamespace(size=n) for n in range(1000)]),
    }


@pytest.mark.parametrize("name", ["Int", "ByType", "Fields"])
def test_1000_classes_of_a_spec_against_one(race, report, name):
    spec, values = thousand_classes()[name]
    decorate = guardcache.specialize(lambda request: trivial, params={"x": spec})
    one, many = decorate(trivial), decorate(trivial)
    for x in values:
        many(x, None)
    names = {"one": one, "many": many, "x": values[500]}
    times = race(names, many="many(x, None)", one="one(x, None)")
    assert (guardcache.stats(many).misses, guardcache.stats(one).misses) == (1000, 1)
    ratio = times["many"] / times["one"]
    report(f"1,000 classes of {name}, time against one", ratio, "at most 1.6", times)


# Each workload takes a count and a folder. It sets things up, and returns the work to be measured.
WORKLOADS = {}


def workload(what, few):
    return lambda prepare: WORKLOADS.setdefault(what, (prepare, few))[0]


def function_with(lines):
    namespace = {"np": np}
    exec("\n    ".join(["def function(x):", *lines]), namespace)
    return namespace["function"]


def translated(function, *args, **options):
    wrapper = guardcache.jit(function, **options)
    wrapper(*args)
    stats = guardcache.stats(wrapper)
    assert (stats.misses, stats.fallbacks) == (1, 0)
    return wrapper


def straight_line(count):
    return function_with([*["x = x + 1"] * count, "return x"])


def specialized(function):
    return guardcache.specialize(lambda request: function, max_entries=None)(function)


def total(x, items):
    return x + sum([item.size for item in items])


def sized(count):
    return [SimpleNamespace(size=1) for _ in range(count)]


@workload("inserting entries", 1000)
def insert_entries(count, folder):
    def work():
        cache, x = guardcache.CodeCache(max_entries=None), LocalVarExprNode("x")
        for n in range(count):
            guards = TypeMatchGuard(np.ndarray), NumPyArrayShapeMatchGuard([n, 8])
            cache.insert([GuardNode(guard, [x]) for guard in guards], n)
        assert guardcache.stats(cache).entries == count
        return cache

    return work


def make_entries(decorate, count):
    arrays = [np.broadcast_to(1.0, n + 2) for n in range(count)]

    def work():
        wrapper = decorate(lambda x: x[0])
        for x in arrays:
            wrapper(x)
        assert guardcache.stats(wrapper).entries == count
        return wrapper

    return work


@workload("making entries under specialize", 100)
def specialize_entries(count, folder):
    return make_entries(specialized, count)


@workload("making entries under jit", 50)
def jit_entries(count, folder):
    return make_entries(guardcache.jit(dynamic=False, max_entries=None), count)


def cache_with_guards(count):
    cache, x = guardcache.CodeCache(), LocalVarExprNode("x")
    items = [ItemExprNode(x, ConstantExprNode(n)) for n in range(count)]
    cache.insert([GuardNode(ValueMatchGuard(n), [item]) for n, item in enumerate(items)], "hit")
    return cache


@workload("inserting a chain of guards", 1000)
def insert_guards(count, folder):
    return lambda: cache_with_guards(count)


@workload("hits on a chain of guards", 1000)
def hit_guards(count, folder):
    cache, frame = cache_with_guards(count), guardcache.Frame({"x": list(range(count))})
    return hits(lambda: cache.lookup(frame), cache)


def hits(call, owner):
    def work():
        before = guardcache.stats(owner).hits
        for _ in range(200):
            call()
        assert guardcache.stats(owner).hits == before + 200

    work()  # in which the tree makes its plans
    return work


@workload("explaining a miss at the last of the guards", 1000)
def miss_guards(count, folder):
    cache, frame = cache_with_guards(count), guardcache.Frame({"x": [*range(count - 1), -1]})

    def work():
        cache.lookup(frame)
        assert f"x[{count - 1}]: expected" in str(guardcache.explain(cache))

    return work


@workload("a second miss under jit, explained, by guards", 150)
def miss_jit_guards(count, folder):
    x, items = np.ones(3), sized(count)
    wrapper = translated(total, x, items, dynamic=False, fullgraph=True)
    items[-1].size = 2

    def work():
        wrapper(x, items)
        assert f"items[{count - 1}].size: expected" in str(guardcache.explain(wrapper))

    return work


@workload("hits under jit, by guards", 150)
def hit_jit_guards(count, folder):
    x, items = np.ones(3), sized(count)
    wrapper = translated(total, x, items, fullgraph=True)
    return hits(lambda: wrapper(x, items), wrapper)


@workload("a second miss under specialize, explained, by guards", 300)
def miss_specialize_guards(count, folder):
    wrapper, labels = specialized(trivial), ["a"] * count
    wrapper(labels, 0)
    labels[-1] = "b"

    def work():
        wrapper(labels, 0)
        assert f"x[{count - 1}]: expected" in str(guardcache.explain(wrapper))

    return work


@workload("hits under specialize, by guards", 300)
def hit_specialize_guards(count, folder):
    wrapper, labels = specialized(trivial), ["a"] * count
    wrapper(labels, 0)
    return hits(lambda: wrapper(labels, 0), wrapper)


@workload("translating statements", 300)
def translate(count, folder):
    function = straight_line(count)
    return lambda: translated(function, np.ones(3), fullgraph=True)


@workload("translating statements with dynamic sizes and live results", 200)
def translate_dynamic(count, folder):
    lines = ["found = []", *["found.append(x * 2 + 1)"] * (count // 2), "return np.stack(found)"]
    function = function_with(lines)
    return lambda: translated(function, np.ones(3), dynamic=True, fullgraph=True)


@workload("translating graph breaks", 20)
def translate_breaks(count, folder):
    function = function_with([*["x = x + 1; id(x)"] * count, "return x"])
    return lambda: translated(function, np.ones(3))


@workload("functionalizing statements", 210)
def functionalize_writes(count, folder):
    function = function_with([f"x[{n}:] += 1" for n in range(count // 3)])
    graphs = []

    def backend(sir, example_inputs):
        graphs.append(sir)
        return lambda x: ()

    translated(function, np.ones(count), backend=backend, fullgraph=True)
    return lambda: functionalize(graphs[0])


@workload("saving statements", 300)
def save(count, folder):
    wrapper = translated(straight_line(count), np.ones(3))
    return lambda: guardcache.save({"f": wrapper}, folder / "saved.zip")


@workload("loading statements", 300)
def load(count, folder):
    save(count, folder)()
    return lambda: guardcache.load(folder / "saved.zip")


def cpu_seconds(work):
    gc.collect()
    started = time.process_time()
    _result = work()  # it is freed after the clock has stopped
    return time.process_time() - started


def peak_bytes(work):
    gc.collect()
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("what", WORKLOADS)
def test_ten_times_as_many(what, benchmark, report, tmp_path):
    prepare, few = WORKLOADS[what]
    counts, rounds = (10 * few, few), []

    def one_round():
        rounds.append([cpu_seconds(prepare(count, tmp_path)) for count in counts])

    benchmark.pedantic(one_round, rounds=5)
    longer, shorter = map(min, zip(*rounds, strict=True))
    times = {f"{counts[0]:,}": longer, f"{few:,}": shorter}
    report(f"{what}, time for ten times as many", longer / shorter, "at most 15", times)
    more, less = (peak_bytes(prepare(count, tmp_path)) for count in counts)
    report(f"{what}, memory for ten times as many", more / less, "at most 15", {})
