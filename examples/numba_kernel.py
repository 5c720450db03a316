"""Numba behind `specialize`: each class of calls gets a `cfunc`, which `Native` calls.

Changing a global recompiles, where Numba alone keeps the old value. A kernel takes NumPy arrays and
real numbers, and returns a real number or None. It cannot raise: a `cfunc` only prints exceptions.

Run it with `python examples/numba_kernel.py`. It needs `pip install numba`. It prints:

    GAIN = 2.0: numba.njit gives 12.0, specialize gives 12.0
    GAIN = 10.0: numba.njit gives 12.0, specialize gives 60.0
    GAIN = 2.0: numba.njit gives 12.0, specialize gives 12.0
"""

import numba
import numpy as np
from numba import types
from numpy.lib.stride_tricks import as_strided

import guardcache
from guardcache import Array, ByType, Fields, Int, Native, specialize

GAIN = 2.0


def build(request):
    """Compile for this call's types. Numba freezes the globals as they are now."""
    kinds = {name: numba.typeof(value) for name, value in request.arguments.items()}
    compiled = numba.njit(tuple(kinds.values()))(request.function)
    arguments, c_types = [], []

    def receive(argument, c_type=types.int64):
        """Add an argument to the C function, and give its name there."""
        arguments.append(argument)
        c_types.append(c_type)
        return f"c{len(arguments) - 1}"

    def rebuild(name, kind):
        """The expression by which the C function gets a parameter back."""
        if not isinstance(kind, types.Array):
            return receive(f"{name}: {kind}", kind)
        data, axes = receive(f"{name}.data", types.CPointer(kind.dtype)), range(kind.ndim)
        shape = "".join(receive(f"{name}.shape[{axis}]") + ", " for axis in axes)
        if kind.layout != "A":
            return f"numba.{kind.layout.lower()}array({data}, ({shape}))"
        size = request.arguments[name].itemsize
        strides = "".join(f"{size} * {receive(f'{name}.strides[{axis}]')}, " for axis in axes)
        return f"as_strided(numba.carray({data}, 1), ({shape}), ({strides}))"

    values = ", ".join(rebuild(name, kind) for name, kind in kinds.items())
    names = ", ".join(f"c{position}" for position in range(len(arguments)))
    scope = {"compiled": compiled, "numba": numba, "as_strided": as_strided}
    result = types.unliteral(compiled.nopython_signatures[0].return_type)
    entry = numba.cfunc(result(*c_types))(eval(f"lambda {names}: compiled({values})", scope))
    returns = None if result == types.none else str(result)
    return Native(entry.address, arguments, result=returns, keep=entry)


# Calls share an entry if Numba gives their arguments the same types.
SPECS = {np.ndarray: Array(shape="rank"), int: Int(bounds=(2**63,)), bool: Fields()}
kernel = specialize(build, default=ByType(SPECS))


def amplified_sum(samples):
    total = 0.0
    for sample in samples:
        total += GAIN * sample
    return total


def main():
    global GAIN
    alone, guarded = numba.njit(amplified_sum), kernel(amplified_sum)
    samples = np.array([1.0, 2.0, 3.0])
    for gain in (2.0, 10.0, 2.0):
        GAIN = gain
        print(f"{GAIN = }: numba.njit gives {alone(samples)}, specialize gives {guarded(samples)}")
    print(f"\n{guardcache.explain(guarded)}")


if __name__ == "__main__":
    main()
