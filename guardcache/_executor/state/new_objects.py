"""Making real the dicts and objects that the function made, once something needs them."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from guardcache._executor.state.variables import (
    Constant,
    Entries,
    Mapping,
    MappingView,
    Namespace,
    NewBuiltin,
    NewInstance,
    NewSet,
    ObjectKey,
    Sequence,
    Variable,
    new_tuple,
)
from guardcache._inspect.lookup import builtin_base, find_in_mro, name_of
from guardcache.sir import Op
from guardcache.sir.internal import BUILD

if TYPE_CHECKING:
    from guardcache._executor.state.graph_builder import GraphBuilder

_DICT = Constant("__dict__")


def build(graph: GraphBuilder, made: Mapping | MappingView | NewInstance) -> None:
    """Emit the statements that make it, and give it its symbol."""
    match made:
        case NewInstance():
            _build_instance(graph, made)
        case MappingView(mapping=mapping, part=part):
            made.symbol = graph.run_later(getattr(mapping.base, part), mapping)
        case Namespace(owner=owner):
            made.symbol = graph.run_later(object.__getattribute__, owner, _DICT)
        case Entries(owner=owner):
            made.symbol = graph.argument(owner)
        case Mapping(entries=dict(entries)):
            if any(map(holds_object, entries)):
                pairs = [new_tuple([_key(key), content]) for key, content in entries.items()]
                made.symbol = graph.run_later(dict, new_tuple(pairs))
            else:
                contents = graph.arguments(list(entries.values()))
                made.symbol = graph.python_value(BUILD, dict(zip(entries, contents, strict=True)))


def holds_object(key: Any) -> bool:
    return any(map(holds_object, key)) if type(key) is tuple else type(key) is ObjectKey


def _key(key: Any) -> Variable:
    if not holds_object(key):
        return Constant(key)
    return key.variable if type(key) is ObjectKey else new_tuple(map(_key, key))


def _build_instance(graph: GraphBuilder, made: NewInstance) -> None:
    """None of the class's own methods run: translation has already followed them."""
    base, contents = builtin_base(made.cls.value), made.contents
    if isinstance(made, NewBuiltin):
        made.symbol = graph.run_later(made.maker, *made.args, **made.keywords)
    else:
        items = [new_tuple(contents.items or ())] if isinstance(contents, Sequence) else []
        operands = graph.arguments([made.cls, *items * (base is tuple)])
        made.symbol = graph.python_value(Op(f"{name_of(base)}.__new__", base.__new__), *operands)
        if base is list:
            graph.effect(list.extend, made, *items)
    if isinstance(made, NewSet):
        for change, operand in made.changes:
            graph.effect(change, made, operand)
    if made.namespace is not None:  # through which a field can be set behind a descriptor
        namespace = Variable(symbol=graph.run_later(object.__getattribute__, made, _DICT))
        graph.effect(dict.update, namespace, Mapping(made.fields))
    else:
        store = setattr if made.has_plain_setattr else object.__setattr__
        for name, content in made.fields.items():
            graph.effect(store, made, Constant(name), content)
    if isinstance(contents, Mapping):
        put = (
            operator.setitem if isinstance(made.cls, Constant) else find_in_mro(base, "__setitem__")
        )
        for key, content in (contents.entries or {}).items():
            graph.effect(put, made, _key(key), content)
