"""A snapshot lets several paths go on from one state."""

import types

import numpy as np
import pytest

from guardcache import CodeCache
from guardcache._executor import Budget, Dynamism
from guardcache._executor.errors import Unsupported
from guardcache._executor.python.interpreter import Interpreter
from guardcache._executor.state.path import Snapshot
from guardcache.backends.needs import Needs
from guardcache.core import Dispatcher, Handler


class FrameKeeper(Handler):
    def on_miss(self, frame, cache):
        self.frame = frame
        return tuple, ()  # so that the function does not run


def interpreter_for(function, *args):
    Dispatcher(function, CodeCache(), keeper := FrameKeeper())(*args)
    return Interpreter(keeper.frame, Dynamism(True), Budget(), Needs(), None, fullgraph=True)


def run_to(interpreter, name):
    """Interpret until the instruction after the first read of a local variable."""
    root = interpreter.root
    interpreter.frames[:] = [root]
    while root.instruction[:2] != ("LOAD_FAST", name):
        interpreter.execute(root)
    interpreter.execute(root)


def finish(interpreter):
    interpreter.frames.clear()
    result = interpreter.run()
    return result, [f"{s.outputs} = {s.op}{s.args}" for s in interpreter.graph.statements]


def changes_everything(x, n, box, rows, fork):
    made, table, total = [x], {"a": x}, n + 1
    rows.append(made)
    for _ in range(2):
        if fork:
            break
    rows[-1].append(x * total)
    table["b"] = table.pop("a")
    box.count += 1
    return len(made), len(rows), list(table), box.count, x[:total]


def arguments():
    return np.ones(4), 2, types.SimpleNamespace(count=0), [], True


def test_each_path_starts_from_the_same_state():
    expected = finish(interpreter_for(changes_everything, *arguments()))
    interpreter = interpreter_for(changes_everything, *arguments())
    run_to(interpreter, "fork")  # in the middle of a loop
    snapshot = Snapshot(interpreter)
    for _ in range(3):
        assert repr(finish(interpreter)) == repr(expected)
        snapshot.restore()


def test_the_guards_of_every_path_are_kept():
    interpreter = interpreter_for(lambda x: x + 1, np.ones(4))
    snapshot = Snapshot(interpreter)
    finish(interpreter)
    snapshot.restore()
    assert interpreter.graph.statements == []
    assert "float64 array" in str(interpreter.assume.chain()[0])


def test_an_iterator_cannot_be_turned_back():
    interpreter = interpreter_for(changes_everything, *arguments()[:-1], False)
    run_to(interpreter, "fork")
    snapshot = Snapshot(interpreter)
    finish(interpreter)
    with pytest.raises(Unsupported, match="an iterator has advanced"):
        snapshot.restore()
