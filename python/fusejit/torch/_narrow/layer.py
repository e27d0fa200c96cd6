"""The module for the formats that torchao's tensors do not serve."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional

import fusejit
from fusejit._interop import torch_state
from fusejit.torch._narrow.formats import FORMATS, Narrowed, narrowed, widened

CALL_NAME = "NarrowLinear"  # by which the fuser knows the call
_MOST_ROWS = 64  # linear reads the codes again for every 16, and beyond these that takes longer than widening them
_KERNEL_DTYPES = (torch.float16, torch.bfloat16)


class NarrowLinear(nn.Module):
    """A linear layer whose weight is `codes` times `scales`, in one of the formats of narrow(), which makes it.

    `weight` is empty. It tells model code the dtype and the device, and keeps a loader from taking the layer for a wide
    one.
    """

    format: str
    in_features: int
    out_features: int
    weight: torch.Tensor
    bias: torch.Tensor | None
    codes: torch.Tensor
    scales: torch.Tensor
    static_scale: torch.Tensor | None

    def wide_weight(self, dtype: torch.dtype | None = None) -> torch.Tensor:
        held = Narrowed(self.codes, self.scales, self.static_scale)
        return widened(held, FORMATS[self.format], dtype or self.weight.dtype)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not self._suits_the_kernel(x):
            return functional.linear(x, self.wide_weight(), self.bias)
        scales = {"weight_scale": self.scales, "weight_static_scale": self.static_scale}
        keys = FORMATS[self.format].keys()
        return fusejit.linear(x, self.codes, self.bias, name=CALL_NAME, **scales, **keys)  # type: ignore[no-any-return]

    def _suits_the_kernel(self, x: torch.Tensor) -> bool:
        needs_gradient = x.requires_grad or (self.bias is not None and self.bias.requires_grad)
        if x.device.type != torch_state.GPU or (needs_gradient and torch.is_grad_enabled()):
            return False
        if torch.is_autocast_enabled(x.device.type) and torch.get_autocast_dtype(x.device.type) != x.dtype:
            return False
        return x.dtype in _KERNEL_DTYPES and x.dtype == self.weight.dtype and math.prod(x.shape[:-1]) <= _MOST_ROWS

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        """Scales of f32 follow the module to another device, but keep their dtype: f16 would lose the small ones."""

        def keeping_scales(tensor: torch.Tensor) -> torch.Tensor:
            is_scale = tensor.dtype == torch.float32 and (tensor is self.scales or tensor is self.static_scale)
            return fn(tensor.view(torch.int32)).view(torch.float32) if is_scale else fn(tensor)

        return super()._apply(keeping_scales, recurse)  # type: ignore[no-untyped-call]

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}, format={self.format}"


NarrowLinear.__module__ = "fusejit.torch"  # as pickles name it


def _is_conv1d(layer: nn.Module) -> bool:
    return (type(layer).__module__, type(layer).__name__) == ("transformers.pytorch_utils", "Conv1D")


def is_wide(layer: nn.Module) -> bool:
    """Whether it is a linear layer with a plain weight. A subclass may use its weight in any way, so it is not."""
    weight = layer._parameters.get("weight") if type(layer) is nn.Linear or _is_conv1d(layer) else None
    return type(weight) is nn.Parameter and weight.is_floating_point() and weight.itemsize > 1 and weight.numel() > 0


def matrix_of(layer: Any) -> torch.Tensor:
    """A wide layer's weight, as [outputs, inputs]."""
    return layer.weight.T if _is_conv1d(layer) else layer.weight  # type: ignore[no-any-return]


def narrow_layer(layer: nn.Module, format: str) -> None:
    outputs, inputs = matrix_of(layer).shape
    become_narrow(layer, format, narrowed(matrix_of(layer), FORMATS[format]), (outputs, inputs))


def become_narrow(layer: Any, format: str, weight: Narrowed, shape: tuple[int, int]) -> None:
    """Changes the layer itself, so that its hooks and every reference to it stay."""
    placeholder = torch.empty(0, dtype=layer.weight.dtype, device=layer.weight.device)
    del layer.weight
    vars(layer).pop("extra_repr", None)  # torchao's
    layer.__class__, layer.format, (layer.out_features, layer.in_features) = NarrowLinear, format, shape
    for name, tensor in {"weight": placeholder, **weight._asdict()}.items():
        layer.register_buffer(name, tensor)
