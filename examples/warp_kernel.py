"""Warp behind `specialize`: kernels without annotations, which notice when a constant changes.

Run it with `python examples/warp_kernel.py`. It needs `pip install warp-lang`, and no GPU.
It prints:

    DAMPING = 0.5: [1.0, 2.0, 3.0]
    DAMPING = 0.25: [0.5, 1.0, 1.5]
    DAMPING = 0.5: [1.0, 2.0, 3.0]
    builds: 2
"""

import types
from typing import Any

import warp as wp

import guardcache
from guardcache import ByType, Fields, specialize

DAMPING = 0.5


def form_of_function(helper):
    """Warp keeps all the overloads of one name in one object. Its builtins have only a name."""
    tables = [getattr(helper, name, {}) for name in ("user_templates", "user_overloads")]
    return helper.key, [*dict.fromkeys(each.func for table in tables for each in table.values())]


guardcache.register_stable_form(wp.Function, form_of_function)


def build(request):
    """Compile a copy of the function that is annotated with this call's types."""
    if request.key is None:
        raise TypeError(request.key_problem)
    plain = request.function
    typed = types.FunctionType(plain.__code__, plain.__globals__, closure=plain.__closure__)
    device = "cpu"
    for name, value in request.arguments.items():
        if isinstance(value, wp.array):
            fields = request.classes[name]
            typed.__annotations__[name] = wp.array(dtype=fields["dtype"], ndim=fields["ndim"])
            device = fields["device.alias"]
        else:
            typed.__annotations__[name] = type(value)
    module = wp.Module(f"{plain.__name__}_{request.key[:16]}")  # it names Warp's files on disk
    module.options["enable_backward"] = False  # no gradients, for a quicker build
    compiled = wp.Kernel(typed, module=module)
    module.load(device)  # now, while the globals are those that the entry is guarded on
    return lambda threads, *arguments: wp.launch(compiled, threads, arguments, device=device)


kernel = specialize(
    build,
    default=ByType({wp.array: Fields("dtype", "ndim", "device.alias"), object: Fields()}),
    subscript=True,
)


@wp.func
def damped(value: Any):
    return value * type(value)(DAMPING)


@kernel
def damp(source, target):
    i = wp.tid()
    target[i] = damped(source[i])


def main():
    global DAMPING
    source = wp.array([2.0, 4.0, 6.0], dtype=wp.float32, device="cpu")
    target = wp.empty_like(source)
    for damping in (0.5, 0.25, 0.5):
        DAMPING = damping
        damp[source.size](source, target)
        print(f"{DAMPING = }: {target.numpy().tolist()}")
    print(f"builds: {guardcache.stats(damp).misses}")


if __name__ == "__main__":
    wp.config.log_level = wp.LOG_WARNING
    main()
