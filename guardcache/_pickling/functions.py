"""Pickles a decorated function: by name if it has one, and else as a function with options."""

import contextlib
import pickle
import weakref
from typing import Any

from guardcache._pickling import by_value, decorations, loaded
from guardcache._pickling.cloudpickling import is_sent_by_value, running_cloudpickler
from guardcache.core import Dispatcher

# What this process pickled as a name with options, so that a round trip gives the same object.
_sent = weakref.WeakValueDictionary[tuple[object, bytes], Dispatcher]()


def reduce(dispatcher: Dispatcher) -> str | tuple[Any, ...]:
    """What `Dispatcher.__reduce__` returns."""
    cloud = running_cloudpickler()
    if found := decorations.global_name(dispatcher):
        module, name = found
        if cloud is None or not is_sent_by_value(module, cloud.base):
            return name if module == dispatcher.__module__ else (decorations.find, found)
    if cloud is not None:
        return by_value.reduce(dispatcher, cloud)
    make, source, options = decorations.decoration_of(dispatcher)
    settings = pickle.dumps((make, options, decorations.attributes_of(dispatcher)))
    _sent[source, settings] = dispatcher
    return load, (decorations.reference_to(source), settings)


def load(source: object, settings: bytes) -> Dispatcher:
    """Decorate a function that came by name. It is the process's own, so never stale.

    Pickles name this.
    """
    key = source, settings
    with contextlib.suppress(KeyError):
        return _sent[key]
    dispatcher: Dispatcher | None = loaded.get(key)
    if dispatcher is None:
        make, options, attributes = pickle.loads(settings)
        dispatcher = decorations.decorate(make, source, options)
        decorations.restore(dispatcher, attributes)
        loaded.put(key, dispatcher, len(settings))
    return dispatcher
