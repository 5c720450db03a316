"""Checks as plain data: why one failed, and how to know it again after its entry has gone."""

cimport cython

from guardcache.core.capi cimport address_of, gc_supports_weakrefs
from guardcache.core.exprs cimport (
    ConstantExprNode,
    ExprNodeBase,
    ItemExprNode,
    LocalVarExprNode,
    MemberExprNode,
    VariableExprNode,
)
from guardcache.core.guard cimport GuardBase, explain_failure
from guardcache.core.ref cimport Ref, is_alive

import itertools
import marshal

from guardcache.core.exprs import operands_of
from guardcache.core.guards.composite import GuardGroup
from guardcache.core.guards.fields import FieldsMatchGuard
from guardcache.core.history.journal import nearness
from guardcache.core.records import CheckFacts, Fact, Miss, Path
from guardcache.core.reflection import SizeExprNode
from guardcache.core.tensors.classes import ArrayClassGuard

cdef object SERIALS = itertools.count()


cdef object fingerprint_of(tuple checks):
    """A number for the chain, and weak references to keep for as long as that is compared."""
    each = [fingerprint_of_check(check) for check in checks]
    numbers = tuple([number for number, _ in each])
    return hash(numbers), tuple([ref for _, refs in each for ref in refs])


cdef tuple fingerprint_of_check(Check check):
    cdef GuardBase guard
    with cython.critical_section(check):
        if check.fingerprint is not None:
            return check.fingerprint
    refs = []
    guards = [digest(guard, guard.key, refs) for guard in members(check.node.guard)]
    made = hash((str(check.node.expr), *guards)), tuple(refs)
    with cython.critical_section(check):
        check.fingerprint = check.fingerprint or made  # all threads must agree on one
        return check.fingerprint


cdef object describe(Check check, Frame template):
    cdef GuardBase guard
    with cython.critical_section(check):
        if check.description is not None:
            return check.description
    facts, refs = [], []
    for guard, expr in members_at(check.node):
        name, paths = str(expr), paths_in(expr, template)
        for attribute, key in parts_of(guard):
            text = name + attribute
            own = tuple([p._replace(text=text) if p.text == name else p for p in paths])
            facts.append(Fact(hash((text, digest(guard, key, refs))), own))
    made_at = check.node.origin or check.node.made_at
    made = CheckFacts(str(check.node), made_at, tuple(facts), tuple(refs))
    with cython.critical_section(check):
        check.description = check.description or made
        return check.description


cdef list members_at(GuardNodeBase node):
    """Its guards that can vary apart from each other, each with its expression."""
    if type(node.guard) is FieldsMatchGuard:
        return node.guard.parts(node.expr)
    return [(guard, node.expr) for guard in members(node.guard)]


cdef list parts_of(GuardBase guard):
    """Its key in parts, each with the attribute of the value that it is about."""
    if type(guard) is ArrayClassGuard:
        return guard.parts()
    sizes, key = guard.size_ranges(), guard.key
    if sizes is not None:
        key = len(sizes), () if key is sizes else tuple([p for p in key if p is not sizes])
    return [("", key), *[(f".shape[{axis}]", each) for axis, each in enumerate(sizes or ())]]


cdef tuple members(GuardBase guard):
    return guard._expected if type(guard) is GuardGroup else (guard,)


cdef object digest(GuardBase guard, object key, list refs):
    """Keys hold addresses, which mean something only while we hold what is added to `refs`."""
    refs += guard.refs
    pinned = guard.pinned()
    if pinned is not None:
        if not gc_supports_weakrefs(pinned):
            return next(SERIALS)  # another object could take its address unnoticed
        refs.append(Ref(pinned))
        key = (<Ref>refs[-1]).key()
    try:
        key = marshal.dumps(key, 2)  # as Python hashes -1 and -2 alike
    except ValueError:
        pass
    return hash((address_of(type(guard)), key))


cdef tuple explain_miss(list checks, object value, Frame template):
    """Of checks on one expression that `value` failed, the nearest and its Miss; or two Nones."""
    if not checks:
        return None, None
    cdef GuardNodeBase node = (<Check>checks[0]).node
    name = str(node.expr)
    if type(node.guard) is FieldsMatchGuard:
        passed = [(<Check>check).node.guard.count_passed(value) for check in checks]
        checks = [checks[passed.index(max(passed))]]
    elif node.guard.size_ranges() is None:  # of the rest, only arrays fail more or less
        checks = checks[:1]
    mismatches = [explain_failure((<Check>check).node.guard, value, name) for check in checks]
    mismatch = max(mismatches, key=nearness)
    check = checks[mismatches.index(mismatch)]
    node, (expression, cause, expected, actual) = (<Check>check).node, mismatch
    paths = paths_in(node.expr, template)
    if cause != "dead object" and paths and all([path.is_global for path in paths]):
        cause = "changed global"
    made_at = node.origin or node.made_at
    return check, Miss(cause, expression, expected, actual, node.origin, made_at)


cdef GuardNodeBase dead_check(tuple nodes, object dying):
    """The first that holds an object which has died or whose address is in `dying`, or None."""
    cdef GuardNodeBase node
    cdef Ref ref
    for node in nodes:
        for ref in node.guard.refs:
            if not is_alive(ref) or <size_t>ref.address in dying:
                return node
    return None


cdef tuple paths_in(ExprNodeBase expr, Frame template):
    """The longest paths, such as `config.sizes[0]`, that it reads."""
    cdef ExprNodeBase root
    paths, pending = {}, [expr]
    while pending:
        root = expr = pending.pop()
        while is_step(root):
            root = root.left
        if isinstance(root, VariableExprNode):
            paths[Path(str(expr), str(root), not is_argument(root, template))] = None
        elif root.left is not None:
            pending += reversed(operands_of(root))
        elif type(root) is not ConstantExprNode:  # such as the call of a context function
            paths[Path(str(expr), str(root), False)] = None
    return tuple(paths)


cdef bint is_step(ExprNodeBase expr) noexcept:
    if type(expr) is ItemExprNode:
        return type(expr.right) is ConstantExprNode
    return isinstance(expr, MemberExprNode) or type(expr) is SizeExprNode


cdef bint is_argument(ExprNodeBase variable, Frame template) except -1:
    if type(variable) is not LocalVarExprNode:
        return False
    return template is None or (<LocalVarExprNode>variable).var_name in template.parameters
