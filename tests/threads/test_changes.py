"""Another thread changes what a function reads, at each step of a miss in turn."""

import types
import warnings

import numpy as np
import pytest

from guardcache import explain, jit, specialize, stats
from guardcache._jit import handler
from tests.threads.support import Background, at_step, race, stepping, steps_to_try

X = np.arange(2.0)


def world(source):
    module = types.ModuleType("world")
    exec(f"import numpy as np\n{source}", vars(module))
    return module


# Each `f` reads once what `switch` changes in one step, so only two answers are right.
WORLDS = {
    "array": """
W = np.ones(2)
def f(x): return (lambda w: (x.sum() + w.mean()) * len(w))(W)
def switch(on): globals()["W"] = np.arange(5) if on else np.ones(2)
""",
    "list": """
items = [1.0, 2.0]
def f(x): return x.sum() + sum(list(items))
def switch(on): items[2:] = [4.0] * on
""",
    "dict": """
table = {"a": 1.0}
def f(x): return x.sum() + len(list(table))
def switch(on): table.update(b=2.0) if on else table.pop("b", None)
""",
    "class": """
class Config: gain = 2.0
config = Config()
def f(x): return x.sum() + config.gain
config.__dict__["gain"] = 5.0
def switch(on): Config.gain = property(lambda self: 7.0) if on else 2.0
""",
    "code": """
def helper(): return 1.0
codes = [helper.__code__, (lambda: 2.0).__code__]
def f(x): return x.sum() + helper()
def switch(on): helper.__code__ = codes[on]
""",
}


def freeze_the_answer(request):
    answer = request.function(X)
    return lambda x: answer


DECORATORS = {"jit": jit, "specialize": specialize(freeze_the_answer)}


def answers_of(module):
    answers = []
    for on in (True, False):
        module.switch(on)
        answers.insert(0, module.f(X))
    assert answers[0] != answers[1]
    return answers


@pytest.fixture(autouse=True)
def translations_are_retried(monkeypatch):
    """As they are for users, because these tests change what a translation is reading."""
    monkeypatch.setattr(handler, "_RAISE_INTERNAL_ERRORS", False)


def assert_works(f, module, answers, state):
    for on in (state, not state):
        module.switch(on)
        assert f(X) == answers[on]
        hits = stats(f).hits
        assert f(X) == answers[on]
        assert stats(f).hits == hits + 1


@pytest.mark.parametrize("start", [False, True])
@pytest.mark.parametrize("name", WORLDS)
@pytest.mark.parametrize("kind", DECORATORS)
def test_a_change_during_a_miss_leaves_no_wrong_entry(kind, name, start):
    module, decorate = world(WORLDS[name]), DECORATORS[kind]
    answers = answers_of(module)
    module.switch(start)
    decorate(module.f)(X)
    for step in steps_to_try(lambda: decorate(module.f)(X), 6):
        module.switch(start)
        f = decorate(module.f)
        with at_step(step, lambda: module.switch(not start)):
            answer = f(X)
        assert answer in answers
        assert not explain(f).breaks
        assert_works(f, module, answers, not start)


@pytest.mark.parametrize("start", [False, True])
@pytest.mark.parametrize("name", ["array", "list", "dict", "code"])  # not promised for descriptors
def test_nor_does_one_that_is_undone_at_once(name, start):
    module = world(WORLDS[name])
    answers = answers_of(module)
    module.switch(start)
    jit(module.f)(X)
    files = ["assumptions.py"] if name == "code" else ["heap.py", "containers.py"]
    for step in steps_to_try(lambda: jit(module.f)(X), 6, files):
        module.switch(start)
        f, steps = jit(module.f), iter(range(-step, 10**9))

        def blink(frame, event, steps=steps):
            if (since := next(steps)) in (0, 4):
                module.switch(start if since else not start)

        with stepping(blink):
            answer = f(X)
        assert answer in answers
        assert not explain(f).breaks
        assert_works(f, module, answers, start)


@pytest.mark.filterwarnings("ignore:jit keeps losing entries")
@pytest.mark.parametrize("name", WORLDS)
def test_threads_that_keep_changing_it(name):
    module = world(WORLDS[name])
    answers, f = answers_of(module), jit(module.f)

    def work(choices):
        module.switch(choices.random() < 0.5)
        assert f(X) in answers

    assert race(work, 40) == stats(f).calls
    assert_works(f, module, answers, False)


def test_a_translation_leaves_the_warnings_of_other_threads_alone():
    """Also if they copy the filters, and outlast it."""
    blocks = []

    def open_a_block(frame, event):
        if frame.f_code.co_name == "_ignoring_errors" and not blocks:
            Background(warnings.warn, "from another thread").result()
            blocks.append(warnings.catch_warnings())
            Background(blocks[0].__enter__).result()

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with stepping(open_a_block):
            jit(lambda x: np.cumsum(x, axis=-1))(np.ones((3, 1, 13, 1, 2), "f2"))
        warnings.warn("from this thread", stacklevel=1)
        blocks[0].__exit__(None, None, None)
    assert str(caught[-1].message) == "from this thread"
