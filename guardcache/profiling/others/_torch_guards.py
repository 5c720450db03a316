"""The guards of Dynamo's entries and its reasons to recompile, read from their text."""

import ast
import functools
import json
import re
from collections.abc import Container, Iterator, Mapping
from typing import Any

from guardcache.core.history.journal import Owner
from guardcache.core.records import Miss
from guardcache.core.wording import brief, type_name
from guardcache.profiling.others.traits import ANY, Trait, Traits, keep
from guardcache.profiling.variation import SIZE

_ITEM = r"\[(?:'[^'\\]*'|-?\d+)\]"
_SOURCE = rf"[LG]\['\w+'\](?:\.\w+|{_ITEM})*"
_TENSOR = re.compile(
    rf"check_tensor\((___from_numpy\()?({_SOURCE})\)?, (\w+), DispatchKeySet\((\w+).*?\), "
    r"([\w.]+), device=(\w+), requires_grad=(\w+), size=(\[.*?\]), stride=(\[.*?\])\)"
)
_VALUE = re.compile(rf"({_SOURCE}) (?:==|is) (.+)")
_PINNED = re.compile(rf"({_SOURCE})(?:\.size\(\)\[(\d+)\])? == (-?\d+) *(?:#|$)")
_LENGTH = re.compile(rf"len\(({_SOURCE})\) == (\d+)")
_ADDRESS = re.compile(rf"___check_(obj|type)_id\(({_SOURCE}), (\d+)\)")
_ARGUMENT = re.compile(rf"L(?:{_ITEM})+")
_MODES = "___check_global_state() against "
_NUMBERS = {id(int): "int", id(float): "float"}

Scope = dict[str, Mapping[str, object]]  # the locals as "L" and the globals as "G"
Aliases = Mapping[str, str]  # the user's names for the variables in a decorator's frame


def make_dynamic(paths: list[str], owner: Owner) -> str:
    return "set `dynamic=True`, so that sizes and numbers become symbolic"


def mark_dynamic(paths: list[str], owner: Owner) -> str:
    code = owner.code
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()
    sizes = [found for path in paths if (found := SIZE.fullmatch(path))]
    if len(sizes) == len(paths) and all(size[1].partition("[")[0] in parameters for size in sizes):
        marks = "; ".join(f"torch._dynamo.mark_dynamic({size[1]}, {size[2]})" for size in sizes)
        return f"set `dynamic=True`, or run `{marks}` before each call"
    return make_dynamic(paths, owner)


