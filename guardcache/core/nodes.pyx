"""Guard nodes: a guard together with the expression that it checks."""

cimport cython
from cpython.object cimport PyObject

from guardcache.core.arguments cimport require_bool, require_count, require_items, wrong_type
from guardcache.core.capi cimport PyObject_GC_IsTracked, PyObject_GC_Track, address_of
from guardcache.core.exprs cimport ConstantExprNode, evaluate, require_expr
from guardcache.core.frame cimport Frame, as_frame
from guardcache.core.guard cimport passes, require_guard

from guardcache._support.text import printable
from guardcache.core.guards.composite import TruthGuard
from guardcache.core.wording import making_place

cdef GuardBase TRUTH = TruthGuard()
cdef Py_ssize_t MAX_MARGIN = 200  # or the text would grow with the square of the choices


@cython.trashcan(True)
cdef class GuardNodeBase:
    """A check on a frame. Nodes can be linked by hand into a tree of their own.

    `origin` is for explanations: the "file:line" that made the node.
    """

    def __cinit__(self, *args, **kwargs):
        self.successors = ()
        self.index = -1

    def __init__(self, *args, **kwargs):
        require_concrete(self)

    cdef int link(
        self, object next_guard_nodes, object return_cache_index, object origin
    ) except -1:
        if origin is not None and type(origin) is not str:
            raise wrong_type("origin", "a str", origin)
        self.next_guard_nodes = () if next_guard_nodes is None else next_guard_nodes
        self.return_cache_index = return_cache_index
        self.origin = origin
        self.made_at = making_place() if origin is None else None
        return 0

    cdef tuple arguments(self):
        """What the constructor needs to make an equal node."""
        return ()

    cdef GuardNodeBase unlinked_copy(self):
        return type(self)(*self.arguments(), origin=self.origin)

    @property
    def next_guard_nodes(self):
        with cython.critical_section(self):
            return list(self.successors)

    @next_guard_nodes.setter
    def next_guard_nodes(self, nodes):
        cdef tuple successors = require_items("next_guard_nodes", nodes, GuardNodeBase)
        with cython.critical_section(self):
            if not PyObject_GC_IsTracked(self):  # a tree took it for immutable
                PyObject_GC_Track(<PyObject*>self)
            self.successors = successors

    @property
    def return_cache_index(self):
        return None if self.index < 0 else self.index

    @return_cache_index.setter
    def return_cache_index(self, index):
        self.index = -1 if index is None else require_count("return_cache_index", index)

    def lookup(self, frame):
        """On a pass the node's index, or else the first answer of its successors; or None."""
        cdef Frame scope = as_frame(frame)
        cdef GuardNodeBase node
        cdef dict known = {}, visited = {}
        cdef list pending = [self]
        while pending:
            node = pending.pop()
            if address_of(node) in visited:  # it gave no answer then, and links may form a cycle
                continue
            visited[address_of(node)] = require_concrete(node)
            if passes(node.guard, evaluate(node.expr, scope, known)):
                if node.index >= 0:
                    return node.index
                pending.extend(reversed(node.next_guard_nodes))
        return None

    def stringify(self, indent=0):
        """This node and those after it, a line each."""
        cdef GuardNodeBase node
        lines, visited = [], {}
        pending = [(self, " " * require_count("indent", indent))]
        while pending:
            node, margin = pending.pop()
            is_new = address_of(node) not in visited
            visited[address_of(node)] = node
            answer = f" -> {node.index}" if node.index >= 0 else ""
            lines.append(f"{margin}{node}{answer}{'' if is_new else ' (as above)'}")
            successors = node.next_guard_nodes if is_new else []
            # Only a choice indents, so that a long chain stays narrow.
            width = min(len(margin), indent + MAX_MARGIN)
            margin = " " * width + ("- " if len(successors) > 1 else "")
            pending.extend([(successor, margin) for successor in reversed(successors)])
        return "\n".join(lines)

    def __str__(self):
        if self.guard is None:
            return type(self).__name__
        if self.guard is TRUTH:
            return str(self.expr)
        return printable(f"{self.expr}: {self.guard.expectation()}")

    def __repr__(self):
        return f"<{type(self).__name__} {self}>"


cdef GuardNodeBase require_concrete(GuardNodeBase node):
    if node.guard is None:
        raise TypeError(f"{type(node).__name__} is abstract: use a node from guardcache.guards")
    return node


cdef class CheckGuardNode(GuardNodeBase):
    """What the nodes that check given expressions share."""

    @property
    def exprs(self):
        return [require_concrete(self).expr]

    def get_guard_name(self):
        return type(require_concrete(self).guard).__name__


@cython.final
cdef class GuardNode(CheckGuardNode):
    """Passes if `guard` passes the value of the one expression in `exprs`."""

    def __cinit__(
        self, guard, exprs, next_guard_nodes=None, return_cache_index=None, *, origin=None
    ):
        self.expr = require_one_expr(exprs)
        self.guard = require_guard("guard", guard)
        self.link(next_guard_nodes, return_cache_index, origin)

    cdef tuple arguments(self):
        return self.guard, [self.expr]


@cython.final
cdef class ExprGuardNode(CheckGuardNode):
    """Passes if `expr` is truthy."""

    def __cinit__(self, expr, next_guard_nodes=None, return_cache_index=None, *, origin=None):
        self.expr = require_expr("expr", expr)
        self.guard = TRUTH
        self.link(next_guard_nodes, return_cache_index, origin)

    cdef tuple arguments(self):
        return (self.expr,)

    def get_guard_name(self):
        return "ExprGuard"


@cython.final
cdef class DummyGuardNode(GuardNodeBase):
    """Always passes, or never."""

    def __cinit__(
        self, return_true=True, next_guard_nodes=None, return_cache_index=None, *, origin=None
    ):
        self.expr = ConstantExprNode(require_bool("return_true", return_true))
        self.guard = TRUTH
        self.link(next_guard_nodes, return_cache_index, origin)

    cdef tuple arguments(self):
        return ((<ConstantExprNode>self.expr).value,)


cdef ExprNodeBase require_one_expr(object exprs):
    operands = require_items("exprs", exprs, ExprNodeBase)
    if len(operands) != 1:
        raise ValueError(f"exprs must hold one expression, not {len(operands)}")
    return require_expr("exprs[0]", operands[0])


cdef tuple require_chain(str name, object chain):
    cdef tuple nodes = require_items(name, chain, GuardNodeBase)
    cdef GuardNodeBase node
    if not nodes:
        raise ValueError(f"{name} is empty: DummyGuardNode() is the chain that always passes")
    for position, node in enumerate(nodes):
        if require_concrete(node).successors or node.index >= 0:
            raise ValueError(
                f"{name}[{position}] is already linked: "
                "it has next_guard_nodes or a return_cache_index"
            )
    return nodes


def guard_of(GuardNode node not None):
    return node.guard
