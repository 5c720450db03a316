"""Decides which values nest in an expression, which get a variable, and when those are freed.

NumPy writes the result of `a * b + c` into the buffer of `a * b` if nothing else refers to it. The
result then has that buffer's layout, which sets the order, and so the last bits, of later sums. A
large array must therefore be a temporary here exactly when it was one in the source.
"""

import ast
import itertools
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from guardcache._ops import ERRORS, RAISE
from guardcache.backends.eager._expressions import (
    NodeBuilder,
    is_expression,
    is_store,
    operands,
    position,
)
from guardcache.backends.eager._loops import break_if_not, break_unless, direct_targets
from guardcache.sir import Graph, Statement, StatementKind, Symbol
from guardcache.sir.internal import BUILD, Control, Recovery, is_large, recovery_of, symbols_in

RECOVERY = "recovery"  # the variable with the number of the current one, or None

_MAX_NESTING = 32  # the compiler recurses on expressions


class _Deferred(NamedTuple):
    """An expression that waits to be nested in its one reader."""

    node: ast.expr
    reads: list[Symbol]
    depth: int


class BodyWriter:
    """Writes the body of one function. `held` are values that its caller refers to throughout."""

    def __init__(self, inputs: Sequence[Symbol], held: Collection[Symbol], line: int) -> None:
        self.builder = NodeBuilder(self._read, line)
        self.recoveries: list[Recovery] = []
        self._recovery: Recovery | None = None
        self._held = held
        self._body: list[ast.stmt] = []
        self.variables: dict[Symbol, str] = {}
        self._targets: dict[Symbol, str] = {}  # results of blocks that are made in their place
        self._numbers = itertools.count()
        self._deferred: dict[Symbol, _Deferred] = {}  # in program order
        self._reads_left: defaultdict[Symbol, int] = defaultdict(int)
        self._keeps_alive: dict[Symbol, list[Symbol]] = {}
        # What the expression under construction reads, and how deep its operands are.
        self._reads: list[Symbol] = []
        self._depth = 0
        self.parameters = [self._new_variable(symbol) for symbol in inputs]

    def write(self, statements: Sequence[Statement], result: Any, recovers: bool) -> list[ast.stmt]:
        self._write_all(statements, result, recovers)
        self.builder.keeps_identity = True
        self._body.append(ast.Return(self.builder.value(result), **self.builder.at))
        return self._body

    def _write_all(self, statements: Sequence[Statement], result: Any, recovers: bool) -> None:
        """Write the statements, and leave what can nest in `result` deferred."""
        steps = [(statement, operands(statement)) for statement in statements]
        for statement, symbols in steps:
            self._count_reads(symbols)
            if statement.aliases:
                self._note_aliases(statement)
        self._count_reads(symbols_in(result))
        for recovery, _ in itertools.groupby(statements if recovers else (), recovery_of):
            for symbol in recovery.inputs if recovery else ():
                self._reads_left[symbol] += 1

        for statement, symbols in steps:
            if recovers and recovery_of(statement) is not self._recovery:
                self._switch_to(recovery_of(statement))
            self._write_statement(statement, symbols)
        self._prepare(symbols_in(result), keep_others=False)

    def _switch_to(self, recovery: Recovery | None) -> None:
        """Note the recovery of the statements that follow, and free what only the last one read."""
        self._assign_deferred(len(self._deferred))
        builder, last = self.builder, self._recovery
        number = builder.value(len(self.recoveries) if recovery else None)
        note = ast.Assign([builder.store(RECOVERY)], number, **builder.at)
        self._emit([note], list(last.inputs) if last else [], ())
        self._recovery = recovery
        self.recoveries += [recovery] if recovery else []

    def _count_reads(self, symbols: list[Symbol]) -> None:
        for symbol in symbols:
            self._reads_left[symbol] += 1
            for original in self._keeps_alive.get(symbol, ()):
                self._reads_left[original] += 1

    def _note_aliases(self, statement: Statement) -> None:
        """`np.asarray(x)` may be `x` itself, and is then no temporary while `x` has a name."""
        originals: list[Symbol] = []
        for alias in statement.aliases:
            if alias.named and is_large(alias):
                originals.append(alias)
            else:
                originals += self._keeps_alive.get(alias, ())
        for output in statement.outputs if originals else ():
            self._keeps_alive[output] = originals

    def _write_statement(self, statement: Statement, symbols: list[Symbol]) -> None:
        if isinstance(statement.op.function, Control):
            self._write_control(statement, statement.op.function)
            return
        builder = self.builder
        defer = self._can_defer(statement)
        self._prepare(symbols, keep_others=defer)
        builder.keeps_identity = statement.kind is StatementKind.PYTHON
        if statement.location:
            builder.at = position(statement.location.line)

        if statement.op is RAISE.op and statement.args[0] in ERRORS:
            self._emit([builder.raising(statement)], self._reads, ())
        elif is_expression(statement):
            node = builder.expression(statement)
            if not defer:
                self._emit([self._bind(statement, node)], self._reads, statement.outputs)
                return
            self._deferred[statement.outputs[0]] = _Deferred(node, self._reads, self._depth + 1)
            if self._depth >= _MAX_NESTING:
                self._assign_deferred(len(self._deferred))
        elif is_store(statement):
            self._emit([builder.assignment(statement)], self._reads, ())
        else:
            result = statement.outputs[0] if statement.outputs else Symbol("updated")
            nodes = builder.update(statement, self._new_variable(result))
            self._emit(nodes, self._reads, (result,))

    def _write_control(self, statement: Statement, control: Control) -> None:
        """The inputs of a block share the variables of what they capture or are carried to."""
        builder, (head, initial, captured) = self.builder, control.split(statement.args)
        self._prepare(symbols_in((initial, head)), keep_others=False)
        builder.keeps_identity = False
        at = builder.at = position(statement.location.line) if statement.location else builder.at
        results = [self._new_variable(symbol) for symbol in statement.outputs]
        nodes = self._assignments(results[: control.carried], initial)
        heads = [builder.value(each) for each in head]
        reads, shared = self._reads, results[: control.carried]
        for each in captured:
            if type(each) is Symbol:
                reads += each, *self._keeps_alive.get(each, ())
                shared.append(self.variables[each])
            else:  # as when a tensor has been computed ahead
                shared.append(self._new_variable(Symbol("captured")))
                nodes += self._assignments(shared[-1:], [each])
        index = [self._new_variable(Symbol("index"))] * (control.name == "for")
        bodies = [self._block(each, index + shared, results, control) for each in control.blocks]
        builder.at = at
        if control.name == "if":
            nodes.append(ast.If(heads[0], bodies[0] or [ast.Pass(**at)], bodies[1], **at))
        elif control.name == "for":
            values = ast.Call(builder.value(range), heads, [], **at)
            body = bodies[0] or [ast.Pass(**at)]
            nodes.append(ast.For(builder.store(index[0]), values, body, [], **at))
        else:
            nodes.append(ast.While(builder.value(True), bodies[0], [], **at))
        self._emit(nodes, reads, statement.outputs)

    def _block(
        self, block: Graph, inputs: list[str], results: list[str], control: Control
    ) -> list[ast.stmt]:
        builder, outer = self.builder, (self._body, self._held)
        self.variables.update(zip(block.inputs, inputs, strict=True))
        symbols = {*block.inputs, *(symbol for each in block.statements for symbol in each.outputs)}
        small = {each for each in symbols if each.meta and not each.meta.shape}  # not worth a `del`
        self._body, self._held = [], {*block.inputs, *small}
        values = [*block.outputs[control.has_test :], *block.outputs[: control.has_test]]
        outputs, test = values[: len(results)], values[len(results) :]
        self._targets |= direct_targets(block, outputs, results, self.variables)
        self._write_all(block.statements, values, recovers=False)
        builder.keeps_identity, at = False, builder.at
        if not test:
            self._emit(self._assignments(results, outputs), self._reads, ())
        elif self._is_flag_of_a_branch(block, test[0]):
            self._emit(self._assignments(results, outputs), self._reads, ())
            self._body = break_unless(self._body, self.variables[test[0]], at)
        elif [self._targets.get(each) for each in outputs] == results:
            self._emit([break_if_not(builder.value(test[0]), at)], self._reads, ())
        else:  # the test may read what is about to be assigned
            flag = self._new_variable(Symbol("goes on"))
            nodes = self._assignments([*results, flag], values)
            self._emit([*nodes, break_if_not(builder.load(flag), at)], self._reads, ())
        body, (self._body, self._held) = self._body, outer
        return body

    def _is_flag_of_a_branch(self, block: Graph, test: Symbol) -> bool:
        """Whether the block ends with an `if` that decides no more by `test` than to go on."""
        last = block.statements[-1] if block.statements else None
        is_branch = last is not None and len(last.blocks) == 2 and test in last.outputs
        return is_branch and block.outputs.count(test) == 1

    def _assignments(self, names: list[str], values: Sequence[Any]) -> list[ast.stmt]:
        """Assign all at once. One by one is quicker, if no value reads an earlier target."""
        builder, at = self.builder, self.builder.at
        pairs: list[tuple[ast.Name, ast.expr]] = []
        is_tangled = False
        for name, value in zip(names, values, strict=True):
            start, node = len(self._reads), builder.value(value)
            read = {self.variables[symbol] for symbol in self._reads[start:]}
            is_tangled |= not read.isdisjoint(target.id for target, _ in pairs)
            if not (type(node) is ast.Name and node.id == name):
                pairs.append((builder.store(name), node))
        if not is_tangled or len(pairs) < 2:
            return [ast.Assign([target], node, **at) for target, node in pairs]
        targets, nodes = map(list, zip(*pairs, strict=True))
        packed = ast.Tuple(nodes, ast.Load(), **at)
        return [ast.Assign([ast.Tuple(targets, ast.Store(), **at)], packed, **at)]

    def _can_defer(self, statement: Statement) -> bool:
        if len(statement.outputs) != 1 or statement.unpacks or not is_expression(statement):
            return False
        if statement.kind is StatementKind.PYTHON and statement.op is not BUILD:
            return False
        output = statement.outputs[0]
        if output in self._targets:
            return False
        return self._reads_left[output] == 1 and not (output.named and is_large(output))

    def _prepare(self, symbols: list[Symbol], keep_others: bool) -> None:
        """Assign the deferred expressions that could not nest here without a change of order."""
        self._reads, self._depth = [], 0
        wanted = [symbol for symbol in symbols if symbol in self._deferred]
        if keep_others and not wanted:
            return
        nested = 0
        for symbol, latest in zip(reversed(wanted), reversed(self._deferred), strict=False):
            if symbol is not latest:
                break
            nested += 1
        if nested < len(wanted) or not keep_others:
            self._assign_deferred(len(self._deferred) - nested)

    def _assign_deferred(self, count: int) -> None:
        for symbol in list(self._deferred)[:count]:
            node, reads, _ = self._deferred.pop(symbol)
            self.builder.at = position(node.lineno)
            target = self.builder.store(self._new_variable(symbol))
            self._emit([ast.Assign([target], node, **self.builder.at)], reads, ())

    def _read(self, symbol: Symbol) -> ast.expr:
        self._reads += self._keeps_alive.get(symbol, ())
        if deferred := self._deferred.pop(symbol, None):
            self._reads += deferred.reads
            self._depth = max(self._depth, deferred.depth)
            return deferred.node
        self._reads.append(symbol)
        is_last_read = self._reads_left[symbol] == 1
        if is_last_read and not symbol.named and symbol not in self._held and is_large(symbol):
            return self.builder.take(self.variables[symbol])
        return self.builder.load(self.variables[symbol])

    def _bind(self, statement: Statement, node: ast.expr) -> ast.stmt:
        at = self.builder.at
        targets: list[ast.expr] = [
            self.builder.store(self._new_variable(output)) for output in statement.outputs
        ]
        if statement.unpacks:
            targets = [ast.Tuple(targets, ast.Store(), **at)]
        return ast.Assign(targets, node, **at) if targets else ast.Expr(node, **at)

    def _emit(self, nodes: list[ast.stmt], reads: list[Symbol], defined: Sequence[Symbol]) -> None:
        """Append `nodes`, then free the values that nothing reads any more."""
        self._body += nodes
        for symbol in reads:
            self._reads_left[symbol] -= 1
        at = self.builder.at
        dead: list[ast.expr] = [
            ast.Name(self.variables[symbol], ast.Del(), **at)
            for symbol in dict.fromkeys((*reads, *defined))
            if not self._reads_left[symbol] and symbol not in self._held
        ]
        if dead:
            self._body.append(ast.Delete(dead, **at))

    def _new_variable(self, symbol: Symbol) -> str:
        name = self.variables[symbol] = self._targets.get(symbol) or f"v{next(self._numbers)}"
        return name
