import operator
import sys
import threading

import pytest

import guardcache
from guardcache import Const, Identity, Key, register_stable_form, specialize
from guardcache._specialize.objects import stable_forms

pytestmark = pytest.mark.usefixtures("own_forms")

FORMS = {
    "picked": lambda w: (w.fn, {"unroll": w.options["unroll"]}),
    "attrgetter": operator.attrgetter("fn", "options"),
    "computed": lambda w: [w.fn, sorted(w.options.items())],
}


class Wrapper:
    def __init__(self, fn, unroll=1):
        self.fn, self.options = fn, {"unroll": unroll}
        self.lock, self.launches = threading.Lock(), 0

    def __call__(self):
        raise RuntimeError("only a kernel can call it")


class Special(Wrapper):
    pass


HELPER = """
import types
N = 1
@Wrapper
def helper(): return N
"""
# How the kernel meets the helper: its source, and the spec if it is passed the helper.
PLACES = {
    "global": "def kernel(): return helper()",
    "closure": "kernel = (lambda h: lambda: h())(helper)",
    "attribute": "ops = types.SimpleNamespace(h=helper)\ndef kernel(): return ops.h()",
    "class": "class Ops: h = helper\ndef kernel(): return Ops.h()",
    "container": "ops = {'a': [helper]}\ndef kernel(): return list(ops.values())",
    "own default": "def kernel(h=helper): return h()",
    "default": "def callee(h=helper): return h()\ndef kernel(): return callee()",
    "in a helper": "outer = Wrapper(lambda: helper())\ndef kernel(): return outer()",
    "in a form": "outer = Wrapper(helper)\ndef kernel(): return outer()",
}
CHANGES = [
    "N = 2",
    "helper.fn = lambda: 5",
    "helper.fn.__code__ = (lambda: 5).__code__",
    "helper.options['unroll'] = 2",
]


def check(compiler, kernels, kernel, change, *args):
    assert {kernel(*args) for _ in range(30)} == {1}
    kernels.helper.launches += 1
    assert kernel(*args) == 1
    exec(change, vars(kernels))
    assert [kernel(*args), kernel(*args)] == [2, 2]
    assert [request.key_problem for request in compiler.requests] == [None, None]
    assert len(set(compiler.keys)) == 2


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("place", PLACES)
def test_wherever_it_is_read(place, change, module, compiler):
    register_stable_form(Wrapper, FORMS["picked"])
    kernels = module(HELPER + PLACES[place], Wrapper=Wrapper)
    check(compiler, kernels, specialize(compiler)(kernels.kernel), change)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("spec", "pack"),
    [
        (None, lambda h: h),
        (None, lambda h: (1, [h])),
        (Const(), lambda h: {"a": h}),
        (Identity(), lambda h: h),
        (Key(lambda pair: pair[:1]), lambda h: (h, object())),
    ],
)
def test_as_an_argument(spec, pack, form, change, module, compiler):
    register_stable_form(Wrapper, FORMS[form])
    kernels = module(HELPER + "def kernel(h): ...", Wrapper=Special)
    kernel = specialize(compiler, params={"h": spec} if spec else {})(kernels.kernel)
    check(compiler, kernels, kernel, change, pack(kernels.helper))


@pytest.mark.parametrize("form", FORMS)
def test_arguments_with_equal_forms_share_an_entry(form, compiler):
    register_stable_form(Wrapper, FORMS[form])
    kernel = specialize(compiler)(lambda h: h)
    calls = [Wrapper(abs), Wrapper(abs), Wrapper(abs, 2), Wrapper(len), Special(abs), Wrapper(abs)]
    assert [kernel(each) for each in calls] == [1, 1, 2, 3, 4, 1]
    assert len(set(compiler.keys) - {None}) == 4


def test_the_nearest_base_gives_the_form(compiler):
    register_stable_form(Special, lambda w: w.launches)
    register_stable_form(Wrapper, lambda w: w.fn)
    kernel = specialize(compiler)(lambda h: h)
    assert [kernel(Special(abs)), kernel(Special(len))] == [1, 1]


