"""Seeded damage to bytes and to JSON documents."""

import copy

NUMBERS = [0, 1, 2, 1000, -1, 2**40, 2**62, 10**400]
FLOATS = [0.0, -0.0, 5e-324, 2.0**-10, 2.0**39, 1e12, 1e308, float("inf"), float("nan")]
TEXTS = ["", "\n", "\0", "\ud800", "[/bold]", "</script>", "`", "{}", "a:b", "x" * 2000, "watched"]
ANYTHING = [None, True, [], {}, [[]], *NUMBERS, *FLOATS, *TEXTS]


def places(data, name=""):
    """Each container in the document with each of its keys, after a name for that sort of place."""
    if isinstance(data, dict | list):
        for key in data if isinstance(data, dict) else range(len(data)):
            inner = key if isinstance(key, str) else f"{name}[]"
            yield inner, data, key
            yield from places(data[key], inner)


def replacement(value, rng):
    """Mostly a value of the same type, which has a chance of being accepted."""
    if isinstance(value, list):
        return rng.choice([[], value[:1], value[1:], value[::-1], value * 2])
    alike = {int: NUMBERS, float: FLOATS, str: TEXTS}.get(type(value), ANYTHING)
    return copy.deepcopy(rng.choice(alike if rng.random() < 0.8 else ANYTHING))


def damage_bytes(data, rng):
    """Replace a short stretch, mostly by one of the same length, which keeps offsets valid."""
    start, length = rng.randrange(len(data)), rng.choice([1, 1, 2, 4, 8])
    new = rng.choice([rng.randbytes(length), bytes(length), b"\xff" * length, b"9" * length])
    return data[:start] + new + data[start + rng.choice([length, length, length, 0, 9]) :]


def damage_document(document, rng):
    """Change, remove or copy over a few values, in place."""
    # Choose by name, or the long arrays would take nearly every change.
    by_name = {}
    for name, parent, key in places(document):
        by_name.setdefault(name, []).append((parent, key))
    for name in rng.sample(sorted(by_name), rng.choice([1, 1, 2, 3])):
        (parent, key), (relative, its_key) = rng.choices(by_name[name], k=2)
        chance = rng.random()
        if chance < 0.05 and isinstance(key, str):
            del parent[key]
        elif chance < 0.3:
            parent[key] = copy.deepcopy(relative[its_key])
        else:
            parent[key] = replacement(parent[key], rng)
