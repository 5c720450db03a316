"""A kernel language that compiles Python loops to C: `specialize`, `DiskCache` and `Native`.

It has 1-D arrays, numbers, `for` over `range(n)`, `len` and arithmetic. Numbers are doubles, and
indices are not checked. `tiny_kernels.py` uses it.
"""

import ast
import ctypes
import inspect
import os
import platform
import subprocess
import textwrap
from pathlib import Path

from numpy import ndarray

from guardcache import Array, ByType, DiskCache, Fields, Native, specialize

TYPES = {"float32": "float", "float64": "double", "int32": "int32_t", "int64": "int64_t"}
OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/ (double)"}
CC = [*(os.environ.get("CC") or "cc").split(), "-O2", "-shared", "-fPIC"]
COMPILER = f"{platform.machine()} {CC} {Path(__file__).read_text()}"  # no part of request.key
disk = DiskCache(os.environ.get("TINY_CACHE") or Path(__file__).parent / "__pycache__")


def emit(node, function):
    """The C for a statement or an expression. Names get a prefix, as some are keywords in C."""

    def c(*nodes):
        return "".join(emit(each, function) for each in nodes)

    match node:
        case ast.For(ast.Name(i), ast.Call(ast.Name("range"), [n]), body, []):
            return f"for (int64_t k = 0, n = {c(n)}; k < n; k++) {{\nv_{i} = k;\n{c(*body)}}}\n"
        case ast.Assign([target], value):
            return f"{c(target)} = {c(value)};\n"
        case ast.AugAssign(target, op, value):
            return c(ast.Assign([target], ast.BinOp(target, op, value)))
        case ast.Return(value) if value:
            return f"return {c(value)};\n"
        case ast.BinOp(a, op, b) if type(op) in OPERATORS:
            return f"({c(a)} {OPERATORS[type(op)]} {c(b)})"
        case ast.Subscript(ast.Name(x), index):
            return f"data_{x}[(int64_t){c(index)} * stride_{x}]"
        case ast.Call(ast.Name("len"), [ast.Name(x)]):
            return f"size_{x}"
        case ast.Name(name) if name in function.__code__.co_varnames:
            return f"v_{name}"
        case ast.Name(name) if name in (known := inspect.getclosurevars(function).globals):
            return c(ast.Constant(known[name]))  # specialize builds again when it changes
        case ast.Constant(value) if type(value) in (int, float):
            return repr(float(value))
    raise SyntaxError(f"{function.__name__}: the language has no `{ast.unparse(node)}`")


def parameters(request):
    """Each parameter of the C function, and where `Native` finds its argument."""
    for name, value in request.arguments.items():
        if isinstance(value, ndarray):
            if value.ndim != 1 or str(value.dtype) not in TYPES:
                raise TypeError(f"{name} must be a 1-D array of {', '.join(TYPES)}")
            const = "" if value.flags.writeable else "const "
            yield f"{const}{TYPES[str(value.dtype)]} *data_{name}", f"{name}.data"
            yield f"int64_t size_{name}", f"{name}.size"
            yield f"int64_t stride_{name}", f"{name}.strides[0]"
        else:
            yield f"double v_{name}", f"{name}: float64"


def build(request):
    function, arguments = request.function, dict(parameters(request))
    python = textwrap.dedent(inspect.getsource(function))

    def make(folder):
        (tree,) = ast.parse(python).body
        names = function.__code__.co_varnames[len(request.arguments) :]
        variables = "".join(f"double v_{name} = 0;\n" for name in names)
        body = variables + "".join(emit(statement, function) for statement in tree.body)
        source = f"#include <stdint.h>\ndouble kernel({', '.join(arguments)}) {{\n{body}return 0;}}"
        (folder / "kernel.c").write_text(source)
        subprocess.run([*CC, "kernel.c", "-o", "kernel.so"], cwd=folder, check=True)

    folder = disk.get_or_build(request.key and request.key + COMPILER + python, make)
    library = ctypes.CDLL(folder / "kernel.so")
    address = ctypes.cast(library.kernel, ctypes.c_void_p).value
    return Native(address, list(arguments.values()), result="float64", keep=library)


kernel = specialize(build, default=ByType({ndarray: Array(shape="rank"), object: Fields()}))
