"""Making a plan from checks that have just passed.

Each term is read again, with the words that decide it. One whose words were different for the
earlier plan is left to be fetched on every call. So is a term that computes with user code. Such
a term can still be the root of a segment, if its value has stayed at one address.
"""

cimport cython
from cpython.mem cimport PyMem_Calloc
from cpython.object cimport PyObject
from cpython.pyport cimport PY_SSIZE_T_MAX

from guardcache.core.capi cimport (
    address_of,
    gc_cell_get,
    gc_compares_by_identity,
    gc_is_heap_type,
    gc_pause_collector,
    gc_resume_collector,
)
from guardcache.core.exprs cimport GlobalVarExprNode
from guardcache.core.frame cimport MISSING, OPAQUE, Frame
from guardcache.core.guard cimport GuardBase, passes
from guardcache.core.lookup.plans cimport Known, Segment
from guardcache.core.lookup.reads cimport (
    SAME_ADDRESS,
    SAME_KEYS,
    SAME_OBJECT,
    UNKNOWN,
    is_read,
    pin_global,
    pin_read,
)
from guardcache.core.lookup.stamps cimport skipping_is_on
from guardcache.core.lookup.steps cimport Step, step_for
from guardcache.core.lookup.terms cimport Check, Term, fetch
from guardcache.core.lookup.words cimport Words, gc_content_at, is_atom

from guardcache.core.distinct import are_distinct, pair
from guardcache.core.exprs import ConstantExprNode, ExternVarExprNode
from guardcache.core.operators import operator_of
from guardcache.core.reflection import FunctionExprNode, TypeExprNode

cdef enum:
    PASSES_TO_PAY_OFF = 32  # making a plan takes about as long as so many passes without one
    MIN_WORDS_OF_SUBJECT = 32
    FIRST_PATIENCE = 128
    PASSES_TO_FORGIVE = 8192  # so that a rare change costs each call a few percent at most
    MAX_PATIENCE = 1 << 24

cdef Py_ssize_t plans_made = 0


@cython.final
@cython.internal
cdef class Draft:
    """A segment that is being made."""

    cdef Segment segment
    cdef Py_ssize_t rank  # among the steps, or -1 while it has nothing to confirm
    cdef list peeked, tested, handed  # (value, expression), (value, guard) and (value, register)

    def __cinit__(self):
        self.segment, self.rank = Segment.__new__(Segment), -1
        self.peeked, self.tested, self.handed = [], [], []

    cdef int finish(self) except -1:
        cdef Segment segment = self.segment
        segment.peeked_end = len(self.peeked)
        segment.tested_end = segment.peeked_end + len(self.tested)
        segment.known_end = segment.tested_end + len(self.handed)
        segment.known = <Known*>PyMem_Calloc(segment.known_end, sizeof(Known))
        if segment.known == NULL:
            raise MemoryError()
        for i, (value, use) in enumerate(self.peeked + self.tested + self.handed):
            segment.known[i].value = <PyObject*>value
            if i < segment.tested_end:
                segment.known[i].use.checker = <PyObject*>use
            else:
                segment.known[i].use.register = use
        segment.words.addresses = segment.words.same_objects = None
        return 0


@cython.final
@cython.internal
cdef class Reading:
    """What the plan knows of one term."""

    cdef Term term
    cdef object value
    cdef int certainty
    cdef Draft draft  # whose words prove it; for an unknown term, the one that it is the root of
    cdef tuple operands  # if it is computed from them, and the value is not kept
    cdef bint is_wanted


