"""Norm modules that run on fusejit's kernels."""

from typing import Any

import torch
from torch import nn

from fusejit._torch_state import default_rms_eps, in_isolation
from fusejit.torch._formula import DTYPES, Formula
from fusejit.torch._fused import PATCH_MARK, PICKLE_VERSION, Fused, check_pickle_version, fused_forward
from fusejit.torch._strides import StrideRules, observe_rules

_PACKED = StrideRules("packed", "packed")
_VERSION_KEY = "fusejit_version"


def _rms_norm_strides() -> StrideRules:
    """They differ between PyTorch's releases."""
    return observe_rules(nn.RMSNorm(8, elementwise_affine=False), torch.empty(8, dtype=torch.float32, device="cpu"))


class DropIn(Fused):
    """One that the user built is pickled under its own class."""

    def __getstate__(self) -> Any:
        return super().__getstate__() | {_VERSION_KEY: PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        version = state.get(_VERSION_KEY, 1)
        check_pickle_version(version)
        super().__setstate__({name: value for name, value in state.items() if name != _VERSION_KEY})  # type: ignore[no-untyped-call]
        if version == 1:  # which does not say whether patch() made it, so unpatch() should take it too
            vars(self)[PATCH_MARK] = self.fusejit_original.__module__


class LayerNorm(DropIn, nn.LayerNorm):
    fusejit_original = nn.LayerNorm
    fusejit_formula = Formula(
        "layer_norm", nn.LayerNorm.forward, "input", _PACKED, "weight", "bias", "eps", "normalized_shape"
    )
    forward = fused_forward(nn.LayerNorm)


class RMSNorm(DropIn, nn.RMSNorm):
    fusejit_original = nn.RMSNorm
    fusejit_formula = Formula(
        "rms_norm",
        nn.RMSNorm.forward,
        "x",
        in_isolation(_rms_norm_strides),
        weight_name="weight",
        eps_name="eps",
        extent_name="normalized_shape",
        eps=tuple(map(default_rms_eps, DTYPES)),
    )
    forward = fused_forward(nn.RMSNorm)


class GroupNorm(DropIn, nn.GroupNorm):
    fusejit_original = nn.GroupNorm
    fusejit_formula = Formula(
        "group_norm", nn.GroupNorm.forward, "input", _PACKED, "weight", "bias", "eps", "num_groups"
    )
    forward = fused_forward(nn.GroupNorm)


DROP_INS: tuple[type[DropIn], ...] = (LayerNorm, RMSNorm, GroupNorm)
