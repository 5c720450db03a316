"""The builtins that ask about classes: `type`, `isinstance` and `issubclass`, with their hooks."""

import _abc  # type: ignore[import-not-found]
import abc
import sys
import types
from collections.abc import Callable

from guardcache._executor.errors import Unsupported
from guardcache._executor.python.attributes import optional_attribute, special_method
from guardcache._executor.python.builtin_calls import RULES, Rule
from guardcache._executor.python.folding import try_out
from guardcache._executor.python.operators import truth
from guardcache._executor.state.class_facts import inherits, is_subclass
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    NONE,
    Class,
    Constant,
    NewBuiltin,
    Sequence,
    Variable,
    literal,
)
from guardcache._inspect.lookup import class_dict, mro_of
from guardcache.core import CallExprNode, ConstantExprNode

RULES[type] = lambda trace, instance, /: trace.class_of(instance)


def _as_class(trace: Trace, cls: Variable) -> Class | Constant:
    cls = trace.examine(cls)
    if isinstance(cls, Class | Constant) and isinstance(cls.value, type):
        return cls
    raise Unsupported(f"{trace.describe(cls)} is used as a class")


def _alternatives(trace: Trace, classes: Variable) -> list[Variable] | None:
    """The members of a tuple or a union. None for anything else."""
    if isinstance(classes, Sequence) and not classes.is_list:
        trace.nesting.pay_for(classes)
        return trace.items_of(classes)
    if trace.class_of(classes).value is not types.UnionType:
        return None
    if isinstance(classes, NewBuiltin):
        members = classes.args
        return [trace.class_of(each) if each is NONE else each for each in members]
    if isinstance(classes, Constant):
        return _alternatives(trace, literal(classes.value.__args__))
    return _alternatives(trace, trace.examine(trace.field(classes, "__args__")))


def _check(trace: Trace, subject: Variable, classes: Variable, hook: str) -> bool:
    classes = trace.examine(classes)
    if (members := _alternatives(trace, classes)) is not None:
        return any(_check(trace, subject, each, hook) for each in members)
    if (
        isinstance(classes, Class | Constant)
        and hook == "__instancecheck__"
        and trace.class_of(subject).value is classes.value
    ):
        return True
    check = special_method(trace, classes, hook)
    if check is None:
        raise Unsupported(f"{trace.describe(classes)} is used as a class")
    return truth(trace, trace.call(check, subject))


RULES[isinstance] = lambda trace, a, b, /: Constant(_check(trace, a, b, "__instancecheck__"))
RULES[issubclass] = lambda trace, a, b, /: Constant(_check(trace, a, b, "__subclasscheck__"))


def _instance_check(derives: Callable[[Trace, Class | Constant, Class | Constant], bool]) -> Rule:
    def rule(trace: Trace, cls: Variable, instance: Variable, /) -> Variable:
        base, actual = _as_class(trace, cls), trace.class_of(instance)
        if derives is not is_subclass or not is_subclass(trace, actual, base):
            claimed = optional_attribute(trace, instance, "__class__") or actual  # as by a proxy
            if claimed is not actual and derives(trace, _as_class(trace, claimed), base):
                return Constant(True)
        return Constant(derives(trace, actual, base))

    return rule


def _subclass_check(derives: Callable[[Trace, Class | Constant, Class | Constant], bool]) -> Rule:
    return lambda trace, base, cls, /: Constant(
        derives(trace, _as_class(trace, cls), _as_class(trace, base))
    )


def _is_registered(trace: Trace, cls: Class | Constant, base: Class | Constant) -> bool:
    """Ask an ABC. The guard asks it too, which finds the answer in its cache until a `register`."""
    definer = next(each for each in mro_of(base.value) if "__subclasshook__" in class_dict(each))
    is_standard = str(definer.__module__).partition(".")[0] in sys.stdlib_module_names
    if not is_standard or not inherits(
        trace, trace.class_of(base), "__subclasscheck__", abc.ABCMeta
    ):
        raise Unsupported(f"{trace.describe(base)} has its own way to recognize subclasses")
    operands = [each.source or ConstantExprNode(each.value) for each in (base, cls)]
    test = CallExprNode(_abc._abc_subclasscheck, *operands)
    # The protocols among its subclasses raise, unless a frame of `abc` asks them.
    return trace.assume.truth(test, try_out(abc.ABCMeta.__subclasscheck__, base.value, cls.value))


RULES |= {
    type.__dict__["__instancecheck__"]: _instance_check(is_subclass),
    type.__dict__["__subclasscheck__"]: _subclass_check(is_subclass),
    _abc._abc_instancecheck: _instance_check(_is_registered),
    _abc._abc_subclasscheck: _subclass_check(_is_registered),
}