@cython.final
@cython.internal
cdef class Planner:
    cdef Scope* scope
    cdef Plan plan
    cdef Draft first
    cdef list items  # (position, Check or Draft)
    cdef dict readings  # by term
    cdef dict history  # that of the earlier plan
    cdef bint is_forgiving, has_doubts
    cdef Py_ssize_t position

    cdef bint trusts(self, object subject, size_t digest) except -1:
        """Whether to rely on what has this digest now. One change after a long time is forgiven."""
        earlier = self.history.get(subject)
        cdef bint is_doubted = (
            earlier is not None
            and (<size_t>earlier ^ digest) >> 1 != 0
            and (<size_t>earlier & 1 or not self.is_forgiving)
        )
        self.plan.history[subject] = digest & ~<size_t>1 | is_doubted
        self.has_doubts |= is_doubted
        return not is_doubted

    cdef int add(self, Check check) except -1:
        cdef Reading reading = self.read(check.term)
        cdef GuardBase guard = check.node.guard
        if reading.certainty != UNKNOWN and reading.operands is None:
            if self.covers(check, reading):
                return 0
            if guard.is_native:
                reading.draft.tested.append((reading.value, guard))
                return 0
        self.want(reading)
        self.items.append((self.position, check))
        self.plan.is_quick &= check.term.slot >= 0 and check.register < 0
        return 0

    cdef bint covers(self, Check check, Reading reading) except -1:
        """Pin what the guard looks at, if words can stand for it."""
        cdef GuardBase guard = check.node.guard
        cdef Words words = reading.draft.segment.words
        value = reading.value
        if value is MISSING or (guard.is_stable and reading.certainty == SAME_OBJECT):
            return passes(guard, value)
        words.begin()
        if guard.pin(value, words) and self.trusts(check, words.digest) and passes(guard, value):
            return True
        words.undo()
        return False

    cdef int want(self, Reading reading) except -1:
        """Have its value in its register."""
        if reading is None or reading.certainty == UNKNOWN or reading.is_wanted:
            return 0
        reading.is_wanted = True
        for operand in reading.operands or ():
            self.want(operand)
        if reading.operands is None and reading.term.constant is MISSING:
            reading.draft.handed.append((reading.value, reading.term.register))
        return 0

    cdef Reading read(self, Term term):
        if term is None:
            return None
        cdef Reading left, right, reading = self.readings.get(term)
        if reading is None:
            left, right = self.read(term.left), self.read(term.right)
            reading = self.readings[term] = Reading.__new__(Reading)
            reading.term = term
            if left is None:
                self.read_variable(reading)
            elif is_read(term.expr):
                self.read_from(reading, left, right)
            else:
                self.compute(reading, left, right)
            if reading.certainty == UNKNOWN:
                reading.draft = None
                self.want(left)
                self.want(right)
            elif term.input_uses:
                self.want(reading)
        return reading

    cdef int read_variable(self, Reading reading) except -1:
        cdef Term term = reading.term
        cdef Frame frame = <Frame>self.scope.frame
        cdef Words words = self.first.segment.words
        kind, is_dispatcher = type(term.expr), self.scope.arguments != NULL
        words.begin()
        cdef PyObject* peeked = term.expr.peek()
        if peeked != NULL:
            if self.trusts(term, <size_t>peeked):
                self.first.peeked.append((<object>peeked, term.expr))
                reading.value, reading.certainty = <object>peeked, SAME_OBJECT
                reading.draft = self.first
        elif kind is ConstantExprNode or kind is ExternVarExprNode:
            self.settle(reading, self.first, SAME_OBJECT, None, None)
        elif kind is FunctionExprNode and is_dispatcher:  # whose frame is always the same
            self.settle(reading, self.first, SAME_OBJECT, None, None)
        elif term.cell is not None:
            words.pin(gc_content_at(term.cell))
            self.settle(reading, self.first, SAME_ADDRESS, None, None)
        elif kind is GlobalVarExprNode and type(frame._globals) is type(frame._builtins) is dict:
            name = (<GlobalVarExprNode>term.expr).var_name
            certainty = pin_global(words, frame._globals, frame._builtins, name)
            if self.settle(reading, self.first, certainty, None, None) and not is_dispatcher:
                self.plan.module_names = <PyObject*>frame._globals
                self.plan.builtin_names = <PyObject*>frame._builtins
        return 0

    cdef int read_from(self, Reading reading, Reading owner, Reading key) except -1:
        cdef Draft draft = owner.draft
        if owner.operands is not None or not (key is None or is_fixed_atom(key)):
            return 0
        if owner.certainty == UNKNOWN:
            if type(reading.term.expr) is TypeExprNode:  # a class makes a steadier root
                return 0
            draft = self.draft_under(owner)
        if draft is None or owner.value is MISSING or owner.value is OPAQUE:
            return 0
        if key is not None and key.draft is not self.first and key.draft is not draft:
            if draft.rank < key.draft.rank:  # it would be relied on before it is confirmed
                return 0
        key_value = None if key is None else key.value
        draft.segment.words.begin()
        certainty = pin_read(draft.segment.words, reading.term.expr, owner.value, key_value)
        is_known = self.settle(reading, draft, certainty, owner.value, key_value)
        if is_known and certainty == SAME_KEYS:
            reading.operands = (owner,)
        return 0

    cdef Draft draft_under(self, Reading root):
        if root.draft is None:
            root.value = <object>fetch(root.term, self.scope)
            if self.trusts(root.term.register - root.term.slot * 2**32, address_of(root.value)):
                root.draft = Draft()
                root.draft.segment.root = root.term
                root.draft.segment.address = <PyObject*>root.value
        return root.draft

    cdef bint settle(
        self, Reading reading, Draft draft, int certainty, object left, object right
    ) except -1:
        """Make a term known by the words that were just pinned, or else take those back."""
        cdef Words words = draft.segment.words
        cdef Term term = reading.term
        value = OPAQUE
        if certainty != UNKNOWN and (words.digest == 0 or self.trusts(term, words.digest)):
            if term.cell is not None:
                value = gc_cell_get(term.cell, MISSING)
            else:
                value = term.expr.apply(<Frame>self.scope.frame, left, right)
        if value is OPAQUE or words.has_changed_since_begin():  # as an audit hook could have it
            words.undo()
            return False
        if certainty == SAME_ADDRESS and (is_atom(value) or value is MISSING):
            words.kept.append(value)  # so that no other can take its address
            certainty = SAME_OBJECT
        if certainty == SAME_OBJECT:
            words.same_objects.add(address_of(value))
        reading.value, reading.certainty, reading.draft = value, certainty, draft
        if draft.rank < 0:
            draft.rank = len(self.items)
            self.items.append((self.position, draft))
            self.plan.is_quick &= draft.segment.root is None or draft.segment.root.slot >= 0
        return True

    cdef int compute(self, Reading reading, Reading left, Reading right) except -1:
        """Work out now what follows from the addresses of the operands, or from atoms."""
        cdef Reading each
        operands = (left,) if right is None else (left, right)
        for each in operands:
            if each.draft is None or each.draft.rank < 0 or each.value is MISSING:
                return 0
        operator = operator_of(reading.term.expr)
        if type(operator) is str:
            if not (operator == "is" or is_plain_operation(operator, operands)):
                return 0
        elif operator is tuple:
            if left.certainty != SAME_KEYS or right is not None:
                return 0
        elif operator is not pair and operator is not are_distinct:
            return 0
        right_value = None if right is None else right.value
        try:
            value = reading.term.expr.apply(None, left.value, right_value)
        except Exception:  # the values have changed since the checks passed
            return 0
        reading.value, reading.certainty = value, SAME_OBJECT
        is_right_later = right is not None and right.draft.rank > left.draft.rank
        reading.draft = right.draft if is_right_later else left.draft
        if is_atom(value) or operator is tuple:
            reading.draft.segment.words.kept.append(value)
        else:
            reading.operands = operands
        return 0

    cdef Plan finish(self):
        cdef Plan plan = self.plan
        cdef Step* step
        cdef Py_ssize_t most_words = MIN_WORDS_OF_SUBJECT
        plan.max_passes = plan.patience if self.has_doubts else PY_SSIZE_T_MAX
        plan.steps = <Step*>PyMem_Calloc(len(self.items), sizeof(Step))
        plan.positions = <Py_ssize_t*>PyMem_Calloc(len(self.items), sizeof(Py_ssize_t))
        if plan.steps == NULL or plan.positions == NULL:
            raise MemoryError()
        for position, item in self.items:
            step, plan.positions[plan.length] = &plan.steps[plan.length], position
            if type(item) is Check:
                step[0] = step_for(item)
            else:
                (<Draft>item).finish()
                item = (<Draft>item).segment
                if is_idle(item):
                    continue
                step.guard = <PyObject*>item
                step.slot = -1 if (<Segment>item).root is None else (<Segment>item).root.slot
                if step.slot >= 0 and (<Segment>item).words.count >= most_words:
                    most_words = (<Segment>item).words.count
                    plan.subject, plan.subject_slot = (<Segment>item).address, step.slot
            plan.owned.append(item)
            plan.length += 1
        return plan


