"""patch() and the fuser take the same spellings for a norm, and leave the same near misses."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import fusejit.torch

from support.fuser_checks import fused
from support.patch_checks import assert_same_on_the_kernel

D, EPS = 16, 0.25  # an eps so large that a misplaced one shows


def mean(x):
    return x.mean(-1, keepdim=True)


def total(x):
    return x.sum(-1, keepdim=True)


def length(x):
    return x.norm(dim=-1, keepdim=True)


def inverse_deviation(x):
    return torch.rsqrt(x.var(-1, keepdim=True, correction=0) + EPS)


def distributed(x, w, b):
    r = inverse_deviation(x)
    return (x * r - mean(x) * r) * w + b


def as_scale_and_shift(x, w, b):
    scale = inverse_deviation(x) * w
    return torch.addcmul(b - mean(x) * scale, x, scale)


def from_one_pass(x, w, b):
    variance, center = torch.var_mean(x, -1, correction=0)
    return (x - center[..., None]) / (variance.unsqueeze(-1) + EPS) ** 0.5 * w + b


def of_moments(x, w, b, least=None):
    variance = mean(x * x) - mean(x) ** 2
    return (x - mean(x)) * torch.rsqrt((variance if least is None else variance.clamp(min=least)) + EPS) * w + b


# Each spelling, with the norm that it is or else None.
SPELLINGS = {
    "E[x²] - E[x]²": (of_moments, "layer_norm"),
    "the same, kept from being negative": (lambda x, w, b: of_moments(x, w, b, least=0), "layer_norm"),
    "x * r - mean * r": (distributed, "layer_norm"),
    "a scale and a shift": (as_scale_and_shift, "layer_norm"),
    "var_mean": (from_one_pass, "layer_norm"),
    "unbiased": (lambda x, w, b: (x - mean(x)) / (x.var(-1, keepdim=True) + EPS).sqrt() * w + b, "layer_norm"),
    "weight first": (lambda x, w, b: w * x / torch.sqrt(total(x * x) / D + EPS), "rms_norm"),
    "weight with the statistic": (lambda x, w, b: x * (torch.rsqrt(mean(x**2) + EPS) * (1 + w)), "rms_norm"),
    "squared length": (lambda x, w, b: x * (length(x) ** 2 / D + EPS) ** -0.5 * w, "rms_norm"),
    "a constant factor": (lambda x, w, b: x * torch.rsqrt(mean(x**2) + EPS) * 3 * w, "rms_norm"),
    "sum of squares": (lambda x, w, b: x * torch.rsqrt(total(x * x) + EPS) * w, "l2_norm"),
    "normalize": (lambda x, w, b: functional.normalize(x, dim=-1, eps=4) * D**0.5 * w, "l2_norm"),
    "clamped sum": (lambda x, w, b: x * torch.rsqrt(total(x * x).clamp(min=D)) * w, "l2_norm"),
    "clamped, scaled length": (lambda x, w, b: x / (length(x) * D**-0.5).clamp(min=1) * w, "l2_norm"),
    "eps after the root": (lambda x, w, b: (x - mean(x)) / (x.std(-1, keepdim=True) + EPS) * w + b, None),
    "not centered": (lambda x, w, b: x * inverse_deviation(x) * w, None),
    "a floor under the variance": (lambda x, w, b: of_moments(x, w, b, least=1), None),
    "rounded by a large sum": (lambda x, w, b: x * torch.rsqrt(mean(x * x) + 1e7 - 1e7 + EPS) * w, None),
    "roots that cancel": (lambda x, w, b: x * (mean(x).sqrt() * mean(x).rsqrt() * (mean(x * x) + EPS).rsqrt()), None),
}


@pytest.mark.parametrize("name", SPELLINGS)
@torch.no_grad()
def test_both_see_the_same_norm_or_none(name, fuser_device):
    formula, kind = SPELLINGS[name]

    class SpelledNorm(nn.Module):
        def __init__(self):
            super().__init__()
            self.w, self.b = (nn.Parameter(torch.linspace(low, 2, D, device=fuser_device)) for low in (1, -1))

        def forward(self, x):
            return formula(x, self.w, self.b if kind == "layer_norm" else 0)

    original, patched, x = SpelledNorm(), SpelledNorm(), torch.randn(5, D, device=fuser_device) * 0.7 + 0.8
    assert [call.op for call in fused(original, "fusejit_eager", x).fused if "norm" in call.op] == [kind] * bool(kind)
    assert bool(fusejit.torch.patch(patched).swapped) == bool(kind)
    if kind:
        assert patched.fusejit_formula.kind == kind
        assert_same_on_the_kernel(original, patched, x)
