cimport cython


cdef extern from "words.h":
    void* gc_type_at(object value)
    void* gc_version_at(object cls)
    void* gc_class_name_at(object cls)
    void* gc_size_at(object sequence)
    void* gc_list_items_at(object items)
    void* gc_dict_size_at(object mapping)
    void* gc_dict_keys_at(object mapping)
    void* gc_order_at(object mapping)
    void* gc_referent_at(object ref)
    void* gc_content_at(object cell)
    void* gc_code_at(object function)
    void* gc_function_name_at(object function)
    void* gc_globals_at(object function)
    void* gc_builtins_at(object function)
    void* gc_closure_at(object function)
    void* gc_defaults_at(object function)
    void* gc_kwdefaults_at(object function)
    void* gc_member_at(object descriptor, object owner)
    void* gc_value_at(object mapping, object name, Py_hash_t hash)


cdef struct Word:
    const size_t* at
    size_t expected


@cython.final
cdef class Words:
    cdef Word* items
    cdef Py_ssize_t count, capacity
    cdef list watches
    cdef size_t ended_seen  # how many watches had ended when ours were last seen to go on
    cdef list kept
    # Only while words are added.
    cdef set addresses
    cdef set same_objects  # the addresses at which the words prove that no other object has come
    cdef size_t digest  # of all that was pinned since `begin`
    cdef Py_ssize_t begun_count, begun_watches

    cdef void begin(self) noexcept
    cdef bint has_changed_since_begin(self) noexcept
    cdef int undo(self) except -1
    cdef int pin(self, const void* at) except -1
    cdef int pin_fixed(self, object owner, const void* at) except -1
    cdef bint is_same(self, object value) except -1
    cdef bint pin_class(self, object cls) except -1
    cdef bint pin_type_of(self, object value) except -1
    cdef bint pin_dict(self, object mapping) except -1
    cdef bint pin_length(self, object container) except -1
    cdef int pin_item(self, object sequence, Py_ssize_t index) except -1
    cdef bint pin_data(self, object value, int depth) except -1
    cdef bint holds(self) noexcept


cdef inline bint is_atom(object value) noexcept:
    """Whether it cannot change, and holding it keeps nothing else alive."""
    cls = type(value)
    return value is None or cls is int or cls is float or cls is bool or cls is str or cls is bytes
