"""Canonical forms: text that stands for a value, and is the same in every process.

`request.key` is a digest of forms. Where there is no such text, the form is None, which whoever
knows the name of the value turns into a `KeyProblem`. Whatever is made from either is the same.
"""

import copyreg
import dataclasses
import enum
import hashlib
import struct
import sys
import types
from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np

from guardcache._inspect.bytecode import meaning_of
from guardcache._inspect.kinds import is_framework_constant
from guardcache._inspect.lookup import instance_dict
from guardcache._inspect.packages import is_installed, package_of
from guardcache._inspect.per_code import once_per_code
from guardcache._specialize.objects.stable_forms import language_of, registered_form


@dataclasses.dataclass(frozen=True, slots=True)
class KeyProblem:
    """Which value has no form, and what to do about it."""

    text: str


Form = str | KeyProblem | None
_Missing = TypeVar("_Missing", None, KeyProblem | None)

_MAX_DEPTH = 100
_FAITHFUL_REPRS = {"fractions.Fraction", "decimal.Decimal"}


def join(tag: str, parts: Iterable[str | _Missing]) -> str | _Missing:
    """One form for several. Lengths keep the parts from running into each other."""
    texts = []
    for part in parts:
        if not isinstance(part, str):
            return part
        texts.append(f"{len(part)}:{part}")
    return f"{tag}({''.join(texts)})"


def digest(form: str | _Missing) -> str | _Missing:
    if not isinstance(form, str):
        return form
    return hashlib.sha256(form.encode(errors="surrogatepass")).hexdigest()


def form_of(value: Any, depth: int = 0, names_own_code: bool = True) -> str | None:
    """The form of data, or else of something that can be imported by name.

    A name stands for the user's own code only if the caller also takes a form of that code.
    The same goes for the name of a class whose instances have a registered form.
    """
    cls = type(value)
    if cls is int:
        return hex(value)  # `repr` refuses very long ones
    if cls is float:
        return f"float {struct.pack('>d', value).hex()}"
    if value is None or value is ... or value is NotImplemented:
        return repr(value)
    if cls in (bool, str, bytes, bytearray) or class_name(cls) in _FAITHFUL_REPRS:
        return repr(value)
    if cls is types.CodeType:
        return _form_of_code(value)
    if registered_form(value) is not None:
        return f"a {class_name(cls)}" if names_own_code else None
    if package_of(cls) == "dataclasses" and not instance_dict(value):  # a marker such as MISSING
        return class_name(cls)
    if is_framework_constant(value):
        return f"{class_name(cls)} {value}"
    if isinstance(value, np.dtype):
        if value.metadata is not None:
            return None
        return f"dtype {value.str}" if value.kind in "biuc" or value.char in "efd" else repr(value)
    parts = _parts_of(value)
    if parts is None:
        if (name := imported_name(value)) is not None:
            return name if names_own_code or is_installed(value) else None
        if (parts := _parts_of_library_value(value)) is None:
            return None
        names_own_code = False
    if depth > _MAX_DEPTH:
        return None
    forms: Iterable[str | None] = (form_of(part, depth + 1, names_own_code) for part in parts)
    if isinstance(value, set | frozenset):  # their order depends on the hash seed
        forms = sorted(forms, key=str)
    fields = getattr(cls, "_fields", "") if isinstance(value, tuple) else ""
    return join(f"{class_name(cls)}{fields}", forms)


def class_name(cls: type) -> str:
    return f"{getattr(cls, '__module__', '')}.{cls.__qualname__}"  # ctypes makes some without one


def _parts_of(value: Any) -> Iterable[object] | None:
    if isinstance(value, enum.Enum):
        return value.name, value.value
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        has_pointers_or_padding = array.dtype.hasobject or array.dtype.names
        contents: object
        if has_pointers_or_padding:
            contents = array.tolist()
        elif array.dtype.char in "gG":
            contents = [str(item) for item in array.flat]
        else:
            contents = hashlib.sha256(array.tobytes()).digest()
        return array.dtype, array.shape, contents, instance_dict(value)
    state = instance_dict(value)
    # Containers are copied, as another thread may change them.
    if isinstance(value, tuple | list | set | frozenset):
        return [*value, state] if state else [*value]
    if isinstance(value, dict):
        return [*value.items(), state] if state else [*value.items()]
    if type(value) is complex:
        return value.real, value.imag
    if isinstance(value, slice | range):
        return value.start, value.stop, value.step
    if isinstance(value, types.SimpleNamespace):
        return [state]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [state, *[getattr(value, f.name, None) for f in dataclasses.fields(value)]]
    for base in (int, float, str, bytes):
        if isinstance(value, base):
            return base.__getnewargs__(value), state  # type: ignore[arg-type]
    return None


def _parts_of_library_value(value: Any) -> Iterable[object] | None:
    """What a library's immutable value is made of, such as a pattern, a date or a Numba type.

    Its name would not do, since a module's attribute can be set. Nor would the state of an object
    that can change, since only its identity is guarded. A hash by value is the promise that it
    cannot.
    """
    cls: Any = type(value)
    if not is_installed(cls) or package_of(cls) in ("torch", "paddle"):  # tensors hash by identity
        return None
    if cls.__hash__ in (None, object.__hash__) or cls.__eq__ is object.__eq__:
        return None
    if isinstance(value, types.MethodType | types.BuiltinFunctionType):  # and so do their owners
        return None
    if any(class_name(base) == "numba.core.types.abstract.Type" for base in cls.__mro__):
        return cls, value.name, value.key  # its pickle has a number that depends on the process
    try:
        hash(value)
        reducer = copyreg.dispatch_table.get(cls)
        recipe = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:  # however it refuses
        return None
    return None if isinstance(recipe, str) else (cls, *recipe)


@once_per_code
def _form_of_code(code: types.CodeType) -> str | None:
    """All that decides what the code does, and not where it is: a moved file keeps its key."""
    variables = code.co_varnames, code.co_freevars, code.co_cellvars
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    parts = sys.implementation.cache_tag, code.co_name, variables, counts, meaning_of(code)
    return digest(form_of(parts))


def imported_name(value: Any) -> str | None:
    if isinstance(value, types.ModuleType):
        return f"module {instance_dict(value).get('__name__')} {_version_of(value)}"
    if isinstance(value, types.MethodDescriptorType | types.WrapperDescriptorType):
        return join(value.__name__, [imported_name(value.__objclass__)])
    if isinstance(value, np.ufunc) and not value.__name__.endswith("(vectorized)"):
        return f"ufunc {value.__name__} {value.types} {np.__version__}"
    if isinstance(value, types.FunctionType) and language_of(value) is not None:
        label = f"{value.__module__}:{value.__qualname__} {_version_of(value)}"
        return join(label, [_form_of_code(value.__code__)])
    if not callable(value):
        return None
    module = getattr(value, "__module__", None)
    for name in (getattr(value, "__qualname__", None), getattr(value, "__name__", None)):
        if isinstance(module, str) and isinstance(name, str):
            found: object = sys.modules.get(module)
            for part in name.split("."):
                found = getattr(found, part, None)
            if found is value:
                return f"{module}:{name} {_version_of(value)}"
    return None


def _version_of(value: object) -> str:
    version = instance_dict(sys.modules.get(package_of(value))).get("__version__")
    return str(version) if isinstance(version, str) else ""
