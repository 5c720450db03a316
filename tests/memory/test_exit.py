"""The interpreter exits cleanly, whatever the caches and other threads are doing."""

import sysconfig

import pytest

# Finalizers live apart from `__main__`, whose globals a daemon thread's stack keeps for ever.
LATE = """
class Late:
    def __init__(self, *call):
        self.call = call

    def __del__(self, write=__import__("os").write, repr=repr, Error=BaseException):
        try:
            outcome = self.call[0](*self.call[1:])
        except Error as error:  # by now there may be no `sys.stderr`
            outcome = error
        write(1, repr(outcome).encode() + b" ")
"""

IMPORTS = f"""
    import atexit, itertools, os, sys, threading, time
    import numpy as np
    import guardcache
    from guardcache import CodeCache, Frame, exprs as e, guards as g, hook

    late = {{}}
    exec({LATE!r}, late)
    Late = late["Late"]

    def scale(x, n):
        return (x * n).item()

    def with_break(x, n):
        x = x * n
        return (x / 2 if x > 100 else x).item()

    def specialized(function, build=lambda request: request.function):
        # The class of an array names its dtype, for which NumPy needs an import.
        params = {{"x": guardcache.Key(lambda x: x.ndim)}}
        return guardcache.specialize(build, params=params, max_entries=2)(function)

    def in_daemon(function):
        threading.Thread(target=function, daemon=True).start()

    def calls(functions, rank):
        '''Two for each function: one that it may have seen, and one of a new rank.'''
        return [Late(f, np.ones([1] * r), 3) for f in functions for r in (1, rank)]

    def once_imports_fail(finalizers):
        sys.modules["holder"] = type(os)("holder")
        sys.modules["holder"].finalizers = finalizers

    def once_our_modules_are_empty(finalizers):
        os.finalizers, sys.kept = finalizers, os
"""


@pytest.mark.parametrize("is_warm", [False, True])
def test_finalizers_and_exit_handlers_call_cached_functions(printed_by, is_warm):
    script = f"""
        class Model:
            method = guardcache.jit(lambda self, x, n: scale(x, n))

        jitted = [guardcache.jit(scale), guardcache.jit(with_break), Model().method]
        functions = [*jitted, specialized(scale)]
        if {is_warm}:
            for function in functions * 5:  # enough for guards to be skipped, and dicts watched
                function(np.ones(1), 3)
            atexit.register(calls(functions, 2).clear)
        once_imports_fail(calls(functions, 3))
        once_our_modules_are_empty(calls(jitted, 4))
    """
    assert printed_by(IMPORTS, script) == ["3.0"] * (14 + 8 * is_warm)


def test_a_cache_answers_to_the_last_under_a_profile(printed_by):
    script = """
        sys.profile = guardcache.profile()
        sys.profile.__enter__()
        cache = CodeCache()
        for value in 1, scale, Late:
            cache.insert([g.GuardNode(g.IdMatchGuard(value), [e.LocalVarExprNode("x")])], "hit")
        once_our_modules_are_empty([Late(cache.lookup, Frame({"x": x}), "miss") for x in (2, 1)])
    """
    assert sorted(printed_by(IMPORTS, script)) == ["'hit'", "'miss'"]


def test_daemon_threads_that_are_stuck_in_a_build_or_a_guard(printed_by):
    script = """
        stuck = threading.Semaphore(0)

        def stick(result, is_finalizing=sys.is_finalizing):
            if not is_finalizing():
                stuck.release()
                threading.Event().wait()
            return result

        kernel = specialized(scale, lambda request: stick(request.function))
        translated = guardcache.jit(scale, backend=lambda sir, inputs: stick(None))
        cache, frame = CodeCache(), Frame({"x": 1})
        cache.insert([g.GuardNode(g.LambdaGuard(stick), [e.LocalVarExprNode("x")])], 3.0)
        in_daemon(lambda: kernel(np.ones(1), 3))
        in_daemon(lambda: translated(np.ones(1), 3))
        in_daemon(lambda: cache.lookup(frame))
        for _ in range(3):
            stuck.acquire()
        once_imports_fail([*calls([kernel, translated], 2), Late(cache.lookup, frame)])
    """
    assert printed_by(IMPORTS, script) == ["3.0"] * 5


@pytest.mark.parametrize("setting", ["pass", "hook.set_eval_frame(replace)", "profile.__enter__()"])
def test_daemon_threads_that_hit_and_miss_to_the_end(printed_by, setting):
    # Without the GIL, CPython can hand a contended lock to a daemon thread that it has stopped.
    late_functions = 0 if sysconfig.get_config_var("Py_GIL_DISABLED") else 3
    script = f"""
        functions = [guardcache.jit(scale), guardcache.jit(with_break), specialized(scale)]
        running, replace = threading.Semaphore(0), lambda frame: frame.code
        hook.sot_set_with_graph(scale.__code__)

        def work(ranks):
            profile = guardcache.profile()
            for lap, rank in enumerate(itertools.cycle(ranks)):
                if lap == 0 or "hook" in "{setting}":
                    hook.set_eval_frame(None)
                    {setting}
                for function in functions:
                    assert function(np.ones([1] * rank), 3) == 3
                if rank == 3:
                    guardcache.clear(functions[0])
                if lap == 5:
                    running.release()

        sys.setswitchinterval(1e-4)
        for ranks in [1], [1], [1, 2, 3], [3, 2, 1]:
            in_daemon(lambda ranks=ranks: work(ranks))
        for _ in range(4):
            running.acquire()
        late_calls = calls(functions[:{late_functions}], 2)
        once_imports_fail([*late_calls, Late(hook.set_eval_frame, None)])
        del late_calls
    """
    assert sorted(printed_by(IMPORTS, script)) == ["3.0"] * 2 * late_functions + ["None"]
