"""GuardTree: chains of guards, looked up by index."""

cimport cython

from guardcache.core.arguments cimport require_items
from guardcache.core.exprs cimport ExprNodeBase, evaluate
from guardcache.core.frame cimport MISSING, OPAQUE, Frame, as_frame
from guardcache.core.guard cimport passes
from guardcache.core.lookup.runs cimport Entry
from guardcache.core.lookup.trie cimport Trie
from guardcache.core.nodes cimport GuardNodeBase, require_chain


@cython.final
cdef class GuardTree(Trie):
    """Chains of guard nodes, numbered from 0 in the order they were added."""

    def __init__(self, guard_chain_list=()):
        chains = require_items("guard_chain_list", guard_chain_list, object)
        for nodes in [require_chain(f"guard_chain_list[{i}]", c) for i, c in enumerate(chains)]:
            self.add_nodes(nodes)

    cdef Py_ssize_t add_nodes(self, tuple nodes) except -1:
        cdef Entry entry = Entry.__new__(Entry)
        entry.nodes = nodes
        self.add(entry, None, False)
        return entry.serial

    def add_guard_chain(self, guard_chain):
        """Add a chain, and return its index."""
        return self.add_nodes(require_chain("guard_chain", guard_chain))

    def lookup(self, frame):
        """The index of the first chain whose nodes all pass, or None."""
        cdef Entry entry = self.find(as_frame(frame), NULL, NULL, False)
        return None if entry is None else entry.serial

    @property
    def guard_nodes(self):
        """The roots of a linked copy of the tree, in which chains share their common start."""
        cdef Entry entry
        cdef GuardNodeBase node
        successors = {None: {}}  # of each copy, by check
        for entry in self.entry_list():
            node = None
            for check, original in zip(entry.checks, entry.nodes):
                siblings = successors.setdefault(node, {})
                if check not in siblings:
                    siblings[check] = (<GuardNodeBase>original).unlinked_copy()
                node = siblings[check]
            node.index = entry.serial
        roots = successors.pop(None)
        for node, siblings in successors.items():
            node.successors = tuple(siblings.values())
        return list(roots.values())

    def stringify(self, indent=0):
        """The tree as text, a node to a line."""
        return "\n".join([root.stringify(indent) for root in self.guard_nodes])


def read_if_holds(chain, inputs, Frame frame not None):
    """The values of the expressions `inputs` if all of `chain` passes, or else None.

    As on a hit, each expression is read once, so these are the very values that were checked.
    """
    cdef GuardNodeBase node
    cdef dict known = {}
    for node in require_chain("chain", chain):
        if not passes(node.guard, evaluate(node.expr, frame, known)):
            return None
    exprs = require_items("inputs", inputs, ExprNodeBase)
    values = tuple([evaluate(expr, frame, known) for expr in exprs])
    return None if any([value is MISSING or value is OPAQUE for value in values]) else values
