"""The hook and the process around it: threads, the C stack, other evaluators and exit."""

import ctypes
import importlib.util
import os
import subprocess
import sys
import textwrap
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import guardcache
from guardcache import hook


def is_installed():
    api = ctypes.PyDLL(None)
    api.PyInterpreterState_Get.restype = ctypes.c_void_p
    api._PyInterpreterState_GetEvalFrameFunc.restype = ctypes.c_void_p
    current = api._PyInterpreterState_GetEvalFrameFunc(
        ctypes.c_void_p(api.PyInterpreterState_Get())
    )
    return current != ctypes.cast(api._PyEval_EvalFrameDefault, ctypes.c_void_p).value


def output_of(script):
    """Run in a process of its own, where a crash fails only this test."""
    done = subprocess.run(
        [sys.executable, "-c", "from guardcache.hook import *\n" + textwrap.dedent(script)],
        cwd=Path(guardcache.__file__).parents[1],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert "Exception ignored" not in done.stderr
    return done.stdout.split()


def whose():
    return "plain"


def answering(answer):
    hook.sot_set_with_graph(whose.__code__)
    return lambda frame: (lambda: answer) if frame.function is whose else None


needs_posix = pytest.mark.skipif(os.name != "posix", reason="uses dlopen or fork")


@needs_posix
def test_the_evaluator_stays_while_any_thread_needs_it():
    assert not is_installed()
    with ThreadPoolExecutor(1) as other:
        assert other.submit(hook.set_eval_frame, None).result() is None
        hook.set_eval_frame(answering("main"))
        try:
            answers = [whose(), other.submit(whose).result()]
        finally:
            hook.set_eval_frame(None)
    assert answers == ["main", "plain"]
    assert not is_installed()

    is_set, is_released = threading.Event(), threading.Event()

    def work():
        hook.set_eval_frame(answering("worker"))
        is_set.set()
        is_released.wait()
        answers.append(whose())
        hook.set_eval_frame(None)

    thread = threading.Thread(target=work)
    thread.start()
    is_set.wait()
    hook.set_eval_frame(answering("main"))
    hook.set_eval_frame(None)
    answers = [is_installed(), whose()]
    is_released.set()
    thread.join()
    assert answers == [True, "plain", "worker"]
    assert not is_installed()


@needs_posix
def test_a_thread_that_ends_gives_up_its_callback():
    callbacks = [answering("worker")]
    alive = weakref.ref(callbacks[0])
    thread = threading.Thread(target=lambda: hook.set_eval_frame(callbacks.pop()))
    thread.start()
    thread.join()
    assert not is_installed()
    whose()  # a free-threaded build settles other threads' references between calls
    assert alive() is None


@needs_posix
def test_racing_threads_each_get_their_own_callback():
    def work(number):
        callback, answers = answering(number), set()
        for _ in range(300):
            hook.set_eval_frame(callback)
            hooked = whose()
            hook.set_eval_frame(None)
            answers.add((hooked, whose()))
        return answers

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(work, range(4))) == [{(n, "plain")} for n in range(4)]
    finally:
        sys.setswitchinterval(interval)
    assert not is_installed()


def test_deep_recursion_raises():
    script = """
        import sys, threading, weakref
        sys.setrecursionlimit(10_000_000)
        class Token: pass
        def plain(token): return plain(token)
        def marked(token): return marked(token)
        def generator(token): yield from generator(token)
        def generated(token): return next(generator(token))
        sot_set_with_graph(marked.__code__)

        def overflow(function):
            token = Token()
            alive = weakref.ref(token)
            try:
                function(token)
            except RecursionError:
                del token
            print(alive() is None)

        def overflow_hooked():
            for callback in (lambda f: None), (lambda f: f.code), (lambda f: f.function):
                set_eval_frame(callback)
                for function in plain, marked, generated:
                    overflow(function)

        sot_setup_codes_with_graph([overflow.__code__, generated.__code__])
        overflow_hooked()
        set_eval_frame(lambda frame: None)
        threading.stack_size(256 * 1024)
        for work in overflow_hooked, lambda: overflow(plain):  # the second has no callback
            thread = threading.Thread(target=work)
            thread.start()
            thread.join()
    """
    assert output_of(script) == ["True"] * 19


def test_exit_with_callbacks_still_set():
    script = """
        import os, threading
        class Late:
            def __del__(self, write=os.write): write(1, b"finalized")
        def spin():
            set_eval_frame(lambda frame: frame.code)
            started.set()
            while True: leaf()
        def leaf(): pass
        sot_set_with_graph(leaf.__code__)
        started = threading.Event()
        threading.Thread(target=spin, daemon=True).start()
        started.wait()
        os.late = Late()
        set_eval_frame(lambda frame: int if frame.code.co_name == "__del__" else None)
    """
    assert output_of(script) == ["finalized"]


@needs_posix
def test_a_forked_child_keeps_its_threads_callback():
    script = """
        import os, threading
        def whose(): return "plain"
        def wait():
            set_eval_frame(lambda frame: None)
            started.set()
            threading.Event().wait()
        started = threading.Event()
        threading.Thread(target=wait, daemon=True).start()
        started.wait()
        set_eval_frame(lambda frame: (lambda: "hooked") if frame.function is whose else None)
        if os.fork() == 0:
            hooked = whose()
            set_eval_frame(None)
            print(hooked, whose(), flush=True)
            os._exit(0)
        print(os.wait()[1])
    """
    assert output_of(script) == ["hooked", "plain", "0"]


@pytest.mark.skipif(importlib.util.find_spec("torch") is None, reason="needs torch")
def test_beside_dynamo():
    script = """
        import torch

        @torch.compiler.disable(recursive=False)
        def try_to_hook():
            try:
                set_eval_frame(lambda frame: None)
            except RuntimeError as error:
                print("another tool's frame evaluator" in str(error))
            print(set_eval_frame(None))

        graphs = []
        def backend(graph, inputs):
            graphs.append(graph)
            return graph

        @torch.compile(backend=backend)
        def step(x):
            try_to_hook()
            return x + 1

        print(step(torch.ones(1)).item(), len(graphs))

        def whose(): return "plain"
        double = torch.compile(lambda x: x * 2, backend=backend)
        set_eval_frame(lambda frame: (lambda: "hooked") if frame.function is whose else None)
        print(double(torch.ones(1)).item(), len(graphs), whose())
        set_eval_frame(None)
    """
    assert output_of(script) == ["True", "None", "2.0", "1", "2.0", "2", "hooked"]
