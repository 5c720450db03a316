"""Rewrites the table in operators.md from the rule tables: `python docs/make_operators.py`."""

import re
from pathlib import Path

from guardcache._ops.numbers import CMATH, MATH
from guardcache._ops.registry import DECLARED

PAGE = Path(__file__).with_name("operators.md")
TOPICS = {
    "creation": "creation and conversion",
    "grids": "grids and windows",
    "elementwise": "item by item",
    "indexing": "indexing",
    "shapes": "shapes",
    "joins": "joining and splitting",
    "reductions": "reductions and scans",
    "statistics": "statistics",
    "searching": "sorting, searching and sets",
    "series": "sampled values",
    "products": "products",
    "linalg": "linear algebra",
    "fourier": "Fourier transforms",
    "memory": "memory",
    "numbers": "Python numbers",
}


def table() -> str:
    """It lists the names that the rules declare, so any version of NumPy gives the same text."""
    names: dict[str, list[str]] = {module: [] for module in TOPICS}
    for name, rule in DECLARED.items():
        names[rule.__module__.rpartition(".")[2]].append(name)
    names["numbers"] += [f"math.{name}" for group in MATH.values() for name in group.split()]
    names["numbers"] += [f"cmath.{name}" for name in (*CMATH.split(), "phase")]
    rows = ["| topic | operators |", "|---|---|"]
    for module, topic in TOPICS.items():
        rows.append(f"| {topic} | {', '.join(f'`{name}`' for name in sorted(names[module]))} |")
    return "\n".join(rows)


def current_page() -> str:
    pattern = r"(?s)(?<=<!-- generated -->\n).*(?=\n<!-- end -->)"
    return re.sub(pattern, lambda _: table(), PAGE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
