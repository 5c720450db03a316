"""Any text is refused with a caret, or is a schema that reads the same when spelled again."""

import random
from collections import Counter
from dataclasses import replace

from guardcache import CustomOpError
from guardcache._ops.custom.parser import parse
from guardcache._ops.custom.schema import NO_DEFAULT
from tests.fuzz.runner import count_all

SAMPLES = [
    "lib :: op ( Tensor x , float by = 2.0 ) -> Tensor",
    "lib :: op . out ( Tensor ( a ! ) x , * , int [ 2 ] axes = [ 0 , -1 ] ) -> Tensor ( a ! )",
    "lib :: op ( Tensor ! x , Tensor ? y = None , str mode = 'a' , bool on = True ) -> ( )",
    "lib :: op ( Tensor ( a ) x , Tensor [ ] xs , Scalar s = 1 ) -> ( Tensor ( a ) p , Tensor q )",
    "lib :: op ( SymInt n = 3 , ScalarType ? t = None , float [ ] ? w = [ 1 , 1e-3 ] ) -> Tensor",
]
TOKENS = sorted({token for sample in SAMPLES for token in sample.split()})
NUMBERS = ["0", "-0.0", "+1", "007", "1.", ".5", "1e999", "-inf", "nan", "9" * 400, "9" * 5000]
ODD = ["", "'", '"', '"\'"', "'\n'", "\0", "\x1b[2J", "\ud800", "é", "²", "٣", "class", "(" * 2000]


def mutated(rng):
    tokens = rng.choice(SAMPLES).split()
    for _ in range(rng.choice([0, 1, 1, 1, 2, 4])):
        at = rng.randrange(len(tokens))
        if rng.random() < 0.2 and "=" in tokens[at:-1]:
            at = tokens.index("=", at) + 1
            tokens[at] = rng.choice(NUMBERS)
        else:
            new = rng.choice([TOKENS, TOKENS, NUMBERS, ODD])
            tokens[at : at + rng.choice([0, 1, 1, 3])] = [rng.choice(new)]
    return rng.choice([" ", " ", " ", "\n\t", ""]).join(tokens)


def spell_type(kind):
    text = kind.base + "?" * (kind.is_optional and not kind.is_list)
    if kind.alias is not None:
        text += "!" if kind.alias.isdecimal() else f"({kind.alias}{'!' * kind.is_mutated})"
    return text + ("[]" + "?" * kind.is_optional) * kind.is_list


def spell_value(value):
    if type(value) is list:
        return f"[{', '.join(map(spell_value, value))}]"
    if type(value) is str:
        return f'"{value}"' if "'" in value else f"'{value}'"
    return repr(value)


def spell_argument(argument):
    default = "" if argument.default is NO_DEFAULT else f"={spell_value(argument.default)}"
    return f"{spell_type(argument.type)} {argument.name}{default}"


def spell(schema):
    arguments = [*map(spell_argument, schema.arguments)]
    if schema.keyword_only:
        arguments.insert(len(schema.positional), "*")
    results = [f"{spell_type(each.type)} {each.name or ''}" for each in schema.results]
    return f"{schema.name}({', '.join(arguments)}) -> ({', '.join(results)})"


def meaning(schema):
    """Without the text, and without the positions that stand in for the alias of `Tensor!`."""

    def anonymous(argument):
        is_position = (argument.type.alias or "").isdecimal()
        return (
            replace(argument, type=replace(argument.type, alias="0")) if is_position else argument
        )

    return repr((schema.name, [*map(anonymous, schema.arguments)], schema.results))


def check(seed):
    text = mutated(random.Random(seed))
    try:
        schema = parse(text)
    except CustomOpError as error:
        fault, line, caret = str(error).split("\n")
    else:
        assert schema.text == text
        assert meaning(parse(spell(schema))) == meaning(schema)
        return Counter(accepted=1)
    assert (fault + line).isprintable()
    assert caret.strip() == "^"
    assert len(caret) <= len(line) + 1
    return Counter(refused=1)


def test_mutated_schemas():
    assert count_all(check, range(1000)).keys() == {"accepted", "refused"}
