"""Reads a schema such as `demo::scale_(Tensor(a!) x, *, float by=2.0) -> ()`."""

import keyword
import re
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from guardcache._errors import CustomOpError
from guardcache._ops.custom.schema import NO_DEFAULT, Argument, Result, Schema, Type

T = TypeVar("T")

_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|inf\b)"
_TOKEN = re.compile(rf"""::|->|{_NUMBER}|[A-Za-z_]\w*|'[^']*'|"[^"]*"|\S""", re.ASCII)
_MAX_DIGITS = 300  # so that every integer also fits a float
_WORDS = {"None": None, "True": True, "False": False}
# Each type, with the Python types that its default may have.
_BASES: dict[str, tuple[type, ...]] = {
    "Tensor": (),
    "int": (int,),
    "SymInt": (int,),
    "float": (int, float),
    "bool": (bool,),
    "str": (str,),
    "Scalar": (bool, int, float),
    "ScalarType": (),
}


def parse(text: str) -> Schema:
    """Raises `CustomOpError`, with a caret under the offending position."""
    return _Parser(text).schema()


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = [(each[0], each.start()) for each in _TOKEN.finditer(text)]
        self._tokens.append(("", len(text.rstrip())))
        self._at = 0
        self._arguments: list[Argument] = []
        self._names: set[str] = set()
        self._results: list[Result] = []
        self._is_after_star = False

    def schema(self) -> Schema:
        name = self._word("a name such as `mylib::myop`")
        self._expect("::", "`::`, as in `mylib::myop`")
        name += "::" + self._word("the operator's name")
        if self._take("."):
            name += "." + self._word("the name of an overload")
        self._expect("(")
        self._separated(self._argument, ")")
        self._expect("->", "`->` and the results, or `-> ()` for none")
        if self._take("("):
            self._separated(self._result, ")")
        else:
            self._result()
        self._expect("", "the end of the schema")
        positional = tuple(each for each in self._arguments if not each.is_keyword_only)
        keyword_only = tuple(self._arguments[len(positional) :])
        return Schema(self._text, name, positional, keyword_only, tuple(self._results))

    def _argument(self) -> None:
        if self._take("*"):
            if self._is_after_star:
                self._fail("`*` may appear only once", self._at - 1)
            self._is_after_star = True
            self._expect(",", "`,` and a keyword-only argument")
            self._argument()
            return
        kind = self._type()
        start, name = self._at, self._word("the argument's name")
        if keyword.iskeyword(name):
            self._fail(f"`{name}` is a Python keyword", start)
        if name in self._names:
            self._fail(f"there is already an argument `{name}`", start)
        default = self._default(kind) if self._take("=") else NO_DEFAULT
        follows_default = self._arguments and self._arguments[-1].default is not NO_DEFAULT
        if default is NO_DEFAULT and follows_default and not self._is_after_star:
            self._fail(f"`{name}` needs a default, as an earlier argument has one", start)
        self._names.add(name)
        self._arguments.append(Argument(name, kind, default, self._is_after_star))

    def _result(self) -> None:
        start, kind = self._at, self._type()
        if kind.base != "Tensor" or kind.is_list or kind.is_optional:
            self._fail("each result must be one `Tensor`", start)
        source = None
        if kind.alias is not None:
            matches = [each.name for each in self._arguments if each.type == kind]
            if not matches:
                spelling = f"Tensor({kind.alias}{'!' * kind.is_mutated})"
                self._fail(f"no argument is a `{spelling}`", start)
            source = matches[0]
        name = self._word("a name") if self._next.isidentifier() else None
        if name and any(each.name == name for each in self._results):
            self._fail(f"there is already a result `{name}`", self._at - 1)
        self._results.append(Result(name, kind, source))

    def _type(self) -> Type:
        base = self._next
        if base not in _BASES:
            self._fail_expecting(f"a type ({', '.join(_BASES)})")
        self._at += 1
        is_optional = self._take("?")
        alias, is_mutated = None, False
        if base == "Tensor" and self._take("("):
            alias, is_mutated = self._word("an alias, as in `Tensor(a!)`"), self._take("!")
            self._expect(")")
        elif base == "Tensor" and self._take("!"):
            alias, is_mutated = str(self._at), True
        is_list = not is_optional and self._take("[")
        if is_list:
            self._at += self._next.isdecimal()  # a length, which is only documentation
            self._expect("]")
        return Type(base, alias, is_mutated, is_list, is_optional or self._take("?"))

    def _default(self, kind: Type) -> Any:
        if kind.is_optional and self._take("None"):
            return None
        if not kind.is_list:
            return self._literal(kind.base)
        self._expect("[", "a list")
        return self._separated(lambda: self._literal(kind.base), "]")

    def _literal(self, base: str) -> Any:
        token = self._next
        value: Any = _WORDS.get(token)
        if re.fullmatch(_NUMBER, token, re.ASCII):
            value = self._number(token)
        elif len(token) > 1 and token[0] in "'\"":
            value = token[1:-1]
        elif token in ("'", '"'):
            self._fail("this string is never closed", self._at)
        if token == "None":
            self._fail(f"only an optional argument (`{base}?`) can default to None", self._at)
        if type(value) not in _BASES[base]:
            self._fail_expecting(f"a default of type {base}")
        self._at += 1
        return float(value) if base == "float" else value

    def _number(self, token: str) -> float:
        digits = token.lstrip("+-")
        if not digits.isdecimal():
            return float(token)
        if len(digits) > _MAX_DIGITS:
            self._fail(f"an integer may have at most {_MAX_DIGITS} digits", self._at)
        return int(token)

    def _separated(self, read: Callable[[], T], closer: str) -> list[T]:
        if self._take(closer):
            return []
        items = [read()]
        while self._take(","):
            items.append(read())
        self._expect(closer, f"`,` or `{closer}`")
        return items

    @property
    def _next(self) -> str:
        return self._tokens[self._at][0]

    def _take(self, token: str) -> bool:
        is_next = self._next == token
        self._at += is_next
        return is_next

    def _expect(self, token: str, description: str = "") -> None:
        if not self._take(token):
            self._fail_expecting(description or f"`{token}`")

    def _word(self, description: str) -> str:
        word = self._next
        if not (word.isascii() and word.isidentifier()):
            self._fail_expecting(description)
        self._at += 1
        return word

    def _fail_expecting(self, description: str) -> NoReturn:
        found = repr(self._next) if self._next else "the end"
        self._fail(f"expected {description}, but found {found}", self._at)

    def _fail(self, fault: str, token: int) -> NoReturn:
        position = self._tokens[token][1]
        line = "".join(each if each.isprintable() else " " for each in self._text)
        caret = " " * position + "^"
        raise CustomOpError(f"bad schema at position {position}: {fault}\n  {line}\n  {caret}")
