"""Compiles a function with a back end, and holds its results against eager PyTorch's."""

from collections import Counter

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils._pytree import tree_leaves, tree_map_only

import fusejit.torch

from support.fuser_cases import W, rms

BACKENDS = ("fusejit_eager", "fusejit")
each_backend = pytest.mark.parametrize("backend", BACKENDS)


def compiled(function, backend, **settings):
    torch.compiler.reset()
    return torch.compile(function, backend=backend, **{"fullgraph": True, **settings})


def named_calls(report):
    """All but those of `pointwise`, which take what these leave."""
    return [call for call in report.fused if call.op != "pointwise"]


def steps_in(report):
    """Such as {"residual + rms_norm": 2}."""
    return dict(Counter(" + ".join(call.steps) for call in named_calls(report)))


def widened(values):
    """In f32, with the same strides."""
    return tree_map_only(
        torch.Tensor, lambda x: x.float() if x.dtype in (torch.float16, torch.bfloat16) else x.clone(), values
    )


def assert_as_accurate(got, eager, exact, margin=1.0):
    """`margin` is for results with so few values that chance decides between equal errors."""
    for ours, theirs, want in zip(*(tree_leaves(each) for each in (got, eager, exact)), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        assert all(size == 1 or a == b for size, a, b in zip(ours.shape, ours.stride(), theirs.stride(), strict=True))
        our_error, their_error = ((each.double() - want.double()).norm() for each in (ours, theirs))
        assert our_error <= margin * their_error + 1e-5 * want.double().norm(), (our_error, their_error)


@torch.no_grad()
def fused(function, backend, *inputs, margin=1.0, **settings):
    """Returns the report. The second call takes a shorter way, so both are checked."""
    call = compiled(function, backend, **settings)
    exact, eager = function(*widened(inputs)), function(*tree_map_only(torch.Tensor, torch.clone, inputs))
    with fusejit.torch.fusion_report() as report:
        for _ in range(2):
            assert_as_accurate(call(*tree_map_only(torch.Tensor, torch.clone, inputs)), eager, exact, margin)
    return report


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.rand(W) + 0.5), 0.25

    def forward(self, x):
        return rms(x, self.weight, self.eps)


class Block(nn.Module):
    """Once fused, this block leaves Inductor no kernel to compile."""

    def __init__(self):
        super().__init__()
        self.gate, self.up, self.down = (nn.Linear(W, W, bias=False) for _ in range(3))
        self.before, self.after = Norm(), Norm()

    def forward(self, x):
        h = self.before(x)
        return self.after(x + self.down(functional.silu(self.gate(h)) * self.up(h)))


BLOCK = {"rms_norm": 1, "silu_gate": 1, "residual + rms_norm": 1}
BLOCK_OF_FEW_ROWS = {"rms_norm + linear + silu_gate": 1, "linear + y_residual": 1, "rms_norm": 1}


def check(call, model, *shapes, device):
    for shape in shapes:
        x = torch.randn(*shape, W, device=device)
        before = x.clone()
        torch.testing.assert_close(call(x), model(x), rtol=1e-4, atol=1e-4)
        assert torch.equal(x, before)


def into_caches(q, k, v, keys, values, slots, table):
    """A call of qkv that the emulator has."""
    rotation = {"rope": {"style": "half"}, "cos": table, "sin": table, "positions": slots}
    return fusejit.qkv(q, k, v, k_cache=keys, v_cache=values, slots=slots, **rotation)
