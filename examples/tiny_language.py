"""A kernel language that compiles Python loops to C: `specialize`, `DiskCache` and `Native`.

A kernel takes numbers and 1-D arrays. It may use `for` over `range(n)`, `if`, assignments, `len`,
arithmetic and global numbers. As in C, indices are not checked. `tiny_kernels.py` has kernels.
"""

import ast
import ctypes
import inspect
import os
import platform
import shlex
import subprocess
import textwrap
from pathlib import Path

from guardcache import Array, ByType, DiskCache, Fields, Native, specialize
from numpy import ndarray

TYPES = {"float32": "float", "float64": "double", "int32": "int32_t", "int64": "int64_t"}
OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/ (double)"}
OPERATORS |= {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
CC = [*shlex.split(os.environ.get("CC", "cc")), "-O2", "-shared", "-fPIC"]
COMPILER = f"{platform.machine()} {CC} {Path(__file__).read_text()}"  # no part of request.key
disk = DiskCache(os.environ.get("TINY_CACHE") or Path(__file__).parent / "__pycache__")


def emit(node, function):
    """The C for a statement or an expression. Names get a prefix, as some are keywords in C."""

    def c(*nodes):
        return "".join(emit(each, function) for each in nodes)

    match node:
        case ast.For(ast.Name(i), ast.Call(ast.Name("range"), [n]), body, []):
            return f"for (int64_t v_{i} = 0, n = {c(n)}; v_{i} < n; v_{i}++) {{\n{c(*body)}}}\n"
        case ast.If(test, body, orelse):
            return f"if ({c(test)}) {{\n{c(*body)}}} else {{\n{c(*orelse)}}}\n"
        case ast.Assign([target], value):
            return f"{c(target)} = {c(value)};\n"
        case ast.AugAssign(target, op, value):
            return c(ast.Assign([target], ast.BinOp(target, op, value)))
        case ast.Return(value) if value:
            return f"return {c(value)};\n"
        case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]) if type(op) in OPERATORS:
            return f"({c(a)} {OPERATORS[type(op)]} {c(b)})"
        case ast.UnaryOp(ast.USub(), a):
            return f"(- {c(a)})"
        case ast.Subscript(ast.Name(x), index):
            return f"data_{x}[(int64_t){c(index)} * stride_{x}]"
        case ast.Call(ast.Name("len"), [ast.Name(x)]):
            return f"size_{x}"
        case ast.Name(name) if name in function.__code__.co_varnames:
            return f"v_{name}"
        case ast.Name(name) if type(value := function.__globals__.get(name)) in (int, float):
            return repr(value)  # specialize compiles again if it changes
        case ast.Constant(value) if type(value) in (int, float):
            return repr(value)
    raise SyntaxError(f"{function.__name__}: the language has no `{ast.unparse(node)}`")


def parameters(request):
    """Each parameter of the C function, and where `Native` finds its argument."""
    for name, value in request.arguments.items():
        if isinstance(value, ndarray):
            if value.ndim != 1 or str(value.dtype) not in TYPES or not value.flags.aligned:
                raise TypeError(f"{name} must be a 1-D array of {', '.join(TYPES)}")
            const = "" if value.flags.writeable else "const "
            yield f"{const}{TYPES[str(value.dtype)]} *data_{name}", f"{name}.data"
            yield f"int64_t size_{name}", f"{name}.size"
            yield f"int64_t stride_{name}", f"{name}.strides[0]"
        else:
            kind = "int64" if isinstance(value, int) else "float64"
            yield f"{TYPES[kind]} v_{name}", f"{name}: {kind}"


def build(request):
    function, arguments = request.function, dict(parameters(request))
    (tree,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body

    def make(folder):
        names = function.__code__.co_varnames[len(request.arguments) :]
        variables = "".join(f"double v_{name} = 0;\n" for name in names)
        body = variables + "".join(emit(statement, function) for statement in tree.body)
        source = f"#include <stdint.h>\ndouble kernel({', '.join(arguments)}) {{\n{body}return 0;}}"
        (folder / "kernel.c").write_text(source)
        subprocess.run([*CC, "kernel.c", "-o", "kernel.so"], cwd=folder, check=True)

    folder = disk.get_or_build(request.key and request.key + COMPILER, make)
    library = ctypes.CDLL(folder / "kernel.so")
    address = ctypes.cast(library.kernel, ctypes.c_void_p).value
    result = "float64" if any(isinstance(node, ast.Return) for node in ast.walk(tree)) else None
    return Native(address, list(arguments.values()), result=result, keep=library)


kernel = specialize(build, default=ByType({ndarray: Array(shape="rank"), object: Fields()}))
