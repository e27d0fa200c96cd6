"""Norm modules that run on fusejit's kernels."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from fusejit._interop.torch_state import default_rms_eps, in_isolation
from fusejit.torch._patch.formula import DTYPES, Case, Formula, Outcome
from fusejit.torch._patch.fused import PATCH_MARK, PICKLE_VERSION, Fused, check_pickle_version, fused_forward
from fusejit.torch._patch.stride_rules import StrideRules, observe_rules

_PACKED = StrideRules("packed", "packed")
_VERSION_KEY = "fusejit_version"
_SAMPLE_WIDTH = 8
_SAMPLE_RANKS = (2, 3, 4)


def _rms_norm_strides() -> StrideRules:
    """The strides of nn.RMSNorm's result differ between PyTorch's releases."""
    like = torch.empty(_SAMPLE_WIDTH, dtype=torch.float32, device="cpu")
    return observe_rules(nn.RMSNorm(_SAMPLE_WIDTH, elementwise_affine=False), like, _SAMPLE_RANKS)


def _rehearsal_of(function: Callable[..., torch.Tensor], extent: Any) -> Callable[[Case], Outcome]:
    """The arithmetic of PyTorch's own norms is known, so only the result's dtype and strides are looked at."""

    def rehearse(case: Case) -> Outcome:
        x = torch.ones(2, _SAMPLE_WIDTH, dtype=case.dtype, device=case.device)
        weight = torch.ones_like(x[0], dtype=case.parameter_dtype) if case.parameter_dtype else None
        dtype = function(x, extent, weight).dtype
        if function is functional.rms_norm:
            return Outcome(dtype, False, observe_rules(lambda x: function(x, extent, weight), x, _SAMPLE_RANKS))
        return Outcome(dtype, False, _PACKED)

    return rehearse


class DropIn(Fused):
    """One that the user built is pickled under its own class."""

    def __getstate__(self) -> Any:
        return super().__getstate__() | {_VERSION_KEY: PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        version = state.get(_VERSION_KEY, 1)
        check_pickle_version(version)
        super().__setstate__({name: value for name, value in state.items() if name != _VERSION_KEY})  # type: ignore[no-untyped-call]
        if version == 1:  # patch() may have made such a module, so unpatch() should take it
            vars(self)[PATCH_MARK] = self.fusejit_original.__module__


def _affine_formula(kind: str, original: type[nn.Module], extent_name: str, sample_extent: Any) -> Formula:
    rehearse = _rehearsal_of(getattr(functional, kind), sample_extent)
    return Formula(kind, original.forward, "input", _PACKED, "weight", "bias", "eps", extent_name, rehearse=rehearse)


class LayerNorm(DropIn, nn.LayerNorm):
    fusejit_original = nn.LayerNorm
    fusejit_formula = _affine_formula("layer_norm", nn.LayerNorm, "normalized_shape", (_SAMPLE_WIDTH,))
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
        rehearse=_rehearsal_of(functional.rms_norm, (_SAMPLE_WIDTH,)),
    )
    forward = fused_forward(nn.RMSNorm)


class GroupNorm(DropIn, nn.GroupNorm):
    fusejit_original = nn.GroupNorm
    fusejit_formula = _affine_formula("group_norm", nn.GroupNorm, "num_groups", 2)
    forward = fused_forward(nn.GroupNorm)


DROP_INS: tuple[type[DropIn], ...] = (LayerNorm, RMSNorm, GroupNorm)
