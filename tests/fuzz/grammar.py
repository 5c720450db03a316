"""Writes a seeded program in a given language, and the changes to its world between calls."""

import random
import re
import textwrap
from dataclasses import dataclass

MAX_DEPTH = 4
CALLS = 12


@dataclass(frozen=True)
class Language:
    """A capital in braces stands for a random piece of that kind; `{B}` is an indented block."""

    prelude: str  # makes the world
    function: str  # with `{body}` and `{result}`
    leaves: dict[str, list[str]]  # pieces that end quickly
    branches: dict[str, list[str]]
    changes: dict[str, list[str]]  # by a pattern for the programs that can notice them
    call: str  # calls `function`, puts what it could have changed in `seen`, and counts `raised`


class Writer(dict):
    def __init__(self, language, rng):
        self.language, self.random, self.depth = language, rng, 0

    def __missing__(self, kind):
        if kind == "B":
            return "\n" + self.block(self.random.randint(1, 2))
        branches = self.language.branches.get(kind)
        goes_on = branches and self.depth < MAX_DEPTH and self.random.random() < 0.6
        self.depth += 1
        text = self.random.choice(branches if goes_on else self.language.leaves[kind])
        text = text.format_map(self)
        self.depth -= 1
        return text

    def block(self, length):
        return textwrap.indent("\n".join(self["S"] for _ in range(length)), "    ")


@dataclass(frozen=True)
class Program:
    source: str
    options: dict[str, object]  # of `jit`
    changes: list[str]  # one before each call

    def __str__(self):
        return f"{self.source}\noptions: {self.options}\nchanges: {self.changes}"


def write_program(language, seed):
    rng = random.Random(seed)
    writer = Writer(language, rng)
    body, result = writer.block(rng.randint(1, 5)), writer["A"]
    options = {
        "dynamic": rng.choice([None, True, False]),
        "max_entries": rng.choice([1, 2, 64, 64, 64, 64]),
    }
    # A few topics come up again and again, so that the world also returns to earlier states.
    topics = [each for key, each in language.changes.items() if re.search(key, body + result)]
    topics = [["pass"], *rng.sample(topics, min(len(topics), rng.randint(2, 6)))]
    changes = [rng.choice(rng.choice(topics)) for _ in range(CALLS - 1)]
    changes.insert(1, "pass")
    writer.update(body=body, result=result)
    return Program(language.function.format_map(writer), options, changes)