def test_a_constant_of_the_form_is_in_the_key(compiler):
    for form in (lambda w: (w.fn, 1), lambda other: (other.fn, 1), lambda w: (w.fn, 2)):
        register_stable_form(Wrapper, form)
        specialize(compiler)(lambda h: h)(Wrapper(abs))
    assert compiler.keys[0] == compiler.keys[1] != compiler.keys[2]


@pytest.mark.parametrize("is_passed", [False, True])
@pytest.mark.parametrize(
    "cycle",
    [
        "other = Wrapper(lambda: helper() + N)\nhelper = Wrapper(lambda: other())",
        "other = Wrapper(lambda: N)\nhelper = Wrapper(other)\nother.options['unroll'] = helper",
    ],
)
def test_helpers_that_reach_each_other(cycle, is_passed, module, compiler):
    register_stable_form(Wrapper, FORMS["picked"])
    kernel = "def kernel(h): ..." if is_passed else PLACES["global"]
    kernels = module(f"N = 1\n{cycle}\n{kernel}", Wrapper=Wrapper)
    arguments = [kernels.helper] * is_passed
    check(compiler, kernels, specialize(compiler)(kernels.kernel), "N = 2", *arguments)


def test_a_method_that_the_kernel_calls_is_searched(module, assert_rebuilds):
    kernels = module(
        """
        class Op:
            def run(self): return N
        N, op = 1, Op()
        def kernel(): return op.run()
        """
    )
    register_stable_form(kernels.Op, lambda op: ())
    assert_rebuilds(kernels, "N = 2")


@pytest.mark.parametrize("form", ["picked", "attrgetter"])
def test_a_form_that_picks_attributes_does_not_run_on_a_hit(form, module):
    register_stable_form(Wrapper, FORMS[form])
    kernels = module(HELPER + "def kernel(h): return helper()", Wrapper=Wrapper)
    kernel, events = specialize(lambda request: id)(kernels.kernel), []
    kernel(kernels.helper)
    before = sys.getprofile()
    sys.setprofile(lambda frame, event, _: events.append(event))
    kernel(kernels.helper)
    sys.setprofile(before)
    assert guardcache.stats(kernel).hits == 1
    assert "call" not in events


def test_the_next_build_sees_a_late_registration(module, compiler):
    kernels = module(HELPER + "def kernel(x): return helper()", Wrapper=Wrapper)
    kernel = specialize(compiler)(kernels.kernel)
    kernel(1)
    register_stable_form(Wrapper, FORMS["picked"])
    kernel(1.0)
    assert [key is None for key in compiler.keys] == [True, False]
    assert compiler.requests[0].key_problem.startswith("helper.lock")


@pytest.mark.parametrize(
    ("form", "error", "words"),
    [
        (lambda w: w, TypeError, "of h gives the object itself"),
        (lambda w: (w.fn, lambda: 1), TypeError, "of h differs each time"),
        (lambda w: object(), TypeError, "of h differs each time"),
        (lambda w: w.fm, AttributeError, "in the stable form of h, a Wrapper"),
    ],
)
def test_a_form_that_cannot_stand_for_anything(form, error, words, compiler):
    register_stable_form(Wrapper, form)
    with pytest.raises(error, match=words):
        specialize(compiler)(lambda h: h)(Wrapper(abs))


@pytest.mark.parametrize(
    ("cls", "form", "error", "words"),
    [
        (Wrapper(abs), len, TypeError, "cls must be a class"),
        (Wrapper, "fn", TypeError, "form must be callable"),
        (object, len, ValueError, "builtin object"),
        (type(check), len, ValueError, "builtin function"),
    ],
)
def test_a_wrong_registration(cls, form, error, words):
    with pytest.raises(error, match=words):
        register_stable_form(cls, form)
    assert stable_forms.registrations() == ()
