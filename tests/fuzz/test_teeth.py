"""With any one kind of guard switched off, the random programs find a mismatch."""

import pytest

from tests.fuzz.differential import MismatchError
from tests.fuzz.teeth import TORCH_KINDS, check_for, kinds_in_source, switched_off

# After a change to the programs or the kinds, `python -m tests.fuzz.teeth` prints this anew.
SEEDS = {
    "ValueMatchGuard": 0,
    "ArrayMatchGuard": 1,
    "DictKeysMatchGuard": 8,
    "IdMatchGuard": 19,
    "Assumptions.chain": 23,
    "FunctionMatchGuard": 38,
    "Numbers._assume_condition": 65,
    "Numbers.decide": 93,
    "WeakRefMatchGuard": 93,
    "LengthMatchGuard": 103,
    "has_key": 108,
    "TypeMatchGuard": 130,
    "AbsenceGuard": 133,
    "Assumptions.bounded": 157,
    "_flag": 225,
    "is_identical": 253,
    "Assumptions.track_identity": 447,
    "Assumptions.same": 764,
    "truth": 1000,
    "is_abstract": 2778,
    "NumPyDtypeMatchGuard": 1101,
    "_is_registered": 0,
    "_log": 0,
    "_get": 4,
    "PresenceGuard": 9,
    "Numbers._assume_outcome": 10,
    "TensorClassGuard": 0,
    "assume_equal": 0,
    "StridesMatchGuard": 2,
}


def test_every_kind_of_guard_has_a_seed():
    assert kinds_in_source() == SEEDS.keys()


@pytest.mark.parametrize(("kind", "seed"), SEEDS.items())
def test_a_missing_guard_is_noticed(kind, seed):
    if kind in TORCH_KINDS:
        pytest.importorskip("torch")
    check = check_for(kind)
    with switched_off(None) as emitted:
        check(seed)
    assert kind in emitted
    assert emitted <= SEEDS.keys()
    with switched_off(kind), pytest.raises(MismatchError):
        check(seed)
