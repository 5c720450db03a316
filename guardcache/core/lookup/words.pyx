"""Words of memory, each with the value that it had when some checks passed.

The addresses are borrowed. So a word may be pinned only after those that prove its object to be
there, and they are compared in that order.
"""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from cpython.module cimport PyModule_Check

from guardcache.core.capi cimport (
    PySequence_Fast_ITEMS,
    address_of,
    gc_is_heap_type,
    gc_prefetch,
    gc_type_lookup,
    mix,
)
from guardcache.core.lookup.stamps cimport (
    GC_HAS_DICT_TAGS,
    Watch,
    ended_watches,
    gc_dict_tag_at,
    gc_type_version,
    shows_changes,
    watch_over,
)

from collections import OrderedDict

cdef enum:
    UNROLLED = 4
    AHEAD = 32


@cython.final
@cython.no_gc_clear
cdef class Words:
    def __cinit__(self):
        self.watches, self.kept, self.addresses, self.same_objects = [], [], set(), set()

    def __dealloc__(self):
        PyMem_Free(self.items)

    cdef void begin(self) noexcept:
        self.digest, self.begun_count, self.begun_watches = 0, self.count, len(self.watches)

    cdef bint has_changed_since_begin(self) noexcept:
        cdef Py_ssize_t i
        for i in range(self.begun_count, self.count):
            if differs(&self.items[i]):
                return True
        return False

    cdef int undo(self) except -1:
        """Forget what was pinned since `begin`."""
        while self.count > self.begun_count:
            self.count -= 1
            self.addresses.discard(<size_t>self.items[self.count].at)
        while len(self.watches) > self.begun_watches:
            self.addresses.discard(address_of(self.watches.pop()))
        return 0

    cdef int pin(self, const void* at) except -1:
        """Expect the aligned word that holds this address to stay as it is."""
        cdef const size_t* word = <const size_t*>(<size_t>at & ~(sizeof(size_t) - 1))
        cdef Word* items
        self.digest = mix(mix(self.digest, <size_t>word), word[0])
        if <size_t>word in self.addresses:
            return 0
        if self.count == self.capacity:
            items = <Word*>PyMem_Realloc(self.items, (2 * self.count + 4) * sizeof(Word))
            if items == NULL:
                raise MemoryError()
            self.items, self.capacity = items, 2 * self.count + 4
        self.addresses.add(<size_t>word)
        self.items[self.count] = Word(word, word[0])
        self.count += 1
        return 0

    cdef int pin_fixed(self, object owner, const void* at) except -1:
        """A word that stays as it is for as long as `owner` lives."""
        return 0 if self.is_same(owner) else self.pin(at)

    cdef bint is_same(self, object value) except -1:
        return address_of(value) in self.same_objects

    cdef bint pin_class(self, object cls) except -1:
        """That the class at this address is the same one, with the same entries and bases."""
        if not gc_is_heap_type(cls):
            return True
        if gc_type_version(cls) == 0:
            gc_type_lookup(cls, "__class__", None)  # which gives it a version, if any are left
        self.pin(gc_version_at(cls))
        return gc_type_version(cls) != 0

    cdef bint pin_type_of(self, object value) except -1:
        """This comes first for any object, since another may have taken its address."""
        if gc_is_heap_type(type(value)) or PyModule_Check(value):  # `__class__` can be set
            self.pin(gc_type_at(value))
        else:
            self.pin_fixed(value, gc_type_at(value))
        return self.pin_class(type(value))

    cdef bint pin_dict(self, object mapping) except -1:
        """That the dict at this address has the same items."""
        if not shows_changes(mapping):
            return False
        if GC_HAS_DICT_TAGS:
            self.pin(gc_dict_tag_at(mapping))
            self.pin(<char*>(gc_dict_tag_at(mapping) + 1) - 1)  # in case it takes two words
            return True
        cdef Watch watch = watch_over(mapping)
        self.digest = mix(mix(self.digest, address_of(mapping)), watch.serial)
        if address_of(watch) not in self.addresses:
            self.addresses.add(address_of(watch))
            self.watches.append(watch)
        return True

    cdef bint pin_length(self, object container) except -1:
        cls = type(container)
        if cls is list or cls is tuple:
            self.pin_type_of(container)
            self.pin(gc_size_at(container))
            return True
        if cls is not dict and cls is not OrderedDict:
            return False
        if GC_HAS_DICT_TAGS or len(container) or not self.pin_dict(container):
            self.pin_type_of(container)
            self.pin(gc_dict_size_at(container))
        return True

    cdef int pin_item(self, object sequence, Py_ssize_t index) except -1:
        """Of a list or a tuple whose length is pinned."""
        if type(sequence) is list:
            self.pin(gc_list_items_at(sequence))
        return self.pin(PySequence_Fast_ITEMS(sequence) + index)

    cdef bint pin_data(self, object value, int depth) except -1:
        """All of an atom, or of lists and tuples of atoms that nest no deeper than `depth`."""
        if is_atom(value):
            self.kept.append(value)  # so that no other can take its address
            return True
        if depth == 0 or (type(value) is not list and type(value) is not tuple):
            return False
        self.pin_length(value)
        for index, item in enumerate(value):
            self.pin_item(value, index)
            if not self.pin_data(item, depth - 1):
                return False
        return True

    cdef bint holds(self) noexcept:
        cdef const Word* word = self.items
        cdef const Word* end = word + self.count
        cdef int i
        if not GC_HAS_DICT_TAGS and self.ended_seen != ended_watches:
            for watch in self.watches:
                if (<Watch>watch).has_ended:
                    return False
            self.ended_seen = ended_watches
        while end - word >= AHEAD + UNROLLED:
            for i in range(UNROLLED):
                gc_prefetch(word[AHEAD + i].at)  # which is harmless if the address is stale
            if cython.unlikely(
                differs(word) or differs(word + 1) or differs(word + 2) or differs(word + 3)
            ):
                return False
            word += <int>UNROLLED
        while word != end:
            if differs(word):
                return False
            word += 1
        return True


cdef inline bint differs(const Word* word) noexcept:
    return word.at[0] != word.expected
