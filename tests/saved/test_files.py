"""A file of version 1 opens for good, and a bad file is refused with its cause."""

import contextlib
import io
import json
import math
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest

import guardcache
from guardcache import CacheMissError, LoadError

VERSION_1 = Path(__file__).with_name("version-1.zip")  # never write it again
X = np.ones((5, 4), np.float32)


def test_version_1_still_runs():
    layer = guardcache.load(VERSION_1)
    assert layer.function_names() == ["predict", "options"]
    assert layer.function_info("predict").input_names() == ["x", "scale", "mode", "bias"]
    predict, options = map(layer.function, layer.function_names())

    result = predict(X)
    assert result["y"].dtype == np.float32
    assert result["y"].tolist() == [[1, 1]] + [[12, 16]] * 4
    assert (result["rest"][0].tolist(), result["rest"][1][0]) == ([49, 65], 2)
    transposed, (_, count) = predict(X[:2], 1.0, mode="T", bias=X[0, :2])["rest"]
    assert transposed.tolist() == [[2, 7], [2, 9]]
    assert (count.tolist(), count.dtype.type) == ([4], np.longlong)
    with pytest.raises(CacheMissError, match="mode"):
        predict(X, mode="other")

    total, half, constants = options({"a": X, "b": X}, slice(1, None), np.int32, 16, X)
    assert (total.tolist(), half) == ([[4.0] * 4] * 4, 8.5)
    assert constants == (-math.inf, 2**70, 1j, b"a", range(2), np.dtype("i2"))
    for n in (4, -1):
        with pytest.raises(CacheMissError, match="sqrt"):
            options({"a": X, "b": X}, slice(1, None), np.int32, n, X)


def members():
    with zipfile.ZipFile(VERSION_1) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(files, compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def edited(old, new, name="program.json"):
    files = members()
    assert old in files[name]
    return zipped(files | {name: files[name].replace(old, new)})


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def with_operator(name):
    return edited(b'"numpy.maximum"', json.dumps(name).encode())


BAD_FILES = {
    "is empty": lambda: b"",
    "not a zip file": lambda: npy(X),
    "truncated": lambda: VERSION_1.read_bytes()[:-30],
    "has no program.json": lambda: zipped({"a.npy": npy(X)}),
    "not of format": lambda: zipped({"program.json": "[]"}),
    "not valid JSON": lambda: zipped({"program.json": "{"}),
    "version 4 .* newer": lambda: edited(b'"version":1', b'"version":4'),
    "compressed": lambda: zipped({"program.json": b" " * 10**6}, zipfile.ZIP_DEFLATED),
    "too large": lambda: zipped({"program.json": b" " * (33 << 20)}),
    "too many members": lambda: zipped({f"{n:060000}": b"" for n in range(150)}),
    "nested more than": lambda: zipped({"program.json": '["\\"]",' * 100_000}),
    "claims shape": lambda: edited(
        b"(4, 2), }" + b" " * 12, b"(4000000000000, 2), }", "arrays/0.npy"
    ),
    "not a .npy array": lambda: zipped(members() | {"arrays/0.npy": npy(np.array([print]))}),
    "arrays/0.npy is missing": lambda: zipped({"program.json": members()["program.json"]}),
    "operator 'builtins.eval' is unknown": lambda: with_operator("builtins.eval"),
    "operator 'numpy.load' is unknown": lambda: with_operator("numpy.load"),
    "operator 'numpy.ndarray' is unknown": lambda: with_operator("numpy.ndarray"),
    "operator 'method.tofile' is unknown": lambda: with_operator("method.tofile"),
    r"operator '\\x1b\[2J' is unknown": lambda: with_operator("\x1b[2J"),
    "not a name that an argument can have": lambda: edited(b'"axis"', b'"a=print()"'),
    "is not an expression": lambda: edited(b'"start"', b'"__class__"'),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_refused_with_its_cause(cause, tmp_path):
    (path := tmp_path / "bad").write_bytes(BAD_FILES[cause]())
    with pytest.raises(LoadError, match=cause) as caught:
        guardcache.load(path)
    assert str(caught.value).isprintable()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_the_document_may_be_in_any_encoding_of_json(encoding, tmp_path):
    def load(text):
        (tmp_path / "a").write_bytes(zipped(members() | {"program.json": text.encode(encoding)}))
        return guardcache.load(tmp_path / "a")

    text = members()["program.json"].decode()
    # In UTF-16 these letters hold the bytes of brackets and of a quote.
    name, quote = "\u5b5b" * 300, "\u0122"
    predict = load(text.replace('"predict"', f'"{name}"')).function(name)
    assert predict(X)["y"].tolist() == [[1, 1]] + [[12, 16]] * 4
    with pytest.raises(LoadError, match="nested more than 200"):
        load(f'["{quote}",' + "[" * 100_000)


def test_damaged_bytes_give_an_error_or_the_same_program(tmp_path):
    chance, whole, refused = random.Random(0), VERSION_1.read_bytes(), 0
    expected = guardcache.load(VERSION_1).function("predict")(X)["y"]
    for _ in range(300):
        data = bytearray(whole)
        # Most of the structure is at the two ends.
        at = chance.choice([chance.randrange(len(data)), chance.randrange(-900, 50)])
        match chance.randrange(4):
            case 0:
                del data[at:]
            case 1:
                data[at : at + chance.randrange(9)] = chance.randbytes(chance.randrange(9))
            case _:
                data[at] ^= chance.choice([1 << chance.randrange(8), 255])
        (path := tmp_path / "damaged").write_bytes(data)
        try:
            layer = guardcache.load(path)
        except LoadError:
            refused += 1
        else:
            assert np.array_equal(layer.function("predict")(X)["y"], expected)
    assert 150 < refused < 300


def places_in(data):
    for key in list(data) if type(data) is dict else range(len(data)):
        yield data, key
        if type(data[key]) in (dict, list):
            yield from places_in(data[key])


def test_an_edited_document_gives_an_error_or_a_program(tmp_path):
    chance, files, refusals, results = random.Random(0), members(), [], []
    junk = [None, True, -1, 0, 1, 10**30, 0.5, "", "x", "\x1b", [], {}, [[]], {"variable": 0}]
    for _ in range(150):
        document = json.loads(files["program.json"])
        places = list(places_in(document))
        (holder, key), (other, other_key) = chance.sample(places, 2)
        if chance.random() < 0.2:
            del holder[key]
        else:
            holder[key] = json.loads(json.dumps(chance.choice([other[other_key], *junk])))
        (path := tmp_path / "edited").write_bytes(
            zipped(files | {"program.json": json.dumps(document)})
        )
        try:
            layer = guardcache.load(path)
        except LoadError as error:
            refusals.append(str(error))
        else:
            # It is another program now, which may reject a call as any Python function can.
            with contextlib.suppress(CacheMissError, TypeError, ValueError, LookupError):
                results.append(layer.function("predict")(X))
    assert 75 < len(refusals) < 150
    assert all(map(str.isprintable, refusals))
    assert results
