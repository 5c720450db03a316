"""The cycle collector and finalizers at their worst moments. A fault here is often a crash."""

import gc
import sys
import weakref

import pytest

from guardcache import CodeCache, Frame
from guardcache import exprs as e
from guardcache import guards as g
from guardcache.core.history.recorder import Observer, Recorder

IMPORTS = """
    import gc, itertools, sys, threading, weakref
    import numpy as np
    import guardcache
    from guardcache import CodeCache, Frame, exprs as e, guards as g, hook
    X = e.LocalVarExprNode("x")
"""

INTERRUPTIONS = """
    def interruptions(prepare):
        '''For each collection that `call` can start, do `change` in it, and yield `check()`.'''
        for moment in itertools.count():
            call, change, check = prepare()
            collections, ballast = itertools.count(), []

            def on_collection(phase, info):
                if phase == "stop":
                    if next(collections) == moment:
                        change()
                    ballast.extend([set(), set()])  # so that the next allocation collects too

            gc.callbacks.append(on_collection)
            ballast.extend([set(), set()])
            gc.set_threshold(1)
            call()
            ballast.append(set())  # the last moment is just after it
            gc.set_threshold(700)
            gc.callbacks.clear()
            if next(collections) <= moment or moment == 20:
                return
            yield check()
"""

collects_on_allocation = pytest.mark.skipif(
    sys.version_info >= (3, 12), reason="later versions collect only between instructions"
)


@collects_on_allocation
def test_a_collection_between_reading_and_pinning_changes_the_value(printed_by):
    script = """
        from guardcache.core import StoredAttributeExprNode

        class Model:
            def __setattr__(self, name, value): vars(self)[name] = value

        def prepare():
            model, cache = Model(), CodeCache()
            vars(model).update(a0=0, a1=1)
            model.dtype = np.dtype("f4", metadata={})  # its guard allocates
            nodes = [
                g.GuardNode(g.ValueMatchGuard(value), [StoredAttributeExprNode(X, name)])
                for name, value in vars(model).items()
            ]
            cache.insert(nodes, "hit")
            frame = Frame({"x": model})
            assert [cache.lookup(frame) for _ in range(40)] == ["hit"] * 40
            model.unguarded = None
            look_up = lambda: cache.lookup(frame)
            return look_up, lambda: setattr(model, "a0", "changed"), look_up

        print(*set(interruptions(prepare)))
    """
    assert printed_by(IMPORTS, INTERRUPTIONS, script) == ["None"]


def test_a_finalizer_adds_to_a_cache_that_is_garbage_too(printed_by):
    script = """
        class Token: pass

        class Owner:
            def __del__(self):
                token = Token()
                self.cache.insert([g.GuardNode(g.IdMatchGuard(token), [X])], token)
                print(self.cache.lookup(Frame({"x": token})) is token)

        cache = CodeCache()
        owner = Owner()
        owner.cache, owner.cycle = cache, owner
        del cache, owner
        gc.collect()
        gc.collect()
    """
    assert printed_by(IMPORTS, script) == ["True"]


def test_the_hook_forgets_code_that_it_first_saw_in_a_finalizer(printed_by):
    """Where code is collected, weak references made that late die without their callback."""
    script = """
        def note(frame):
            if len(frame.arguments) != frame.code.co_argcount:
                print("wrong")
        source = "class Owner:\\n def __del__(self, a=1, b=2): pass\\nowner = Owner()"
        for _ in range(30):
            exec(source, {})
        hook.set_eval_frame(note)
        gc.collect()
        gc.collect()
        functions = [eval("lambda: 1") for _ in range(300)]
        print(sum([function() for function in functions]))
    """
    assert printed_by(IMPORTS, script) == ["300"]


def test_long_chains_are_freed_without_overflowing_the_stack(printed_by):
    script = """
        def cache_of(payload):
            cache = CodeCache()
            cache.insert([ALWAYS], payload)
            return cache

        ALWAYS, ANY = g.DummyGuardNode(), g.PresenceGuard()
        links = [
            (e.ConstantExprNode, X),
            (lambda last: e.ExternVarExprNode("name", last), X),
            (lambda last: e.CallExprNode(last.eval), X),
            (lambda last: g.LambdaGuard(last.check), ANY),
            (g.IdMatchGuard, ANY),
            (lambda last: g.DummyGuardNode(True, [last], origin=""), ALWAYS),
            (cache_of, None),
        ]

        def build_and_free():
            for link, last in links:
                for _ in range(20_000):
                    last = link(last)
                del last
                print("freed", flush=True)

        # 3.13 frees even nested lists thousands of levels at a time.
        threading.stack_size(8 << 20 if sys.version_info[:2] == (3, 13) else 256 << 10)
        thread = threading.Thread(target=build_and_free)
        thread.start()
        thread.join()
    """
    assert printed_by(IMPORTS, script) == ["freed"] * 7


def test_a_cache_that_is_a_constant_of_another_is_still_collected():
    class Owner:
        pass

    owner, outer = Owner(), CodeCache()
    owner.cache = CodeCache()
    outer.insert([g.ExprGuardNode(e.ConstantExprNode(owner.cache))], None)
    owner.cache.insert([g.DummyGuardNode()], owner)
    assert owner.cache.lookup(Frame()) is owner
    alive = weakref.ref(owner)
    del owner, outer
    gc.collect()
    assert alive() is None


def test_a_recorder_is_usable_before_init_and_refuses_a_bad_limit():
    recorder = Recorder.__new__(Recorder)
    Observer(recorder, False).note_miss(None)
    assert recorder.calls_by_distance() == {}
    with pytest.raises(ValueError, match="max_entries must not be negative"):
        recorder.__init__(0, -5)
