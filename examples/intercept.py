"""Intercept an undecorated function with the frame hook, and serve it from a CodeCache.

The "compiler" here unrolls a loop for one value of `n`, so its code is guarded on that value.
It prints:

    compiling power for n = 2
    compiling power for n = 3
    total: 24830850
    hits: 198, misses: 2
"""

from collections.abc import Callable

from guardcache import CodeCache, Frame, hook, stats
from guardcache.exprs import LocalVarExprNode
from guardcache.guards import GuardNode, ValueMatchGuard


def power(x: int, n: int) -> int:
    result = 1
    for _ in range(n):
        result *= x
    return result


def workload() -> int:
    return sum(power(x, 2) + power(x, 3) for x in range(100))


def compile_power(n: int) -> Callable[[int, int], int]:
    print(f"compiling power for n = {n}")
    return eval("lambda x, n: 1" + " * x" * n)


# Guards look at values and not at the code, so each code object needs a cache of its own.
cache = CodeCache()


def intercept(frame: Frame) -> Callable[[int, int], int] | None:
    if frame.code is not power.__code__:
        return None
    compiled = cache.lookup(frame)
    if compiled is None:
        n = frame.locals["n"]
        compiled = compile_power(n)
        cache.insert([GuardNode(ValueMatchGuard(n), [LocalVarExprNode("n")])], compiled)
        # Without this mark the hook would stop offering `power` after ten calls.
        hook.sot_set_with_graph(frame.code)
    return compiled


def main() -> None:
    previous = hook.set_eval_frame(intercept)
    try:
        total = workload()
    finally:
        hook.set_eval_frame(previous)
    print(f"total: {total}")
    print(f"hits: {stats(cache).hits}, misses: {stats(cache).misses}")


if __name__ == "__main__":
    main()
