"""Raises the error of a user's callable at the place in its stretch where that error belongs.

The stores and the handlers of a stretch are not in its graph. To learn which of them apply, the
statements run again, uncompiled, until one fails. If none does, the error belongs to the first.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from guardcache.backends._offload.effects import written_by
from guardcache.backends._offload.stretches import Stretch, free_symbols
from guardcache.backends.eager.internal import compile_with_recoveries
from guardcache.frameworks.capture import capture_of
from guardcache.frameworks.extensions import RealCall
from guardcache.frameworks.modes import Modes, Setting
from guardcache.sir import Op, Statement, StatementKind, Symbol
from guardcache.sir.internal import (
    Recovery,
    all_statements,
    last_reads,
    map_symbols,
    recovery_inputs,
    recovery_of,
    with_recovery,
)


def can_run_again(statements: Sequence[Statement]) -> bool:
    if not written_by(statements).isdisjoint(free_symbols(statements)):
        return False
    return all(
        type(each.op.function) is not RealCall and (each.outputs or each.mutates or _rule(each))
        for each in all_statements(statements)
        if not each.blocks
    )


def with_errors_placed(call: Statement, stretch: Stretch) -> Statement:
    """`call` does `stretch.on_tensors`, which must be able to run again."""
    function, settings = call.op.function, _settings_of(stretch.on_tensors)

    def restoring_modes(*inputs: Any) -> Any:
        before = {setting: setting.value() for setting in settings}
        try:
            return function(*inputs)
        except BaseException:
            _restore(before)
            raise

    if settings:
        call.op = Op(call.op.name, restoring_modes)
    error, result = Symbol("error"), Symbol("result")
    inputs = Recovery(error, stretch.statements, None).inputs

    def fail(raised: BaseException, *values: Any) -> Any:
        known = {error: raised, **dict(zip(inputs, values, strict=True))}
        before = {setting: setting.value() for setting in settings}
        failed = _first_to_fail(stretch, known) if isinstance(raised, Exception) else None
        if failed is None:
            failed = stretch.on_tensors[0]
            _restore(before)
        done = set(stretch.statements[: stretch.statements.index(failed)])
        throw = _python(_throw, (error,), (), failed)
        rest = [
            *filter(done.__contains__, stretch.afterwards),
            with_recovery(throw, recovery_of(failed)),
        ]
        needed = error, *Recovery(error, rest, None).inputs
        finish = compile_with_recoveries(needed, rest, None, failed.location)
        return finish(*map(known.__getitem__, needed))

    placing = _python(fail, (error, *inputs), (result,), call)
    return with_recovery(call, Recovery(error, [placing], result))


def _first_to_fail(stretch: Stretch, known: dict[Symbol, Any]) -> Statement | None:
    """Adds to `known` the results that stores and handlers read."""
    kept = recovery_inputs(stretch.statements) + [
        s for each in stretch.afterwards for s in each.inputs
    ]
    last_read = last_reads(stretch.on_tensors, kept)
    for at, each in enumerate(stretch.on_tensors):
        args, kwargs = map_symbols((each.args, dict(each.kwargs)), known.__getitem__)
        try:
            results = each.op(*args, **kwargs)
        except Exception:
            return each
        known.update(zip(each.outputs, results if each.unpacks else [results], strict=False))
        for symbol in {s for s in each.inputs if last_read[s] == at}:
            del known[symbol]
    return None


def _python(
    function: Callable[..., Any],
    args: tuple[Symbol, ...],
    outputs: tuple[Symbol, ...],
    at: Statement,
) -> Statement:
    op, kind = Op.of_function(function), StatementKind.PYTHON
    return Statement(op, args, {}, outputs, kind=kind, location=at.location)


def _throw(error: BaseException) -> NoReturn:
    raise error


def _rule(statement: Statement) -> Callable[..., Any] | None:
    """That of a statement which sets a mode of a framework."""
    if statement.outputs or statement.inputs:
        return None
    capture = capture_of(statement.op.function)
    return capture.mode_functions.get(statement.op.function) if capture else None


def _settings_of(statements: Sequence[Statement]) -> list[Setting]:
    touched: dict[Setting, Any] = {}
    modes = Modes({}, lambda setting: touched.setdefault(setting, setting.value()))
    for each in statements:
        if rule := _rule(each):
            rule(modes, *each.args, **each.kwargs)
    return list(touched)


def _restore(values: dict[Setting, Any]) -> None:
    for setting, value in values.items():
        if setting.write is not None:
            setting.write(*setting.where, value)
