"""A launcher for Triton 3.9 kernels whose cache is `specialize`. It needs torch and Triton.

Launches are classed as by Triton's own binder, except that negative 64-bit integers get an entry of
their own. With a GPU this file launches its kernel. Without one it only compiles it, for an H100.
"""

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature
from triton.tools.tensor_descriptor import TensorDescriptor

from guardcache import Array, ByType, Const, Fields, Ignore, Int, register_stable_form, specialize

WIDTHS = (-(2**63), -(2**31), 2**31, 2**63, 2**64)
CONSTANTS = {tl.constexpr: Fields("value"), tl.dtype: Fields("name")}
OTHERS = {bool: Fields(), float: Ignore(), TensorDescriptor: Fields("base.dtype", "block_shape")}
register_stable_form(triton.JITFunction, lambda helper: (helper.fn, helper.noinline))


def value_specs(equals_one=True, align=16, bounds=WIDTHS):
    tensor = Array("any", align=align, ignore=("type", "layout", "device", "requires_grad"))
    integer = Int(equals_one=equals_one, divisible_by=align, bounds=bounds)
    return {torch.Tensor: tensor, int: integer, **OTHERS, **CONSTANTS}


def spec_of(param):
    if param.is_constexpr:
        return ByType({**CONSTANTS, object: Const()})
    if param.annotation_type == "u1" or param.annotation_type.startswith(("fp", "bf")):
        return Ignore()
    align = None if param.do_not_specialize or param.do_not_specialize_on_alignment else 16
    specs = value_specs(not param.do_not_specialize, align, () if param.annotation_type else WIDTHS)
    return ByType({**specs, tuple: ByType(value_specs())})  # items are always specialized


def launcher(function, target=None, build=None):
    """What replaces `function[grid](...)`. Without a `target`, it is for the current GPU."""
    context = [] if target else [triton.runtime.driver.active.get_current_device]

    def compile_class(request):  # Triton's binder runs only here, to describe the class to Triton
        backend = make_backend(target or triton.runtime.driver.active.get_current_target())
        bind = create_function_from_signature(function.signature, function.params, backend)
        options, *source = function._pack_args(backend, request.options, *bind(**request.arguments))
        binary = triton.compile(ASTSource(function, *source), backend.target, vars(options))

        def launch(grid, *args):
            if callable(grid):
                grid = grid(dict(zip(function.arg_names, args, strict=True)))
            binary[(*grid, 1, 1)[:3]](*args)

        launch.binary = binary
        return launch

    return specialize(
        build or compile_class,
        params={param.name: spec_of(param) for param in function.params},
        options={"num_warps": 4, "num_stages": 3},
        subscript=True,
        context=context,
        on_global_change="raise",  # as Triton does
    )(function.fn)


@triton.jit
def scale(x, out, n, factor, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, mask=at < n) * factor, mask=at < n)


if __name__ == "__main__":
    if torch.cuda.is_available():
        x = torch.ones(1000, device="cuda")
        launcher(scale)[(4,)](x, x, 1000, 2.0, BLOCK=256, num_warps=2)
        print("sum:", x.sum().item())
    else:
        kernel, x = launcher(scale, GPUTarget("cuda", 90, 32)), torch.ones(1000)
        print(kernel.resolve(x, x, 1000, 2.0, BLOCK=256, num_warps=2).binary.asm["ttir"])
