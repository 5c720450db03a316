"""The statements that make, at run time, an object that the function made while translating."""

from __future__ import annotations

import copy
import types
from typing import TYPE_CHECKING

from guardcache._executor.errors import Unsupported
from guardcache._executor.state import new_objects
from guardcache._executor.state.variables import (
    NONE,
    Address,
    ArrayMethod,
    Cell,
    Constant,
    Function,
    Iterator,
    Mapping,
    MappingView,
    Method,
    NewInstance,
    Range,
    Record,
    Sequence,
    Slice,
    Super,
    Variable,
    new_tuple,
)
from guardcache.core import AttributeExprNode
from guardcache.sir import Op
from guardcache.sir.internal import BUILD

if TYPE_CHECKING:
    from guardcache._executor.state.graph_builder import GraphBuilder


def build(graph: GraphBuilder, variable: Variable) -> None:
    match variable:
        case Constant(value=value):
            graph.define(variable, Op.of_function(copy.deepcopy), value)
        case Slice(bounds=bounds):
            graph.define(variable, BUILD, slice(*graph.arguments(bounds)))
        case Range(bounds=bounds):
            variable.symbol = graph.run_later(range, *bounds)
        case Record(cls=Constant(value=cls), items=list(items)):
            make = getattr(cls, "_make", cls)  # a named tuple takes its items one by one
            variable.symbol = graph.run_later(make, new_tuple(items))
        case Sequence(value=tuple() as constant):
            graph.define(variable, BUILD, constant)
        case Sequence(cls=Constant(value=kind), items=list(items)):
            graph.define(variable, BUILD, kind(graph.arguments(items)))
        case Sequence(cls=cls, items=list(items)):
            fields = tuple(graph.arguments(items))
            graph.define(variable, Op("tuple.__new__", tuple.__new__), graph.argument(cls), fields)
        case Mapping() | MappingView() | NewInstance():
            new_objects.build(graph, variable)
        case Iterator(remake=remake) if remake and graph.is_handing_over:
            if variable.require_unchanged and not variable.is_exhausted:
                variable.require_unchanged()
            count = Constant(None if variable.is_exhausted else variable.given)
            variable.symbol = graph.run_later(remake, count, *variable.sources)
        case Super(after=after, receiver=receiver):
            variable.symbol = graph.run_later(super, after, receiver)
        case Address(subject=subject) if subject.exists_at_run_time or isinstance(
            subject, NewInstance | Mapping
        ):
            variable.symbol = graph.run_later(id, subject)
        case Cell(content=content):
            graph.define(variable, Op("cell", types.CellType))
            if content is not None:
                graph.effect(setattr, variable, Constant("cell_contents"), content)
        case Function():
            _build_function(graph, variable)
        case Method(function=Constant(value=descriptor), receiver=Constant(value=None)):
            # To `__get__`, None means that there is no instance.
            graph.define(variable, Op.of_function(getattr), None, descriptor.__name__)
        case Method(function=Constant(value=descriptor), receiver=receiver):
            # Without a class, CPython crashes on methods such as `re.Pattern.match`.
            parts = graph.argument(receiver), getattr(descriptor, "__objclass__", object)
            graph.define(variable, Op("bind", descriptor.__get__), *parts)
        case Method(function=function, receiver=receiver):
            parts = graph.argument(function), graph.argument(receiver)
            graph.define(variable, Op("bind", types.MethodType), *parts)
        case ArrayMethod(receiver=receiver, name=name):
            graph.define(variable, Op.of_function(getattr), graph.argument(receiver), name)
        case _:
            kind = type(variable).__name__.lower()
            raise Unsupported(f"a new {kind} object is returned or stored")


def _build_function(graph: GraphBuilder, function: Function) -> None:
    # The cells come first and are filled last, because a function can be in its own closure.
    fresh = [c for c in function.closure if isinstance(c, Cell) and not c.exists_at_run_time]
    for cell in fresh:
        graph.define(cell, Op("cell", types.CellType))
    namespace = graph.input(AttributeExprNode(function.scope.source, "__globals__"))
    defaults, closure = graph.argument(function.defaults or NONE), function.closure
    arguments = function.code, namespace, None, defaults, tuple(graph.arguments(closure))
    graph.define(function, Op("function", types.FunctionType), *arguments)
    if function.kwdefaults is not None:
        graph.effect(setattr, function, Constant("__kwdefaults__"), function.kwdefaults)
    for name, content in (function.members | function.fields).items():
        graph.effect(setattr, function, Constant(name), content)
    for cell in fresh:
        if cell.content is not None:
            graph.effect(setattr, cell, Constant("cell_contents"), cell.content)