cdef bint is_idle(Segment segment) noexcept:
    words = segment.words
    return segment.root is None and not (segment.known_end or words.count or words.watches)


cdef bint is_fixed_atom(Reading reading) noexcept:
    return reading.certainty == SAME_OBJECT and is_atom(reading.value)


cdef bint is_plain_operation(str operator, tuple operands) except -1:
    cdef Reading each
    for each in operands:
        is_opaque = gc_compares_by_identity(each.value) and not gc_is_heap_type(type(each.value))
        if each.certainty != SAME_OBJECT or not (
            is_atom(each.value) or (is_opaque and operator in ("==", "!="))
        ):
            return False
    return True


cdef bint has_paid_off(Plan plan) noexcept:
    return plan is not None and plan.passes >= PASSES_TO_PAY_OFF


cdef bint has_lasted(Plan plan) noexcept:
    return plan is not None and plan.passes >= PASSES_TO_FORGIVE


cdef Py_ssize_t patience_after(Plan earlier) noexcept:
    """After how many passes to look again at what a plan leaves out, as it may have settled."""
    if earlier is None or (earlier.passes < earlier.max_passes and has_lasted(earlier)):
        return <int>FIRST_PATIENCE
    growth = 4 if earlier.passes == earlier.max_passes else 1
    return min(growth * earlier.patience, <int>MAX_PATIENCE)


cdef Plan make_plan(tuple checks, Scope* scope, Plan earlier):
    """A plan for checks that have just passed in `scope`, or None if skipping is off."""
    global plans_made
    if not skipping_is_on():
        return None
    plans_made += 1
    cdef Planner planner = Planner()
    planner.scope, planner.readings, planner.first = scope, {}, Draft()
    planner.items, planner.first.rank = [(0, planner.first)], 0
    planner.history = {} if earlier is None else earlier.history
    planner.is_forgiving = has_lasted(earlier)
    planner.plan = Plan.__new__(Plan)
    planner.plan.owned, planner.plan.history, planner.plan.is_quick = [checks], {}, True
    planner.plan.patience = patience_after(earlier)
    # A finalizer that ran between pinning a word and reading a value could change it unseen.
    cdef bint collects = gc_pause_collector()
    try:
        for planner.position, check in enumerate(checks):
            planner.add(check)
        return planner.finish()
    finally:
        gc_resume_collector(collects)


def plan_count():
    """How many plans have been made."""
    return plans_made
