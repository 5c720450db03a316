# Checks on constructor arguments, with errors that name the argument.

cdef inline object wrong_type(str name, str wanted, object value):
    return TypeError(f"{name} must be {wanted}, not {type(value).__name__}")


cdef inline str require_name(str name, object value):
    if not isinstance(value, str):
        raise wrong_type(name, "a str", value)
    return intern(str.__str__(value))


cdef inline bint require_bool(str name, object value) except -1:
    if type(value) is not bool:
        raise wrong_type(name, "a bool", value)
    return value


cdef inline Py_ssize_t require_int(str name, object value) except? -1:
    if type(value) is bool or not hasattr(type(value), "__index__"):
        raise wrong_type(name, "an int", value)
    try:
        return value
    except OverflowError:
        raise ValueError(f"{name} is too large") from None
    except TypeError:
        raise wrong_type(name, "an int", value) from None


cdef inline Py_ssize_t require_count(str name, object value) except -1:
    cdef Py_ssize_t count = require_int(name, value)
    if count < 0:
        raise ValueError(f"{name} must not be negative, but is {count}")
    return count


cdef inline tuple require_items(str name, object values, type item_type):
    if isinstance(values, (str, bytes, dict)) or not hasattr(type(values), "__iter__"):
        raise wrong_type(name, "a list", values)
    cdef tuple items = tuple(values)
    for index, item in enumerate(items):
        if not issubclass(type(item), item_type):
            raise wrong_type(f"{name}[{index}]", f"an instance of {item_type.__name__}", item)
    return items
