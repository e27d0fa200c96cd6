"""When PyTorch needs more from a call than its values."""

from typing import Any

import torch
from torch.autograd import forward_ad

from fusejit._native import ArgumentError


def needing_gradient(arguments: dict[str, Any]) -> str | None:
    """The name of a tensor whose gradient the kernels would lose."""
    if torch.is_grad_enabled():
        for name, value in arguments.items():
            if isinstance(value, torch.Tensor) and value.requires_grad:
                return name
    if forward_ad._current_level >= 0:
        for name, value in arguments.items():
            if isinstance(value, torch.Tensor) and forward_ad.unpack_dual(value).tangent is not None:
                return name
    return None


def refuse_gradients(arguments: dict[str, Any]) -> None:
    if name := needing_gradient(arguments):
        raise ArgumentError(
            f"{name} needs a gradient, and fusejit's kernels are forward only; "
            "call them under torch.no_grad() or torch.inference_mode(), or detach it"
        )
