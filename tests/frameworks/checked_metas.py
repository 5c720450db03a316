"""A backend that runs a graph of tensors, and compares what it claims with what happens."""

from guardcache.sir import StatementKind
from guardcache.sir._sizes import example_of
from guardcache.sir._statement import map_symbols


def checking_backend(facts_of, shares_memory, wrong):
    """`facts_of(tensor)` gives its class, shape, dtype and gradient flag. Faults go to `wrong`."""

    def check(statement, output, result, values):
        meta = output.meta
        shape = tuple(map(example_of, meta.shape))
        claimed = meta.tensor_type, shape, meta.dtype, meta.requires_grad
        if claimed != facts_of(result):
            wrong.append(f"{statement.op} claims {claimed}, but gives {facts_of(result)}")
        for symbol in set(statement.inputs) - {*statement.aliases, *statement.mutates}:
            if symbol.meta and symbol.meta.tensor_type and shares_memory(result, values[symbol]):
                wrong.append(f"{statement.op} hides that it aliases {symbol}")

    def backend(graph, examples):
        def run(*inputs):
            values = dict(zip(graph.inputs, inputs, strict=True))
            for statement in graph.statements:
                args, kwargs = map_symbols((statement.args, statement.kwargs), values.__getitem__)
                result = statement.op(*args, **kwargs)
                results = result if statement.unpacks else [result]
                for output, each in zip(statement.outputs, results, strict=False):
                    if statement.kind is StatementKind.TENSOR and output.meta:
                        check(statement, output, each, values)
                    values[output] = each
            return tuple(values[symbol] for symbol in graph.outputs)

        return run

    return backend
