"""Other libraries' RMS norm modules, such as Hugging Face's.

Classes of one name differ in their formula, so a module is run on sample data to find out which it has.
"""

import copy
import functools
import inspect
from typing import Any, NamedTuple

import torch
from torch import nn

from fusejit._functions import rms_norm
from fusejit.torch._modules import leaves_to_pytorch

_EPS_NAMES = ("variance_epsilon", "eps", "epsilon")
_PROBE_EPS = 0.25  # large enough to show where it goes in the formula


class Formula(NamedTuple):
    eps_name: str
    weight_offset: float
    round_before_weight: bool

    def apply(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        normed = x.float() * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + _PROBE_EPS)
        if self.round_before_weight:
            normed = normed.to(x.dtype).float()
        return (normed * (self.weight_offset + weight.float())).to(x.dtype)


def looks_like_rms_norm(module: nn.Module) -> bool:
    return "rmsnorm" in type(module).__name__.lower() or type(module).__name__.endswith("T5LayerNorm")


def formula_of(module: nn.Module) -> Formula | None:
    """None unless it is an RMS norm over the last axis, whose only tensor is a weight."""
    eps_name = next((name for name in _EPS_NAMES if isinstance(getattr(module, name, None), float)), None)
    if (
        eps_name is None
        or list(module.state_dict()) != ["weight"]
        or len(inspect.signature(module.forward).parameters) != 1
    ):
        return None
    shape = module.get_parameter("weight").shape if "weight" in module._parameters else ()
    if len(shape) != 1:
        return None

    generator = torch.Generator().manual_seed(0)
    x, weight = (torch.randn(size, generator=generator, device="cpu").bfloat16() for size in ((2, 3, 5, *shape), shape))
    stand_in = copy.copy(module)
    stand_in._parameters = {"weight": nn.Parameter(weight, requires_grad=False)}
    setattr(stand_in, eps_name, _PROBE_EPS)
    try:
        got = stand_in.forward(x)
    except Exception:  # it may need a GPU, or another layout
        return None
    if not isinstance(got, torch.Tensor) or got.dtype != x.dtype or got.shape != x.shape:
        return None
    for formula in (Formula(eps_name, offset, rounds) for offset in (0, 1) for rounds in (False, True)):
        want = formula.apply(x, weight)
        if (got != want).float().mean() < 0.01 and torch.allclose(got, want, rtol=0.02, atol=0.01):
            return formula
    return None


class FusedForeign(nn.Module):
    """Comes before a foreign class among the bases, which keeps that class's attributes and methods."""

    weight: torch.Tensor
    fusejit_formula: Formula
    fusejit_original: type[nn.Module]

    def forward(self, hidden_states: torch.Tensor) -> Any:
        weight = self.weight
        if leaves_to_pytorch(hidden_states, weight):
            return super().forward(hidden_states)
        eps_name, offset, rounds = self.fusejit_formula
        return rms_norm(
            hidden_states, weight, getattr(self, eps_name), weight_offset=offset, round_before_weight=rounds
        )

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _blank, (self.fusejit_original, tuple(self.fusejit_formula)), self.__dict__


@functools.cache
def fused_class(original: type, formula: Formula) -> type[nn.Module]:
    members = {"fusejit_formula": formula, "fusejit_original": original, "__module__": __name__}
    return type(f"Fused{original.__name__}", (FusedForeign, original), members)


def _blank(original: type, formula: tuple[str, float, bool]) -> nn.Module:
    """Pickled models name this function."""
    return object.__new__(fused_class(original, Formula(*formula)))
