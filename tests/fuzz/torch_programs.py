"""PyTorch: tensors, layers, hooks and modes."""

from tests.fuzz.grammar import Language
from tests.fuzz.programs import each

PRELUDE = """
import torch
from torch import nn

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.act, self.gain = nn.Linear(2, 2), nn.ReLU(), 2
    def forward(self, x):
        return self.act(self.linear(x)) * self.gain + self.training

class Shift(nn.Module):
    by = 1
    def forward(self, x):
        return x + self.by

def describe(value):
    if isinstance(value, torch.Tensor):
        return value.detach().numpy(), value.requires_grad
    return value

torch.manual_seed(0)
block, stack = Block(), nn.Sequential(nn.Linear(2, 2), nn.Tanh())
deep = nn.Sequential(*(Shift() for _ in range(40)))
activate, cast, raised = torch.relu, torch.float32, 0
n, size, dtype, needs_grad, has_grad_mode, is_aliased = 1, 3, torch.float32, False, True, False
order = (0, 3, 1, 2)  # channels last
"""

FUNCTION = """
def function(x, y, n, w):
    z = x * 1
{body}
    return {result}, z, n, type(w.contiguous(memory_format=torch.channels_last)) is nn.Parameter
"""

LEAVES = {
    "V": ["x", "y", "z"],
    "A": ["{V}"],
    "N": ["n", "2", "0.5", "len({V})", "{V}.shape[0]", "{V}.dim()", "block.gain", "cast.itemsize"],
    "C": [
        *("n > 1", "x is y", "{V}.requires_grad", "{V}.dtype == cast", "len({V}) > 3"),
        *("block.training", "torch.is_grad_enabled()", "({V}.sum() > 0)"),
    ],
    "S": ["{V} = {A}", "{V} = {A}", "{V} += {A}", "{V}.mul_({N})", "{V}[0] = {N}", "n = {N}"],
}
BRANCHES = {
    "A": [
        *("({A} + {A})", "({A} * {N})", "activate({A})", "{A}.to(cast)", "{A}.detach()"),
        *("block({A})", "block({A})", "stack({A})", "{A}.flip(0)", "({A} if {C} else -{A})"),
        "deep({A})",
    ],
    "S": [
        "if {C}:{B}",
        "if {C}:{B}\nelse:{B}",
        "for i in range(2):{B}",
        "with torch.no_grad():{B}",
    ],
}
CHANGES = {
    "": each("size", 1, 2, 3, 4, 5) + each("dtype", "torch.float32", "torch.float64"),
    "[xyz]": ["needs_grad ^= True", "has_grad_mode ^= True", "is_aliased ^= True"],
    ".": each("order", "(0, 3, 1, 2)", "(0, 1, 3, 2)"),
    r"\bn\b": each("n", 0, 1, 2, 1.0),
    "cast": each("cast", "torch.float32", "torch.float64", "torch.float16"),
    "activate": each("activate", "torch.relu", "torch.tanh", "nn.Sigmoid()"),
    "block": [
        *("block.train(not block.training)", "block.gain += 1", "block.act = nn.Tanh()"),
        *("block.linear.bias = None", "block.double()", "block.requires_grad_(False)"),
        *("block.register_forward_hook(lambda layer, args, y: y + 1)", "block.forward = abs"),
    ],
    "deep": ["deep[7].by += 1", "deep[9] = nn.Tanh()"],
    "stack": ["stack.append(nn.Flatten(0))", "stack[1] = nn.ReLU()", "stack[0].weight.data += 1"],
}

CALL = """
x = (torch.arange(size * 2, dtype=dtype).reshape(size, 2) - 2).requires_grad_(needs_grad) * 1
y = x if is_aliased else x + 1
w = nn.Parameter(torch.ones(2, 2, 2, 2).permute(order))
with torch.set_grad_enabled(has_grad_mode):
    try:
        result = function(x, y, n, w)
    except Exception as error:
        result = type(error), str(error)
        raised += 1
    seen = [describe(each) for each in (*result, x, y, torch.is_grad_enabled())]
"""

TORCH = Language(PRELUDE, FUNCTION, LEAVES, BRANCHES, CHANGES, CALL)
