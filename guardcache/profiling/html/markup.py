"""Building HTML. Every string is text, unless it is `Markup`."""

import html
import re
from collections.abc import Iterable
from typing import TypeAlias

from guardcache._support.text import printable

Content: TypeAlias = "str | Iterable[Content] | None"


class Markup(str):
    """HTML that is safe to put in the page as it is."""

    __slots__ = ()


def tag(element: str, /, *children: Content, **attributes: str | int | bool | None) -> Markup:
    """An element. `element` is its name and then its classes, as in "td.number.dim"."""
    name, *classes = element.split(".")
    opening = f'{name} class="{" ".join(classes)}"' if classes else name
    for key, value in attributes.items():
        if value is not None and value is not False:
            text = "" if value is True else _escape(str(value))
            opening += f' {key.replace("_", "-")}="{text}"'
    return Markup(f"<{opening}>{_join(children)}</{name}>")


def with_code(sentence: str, names: Iterable[str] = ()) -> Content:
    """Show what is in backticks as code. A backtick that is part of one of `names` is text."""
    whole = sorted((re.escape(name) for name in names if "`" in name), key=len, reverse=True)
    parts = re.split(rf"\B`((?:{'|'.join([*whole, '[^`]'])})++)`\B", sentence)
    return [tag("code", part) if index % 2 else part for index, part in enumerate(parts)]


def _join(content: Content) -> str:
    if isinstance(content, Markup):
        return content
    if isinstance(content, str):
        return _escape(content)
    return "".join(map(_join, content or ()))


def _escape(text: str) -> str:
    # Controls, bidi marks and lone surrogates would vanish, reorder the page or fail to encode.
    return html.escape(re.sub(r"[^ -~\n\t]+", lambda match: printable(match[0]), text))
