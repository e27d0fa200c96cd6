"""Norm modules that run on fusejit's kernels."""

import warnings
from typing import Any

import torch
from torch import nn

from fusejit._autograd import needing_gradient
from fusejit._functions import group_norm, layer_norm, rms_norm
from fusejit._native import ArgumentError


def leaves_to_pytorch(x: torch.Tensor, weight: torch.Tensor | None, bias: torch.Tensor | None = None) -> bool:
    """Whether the call needs a gradient, or has a result whose dtype follows PyTorch's own rules."""
    if needing_gradient({"x": x, "weight": weight, "bias": bias}):
        if not torch.compiler.is_compiling():
            warnings.warn(
                "a fusejit module ran PyTorch's kernel because the call needs a gradient; "
                "use torch.no_grad() or torch.inference_mode() for inference",
                stacklevel=1,
            )
        return True
    if weight is not None and weight.dtype != x.dtype:
        return True
    return x.dtype != torch.float32 and torch.is_autocast_enabled()


def _axes_options(normalized_shape: tuple[int, ...], x: torch.Tensor) -> dict[str, Any]:
    rank = len(normalized_shape)
    if x.shape[-rank:] != normalized_shape:
        raise ArgumentError(f"x has shape {list(x.shape)}; it should end in {list(normalized_shape)}")
    return {"begin_axis": -rank} if rank > 1 else {}


class LayerNorm(nn.LayerNorm):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        weight, bias = self.weight, self.bias
        if leaves_to_pytorch(input, weight, bias):
            return super().forward(input)
        y: torch.Tensor = layer_norm(input, weight, bias, self.eps, **_axes_options(self.normalized_shape, input))
        return y


class RMSNorm(nn.RMSNorm):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        weight = self.weight
        if leaves_to_pytorch(x, weight):
            return super().forward(x)
        eps = self.eps if self.eps is not None else torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps
        y: torch.Tensor = rms_norm(x, weight, eps, **_axes_options(self.normalized_shape, x))
        return y


class GroupNorm(nn.GroupNorm):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        weight, bias = self.weight, self.bias
        if leaves_to_pytorch(input, weight, bias):
            return super().forward(input)
        y: torch.Tensor = group_norm(input, self.num_groups, weight, bias, self.eps)
        return y
