"""Saved programs with loops and branches."""

import copy
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import guardcache
from tests.executor.blocks.programs import PROGRAMS

SAMPLE = Path(__file__).with_name("version-3.zip")
WEIGHTS = np.arange(4, dtype=np.float32)


def settle(x):
    """What the sample holds."""
    total = 0
    for i in range(len(x)):
        for j in range(4):
            if x[i, j] > 2:
                break
            total += x[i, j] * WEIGHTS[j]
    y = x + total
    while y.max() > 1:
        y = y / 2
    return y, total


def reloaded(function, folder):
    guardcache.save({"f": function}, folder / "f.zip")
    return guardcache.load(folder / "f.zip").function("f")


def document_of(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("program.json"))


@pytest.mark.parametrize("name", PROGRAMS)
def test_round_trip(name, tmp_path):
    function, argument_sets = PROGRAMS[name]
    compiled = guardcache.jit(function, fullgraph=True)
    for arguments in argument_sets:
        compiled(*copy.deepcopy(arguments))
    loaded = reloaded(compiled, tmp_path)
    assert document_of(tmp_path / "f.zip")["version"] == 3
    for arguments in argument_sets:
        ours, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
        assert repr((loaded(*ours), ours)) == repr((function(*theirs), theirs))


def test_the_sample_of_version_3_still_opens():
    loaded = guardcache.load(SAMPLE).function("settle")
    for x in (np.ones((5, 4), np.float32), np.full((9, 4), 3, np.float32)):
        assert repr(loaded(x)) == repr(settle(x))
    assert "int | np.float32" in str(guardcache.explain(loaded))


def test_tensors_in_blocks(tmp_path):
    torch = pytest.importorskip("torch")

    def halve(x):
        while x.sum() > 1:
            x = x / 2 + torch.zeros(3)
        return x.relu() if x[0] > 0 else -x

    compiled = guardcache.jit(halve, fullgraph=True)
    compiled(torch.ones(3))
    loaded = reloaded(compiled, tmp_path)
    for x in (torch.ones(3) * 50, -torch.ones(3)):
        assert torch.equal(loaded(x), halve(x))


def test_what_a_block_could_tell_of_a_layout_is_refused(tmp_path):
    table = np.arange(24.0).reshape(4, 6).T[::2]
    compiled = guardcache.jit(lambda x: table.ravel("K") if x[0] > 0 else x, fullgraph=True)
    compiled(np.ones(12))
    with pytest.raises(guardcache.SaveError, match="depends on the layout"):
        reloaded(compiled, tmp_path)


def nested(depth):
    number, statements = {"kind": "number", "dtype": "int64"}, []
    for _ in range(depth):
        block = {"inputs": [number], "statements": statements, "outputs": []}
        statements = [{"op": "for", "args": [0, 1, 1], "blocks": [block]}]
    return statements


DAMAGE = {
    "takes 1 blocks, not 2": lambda loop: loop["blocks"].append(loop["blocks"][0]),
    "'blocks' must be of type list": lambda loop: loop.pop("blocks"),
    "inputs of a block do not fit": lambda loop: loop["args"].append(1),
    "outputs of a block do not fit": lambda loop: loop["blocks"][0]["outputs"].clear(),
    "there is no variable 999": lambda loop: loop["blocks"][0]["outputs"].append(999),
    "cannot have 1 outputs": lambda loop: loop["args"].clear(),
    "not two or three types": lambda loop: loop["outputs"][0]["alternatives"].pop(),
    "nested blocks": lambda loop: loop["blocks"][0]["statements"].extend(nested(30)),
    "200 deep": lambda loop: loop["blocks"][0]["statements"].extend(nested(60)),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_malformed_blocks_are_refused_in_one_line(message, tmp_path):
    document = document_of(SAMPLE)
    statements = document["functions"][0]["entries"][0]["statements"]
    DAMAGE[message](next(each for each in statements if each["op"] == "for"))
    with zipfile.ZipFile(SAMPLE) as old, zipfile.ZipFile(tmp_path / "f.zip", "w") as new:
        for name in old.namelist():
            new.writestr(name, json.dumps(document) if name == "program.json" else old.read(name))
    with pytest.raises(guardcache.LoadError, match=message) as raised:
        guardcache.load(tmp_path / "f.zip")
    assert str(raised.value).isprintable()
