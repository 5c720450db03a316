"""Pickles a decorated function: by name if it has one, and else as a function with options."""

import contextlib
import pickle
import weakref
from typing import Any

from guardcache._pickling import loaded, recipes
from guardcache._pickling.parcels import Parcel
from guardcache._pickling.picklers import is_sent_by_value, running_cloudpickler
from guardcache.core import Dispatcher

# What this process pickled as a name with options, so that a round trip gives the same object.
_sent = weakref.WeakValueDictionary[tuple[object, bytes], Dispatcher]()


def reduce(dispatcher: Dispatcher) -> str | tuple[Any, ...]:
    """What `Dispatcher.__reduce__` returns."""
    cloud = running_cloudpickler()
    if place := recipes.place_of(dispatcher):
        module, name = place
        if cloud is None or not is_sent_by_value(module, cloud):
            return name if module == dispatcher.__module__ else (recipes.find, place)
    if cloud is not None:
        return Parcel.of(cloud).reduce(dispatcher) or recipes.reduce(dispatcher, cloud)
    make, source, options = recipes.recipe_of(dispatcher)
    label = pickle.dumps((make, options, recipes.attributes_of(dispatcher)))
    _sent[source, label] = dispatcher
    return load, (recipes.reference_to(source), label)


def load(source: object, label: bytes) -> Dispatcher:
    """Decorate a function that came by name. It is the process's own, so never stale.

    Pickles name this.
    """
    key = source, label
    with contextlib.suppress(KeyError):
        return _sent[key]
    dispatcher: Dispatcher | None = loaded.get(key)
    if dispatcher is None:
        make, options, attributes = pickle.loads(label)
        dispatcher = recipes.decorate(make, source, options)
        recipes.restore(dispatcher, attributes)
        loaded.put(key, dispatcher, len(label))
    return dispatcher
