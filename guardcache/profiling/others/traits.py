"""What tells the entries of another library's cache apart, as text and numbers."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from guardcache.core.history.journal import Owner
from guardcache.core.records import Miss
from guardcache.profiling.advice import listed

# The words for a change that makes these paths of that function stop mattering.
Remedy = Callable[[list[str], Owner], str]

ANY = "any"  # the key of a trait that an entry leaves open


def quoted(names: Iterable[str]) -> str:
    return listed(f"`{name}`" for name in names)


def keep(paths: list[str], owner: Owner) -> str:
    return f"keep {quoted(paths)} the same from call to call"


def wrap_once(paths: list[str], owner: Owner) -> str:
    name = re.sub(r"[\w<>.]+\.", "", owner.name)
    return (
        f"wrap `{name}` once and reuse it, with anything that it captures passed as an argument, "
        "because each new wrapper starts with an empty cache"
    )


class Trait(NamedTuple):
    """One thing that an entry requires of a call."""

    cause: str  # of a miss for which it differs
    text: str
    key: object = None  # what is compared, if that is not the text: a number, or `ANY`
    remedy: Remedy | None = keep  # None if no change can make it stop mattering
    is_global: bool = False

    @property
    def compared(self) -> object:
        return self.text if self.key is None else self.key


Traits = dict[str, Trait]  # by path, in the user's names, such as "x.shape[0]"


def differences(entry: Traits, call: Traits) -> list[str]:
    """The paths for which `entry` does not serve `call`."""
    return [
        path
        for path, wanted in entry.items()
        if wanted.key != ANY
        and (found := call.get(path)) is not None
        and (wanted.text != found.text if found.key == ANY else wanted.compared != found.compared)
    ]


def nearest(entries: Sequence[Traits], call: Traits) -> int:
    """The index of the entry that differs least. Of equals, it is the first."""

    def distance(index: int) -> tuple[int, int]:
        entry = entries[index]
        return len(differences(entry, call)), len(entry.keys() ^ call.keys())

    return min(range(len(entries)), key=distance)


def miss_between(entry: Traits, call: Traits) -> Miss | None:
    """The first difference, or None if the cause is nothing that the traits show."""
    for path in differences(entry, call):
        cause = "changed global" if call[path].is_global else call[path].cause
        return Miss(cause, path, entry[path].text, call[path].text)
    return None
