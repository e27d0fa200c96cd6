"""When PyTorch needs more from a call than its values."""

from typing import Any

import torch
from torch import is_grad_enabled
from torch._C import _is_tracing, _len_torch_dispatch_stack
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


def is_unobserved(arguments: dict[str, Any]) -> bool:
    """Whether no tracer records the call, and it needs no gradient. Every eager call pays for this."""
    if _is_tracing() or _len_torch_dispatch_stack():
        return False
    return not (is_grad_enabled() or forward_ad._current_level >= 0) or not needing_gradient(arguments)


def refuse_gradients(arguments: dict[str, Any]) -> None:
    if name := needing_gradient(arguments):
        raise ArgumentError(
            f"{name} needs a gradient, and fusejit's kernels are forward only; "
            "call them under torch.no_grad() or torch.inference_mode(), or detach it"
        )