class Guards:
    """One entry's guards, as far as they pin down tensors, values, classes and objects.

    `fixed` holds the paths that Dynamo has tried in vain to make symbolic.
    """

    def __init__(self, manager: Any, fixed: Container[str], aliases: Aliases) -> None:
        self._fixed, self._name_of = fixed, functools.partial(user_name, aliases=aliases)
        self._sources: dict[str, str] = {}  # by path, of the values that a call can be asked for
        self.traits: Traits = {}
        for part in manager.code_parts:
            for path, trait in self._parse(part):
                self.traits.setdefault(path, trait)
        for guard in manager.root.get_epilogue_lambda_guards():  # those on symbolic numbers
            for found in filter(None, map(_PINNED.match, guard.verbose_code_parts())):
                path = self._name_of(found[1]) + (f".shape[{found[2]}]" if found[2] else "")
                if path in self.traits:
                    self.traits[path] = self.traits[path]._replace(text=found[3], key=None)

    def with_values(self, scope: Scope) -> Traits:
        """The traits, in which what the entry leaves open has its value in this call as text."""
        return self.traits | dict(self._read(scope, [p for p in self._sources if self._is_open(p)]))

    def for_call(self, scope: Scope) -> Traits:
        """The traits of an entry that were guarded like this one, but made for another call."""
        return self.traits | dict(self._read(scope, list(self._sources)))

    def _is_open(self, path: str) -> bool:
        return self.traits[path].key == ANY

    def _read(self, scope: Scope, paths: list[str]) -> Iterator[tuple[str, Trait]]:
        for path in paths:
            try:
                value = eval(self._sources[path], {"__builtins__": {"len": len}}, scope)
            except Exception:  # this call has no such value
                continue
            trait = self.traits[path]
            if trait.cause in ("type", "identity"):
                value = type(value) if trait.cause == "type" else value
                text = type_name(value) if trait.cause == "type" else brief(value)
                yield path, trait._replace(text=text, key=id(value))
            else:
                text = str(value) if trait.cause == "dtype" else brief(value)
                is_small = trait.cause == "shape" and value in (0, 1)  # which is never symbolic
                yield path, trait._replace(text=text, key=None if is_small else trait.key)
                if is_small and SIZE.fullmatch(path):
                    yield f"{path} < 2", Trait("shape", text, remedy=None)

    def _parse(self, part: str) -> Iterator[tuple[str, Trait]]:
        if part.startswith(_MODES):
            for name, value in json.loads(part.removeprefix(_MODES)).items():
                for key, each in value.items() if isinstance(value, dict) else [("", value)]:
                    path = f"{name}.{key}" if key else name
                    yield path, Trait("changed global", str(each), remedy=None)
        elif "['__" in part:  # Dynamo's own names for modules and builtins
            return
        elif found := _TENSOR.match(part):
            yield from self._tensor(*found.groups())
        elif found := _LENGTH.fullmatch(part):
            yield self._trait(found[1], "len({})", Trait("length", found[2]))
        elif found := _VALUE.fullmatch(part):
            yield from self._value(found[1], found[2])
        elif found := _ADDRESS.match(part):
            what, source, address = found[1], found[2], int(found[3])
            name = re.search(r"type=<class '(?:.*\.)?(\w+)'>", part)
            if what == "obj":
                text = f"<{name[1] if name else 'object'} at {address:#x}>"
                yield self._trait(source, "{}", Trait("identity", text, address))
            elif address in _NUMBERS:
                yield from self._number(source, _NUMBERS[address], "", ANY)
            elif not name or name[1] not in ("Tensor", "Parameter"):
                text = name[1] if name else f"<class at {address:#x}>"
                yield self._trait(source, "type({})", Trait("type", text, address), read="{}")

    def _trait(self, source: str, form: str, trait: Trait, read: str = "") -> tuple[str, Trait]:
        path = form.format(self._name_of(source))
        if "._parameters[" not in source:  # of which a model has many, and none changes
            self._sources.setdefault(path, (read or form).format(source))
        if path in self._fixed:
            trait = trait._replace(remedy=keep)
        return path, trait._replace(is_global=source[0] == "G")

    def _value(self, source: str, text: str) -> Iterator[tuple[str, Trait]]:
        try:
            value = ast.literal_eval(text)
        except (ValueError, SyntaxError):  # a value that only its own `repr` can spell
            yield self._name_of(source), Trait("value", text[:80], is_global=source[0] == "G")
            return
        if id(type(value)) in _NUMBERS:
            yield from self._number(source, type(value).__name__, brief(value), None)
        else:
            yield self._trait(source, "{}", Trait("value", brief(value)))

    def _number(self, source: str, kind: str, text: str, key: Any) -> Iterator[tuple[str, Trait]]:
        address = id(int if kind == "int" else float)
        yield self._trait(source, "type({})", Trait("type", kind, address), read="{}")
        remedy = make_dynamic if _ARGUMENT.fullmatch(source) else keep
        yield self._trait(source, "{}", Trait("value", text, key, remedy))

    def _tensor(self, is_array: str, source: str, *fields: str) -> Iterator[tuple[str, Trait]]:
        cls, backend, dtype, index, requires_grad, *lists = fields
        remedy = keep if cls == "Parameter" or "._buffers[" in source else mark_dynamic
        if is_array:  # NumPy's, which cannot be marked
            cls, dtype, remedy = "ndarray", dtype.removeprefix("torch."), make_dynamic
        sizes, strides = map(ast.literal_eval, lists)
        name, is_global = self._name_of(source), source[0] == "G"
        device = backend.lower() + ("" if index == "None" else f":{index}")
        layout = "contiguous" if _is_contiguous(sizes, strides) else "not contiguous"
        yield f"{name}.__class__", Trait("type", cls, is_global=is_global)
        yield self._trait(source, "{}.dtype", Trait("dtype", dtype))
        yield f"{name}.device", Trait("device", device, is_global=is_global)
        yield self._trait(source, "{}.requires_grad", Trait("requires_grad", requires_grad))
        yield self._trait(source, "{}.ndim", Trait("shape", str(len(sizes))))
        for axis, size in enumerate(sizes):
            trait = Trait("shape", str(size), ANY if size is None else None, remedy)
            yield self._trait(source, f"{{}}.shape[{axis}]", trait)
            if size in (0, 1):
                yield f"{name}.shape[{axis}] < 2", Trait("shape", str(size), remedy=None)
        yield f"{name}.layout", Trait("layout", layout, is_global=is_global)


def _is_contiguous(sizes: list[int | None], strides: list[int | None]) -> bool:
    step: int | None = 1
    for size, stride in zip(reversed(sizes), reversed(strides), strict=True):
        if size != 1 and step is not None and stride != step:
            return False
        step = step * size if step and size else None
    return True


def user_name(source: str, aliases: Aliases) -> str:
    text = re.sub(rf"___from_numpy\(({_SOURCE})\)", r"\1", source)
    for spelled, name in aliases.items():
        text = text.replace(spelled, name)
    text = re.sub(r"\b[LG]\['(\w+)'\]", r"\1", text)
    text = re.sub(r"\._modules\['(\d+)'\]", r"[\1]", text)
    text = re.sub(r"\._(?:modules|parameters|buffers)\['(\w+)'\]", r".\1", text)
    return re.sub(r"\b___stack(\d+)", r"<temporary \1>", text)


def miss_from(reason: str, call: Traits, aliases: Aliases) -> Miss:
    """Dynamo's reason, for a miss that the traits do not explain."""
    check = user_name(reason.partition(": ")[2].splitlines()[0].partition("#")[0].strip(), aliases)
    check = re.sub(r"\.size\(\)\[(\d+)\]", r".shape[\1]", check)
    if "BACKEND_MATCH" in check:
        return Miss("identity", "backend", "the same callable", "a new one")
    if check.startswith("GLOBAL_STATE changed:"):
        return Miss("changed global", check.partition(":")[2].strip(), "no change", "a change")
    if check.startswith("Cache line invalidated"):
        return Miss("dead object")
    for path, trait in call.items():
        is_named = re.search(rf"(?<![\w.]){re.escape(path)}(?![\w.\[])", check)
        if is_named and trait.remedy is not None and not check.startswith("tensor "):
            return Miss(trait.cause, path, check, trait.text)
    return Miss("guard", "Dynamo's guards", "no failure", f"`{check[:200]}`")


def origin_in(reason: str) -> str | None:
    """The "file:line" that needed the guard."""
    places = re.findall(r'File "(.+)", line (\d+)', reason)
    return ":".join(places[-1]) if places else None
