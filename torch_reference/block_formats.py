"""MX and NVFP4 in PyTorch's ops, for a y of two axes, computed in y's dtype."""

from typing import Any

import torch
from torch.nn import functional

_LIMITS = {"fp8_e4m3": 448, "fp4_e2m1": 6}
_BLOCKS = {"mx": 32, "nvfp4": 16}


def _in_blocks(quant: dict[str, Any], y: torch.Tensor) -> torch.Tensor:
    return torch.unflatten(y, -1, (-1, _BLOCKS[quant["mode"]]))


def scale_of(quant: dict[str, Any], y: torch.Tensor, static_scale: torch.Tensor | None) -> torch.Tensor:
    """A scale for each row and block."""
    scale = _in_blocks(quant, y).abs().amax(-1) / _LIMITS[quant["dtype"]]
    if quant["mode"] == "mx":
        return (scale.log2().ceil().clamp(-127, 127) + 127).to(torch.uint8).view(torch.float8_e8m0fnu)
    return (scale if static_scale is None else scale / static_scale).clamp(max=448).to(torch.float8_e4m3fn)


def codes_of(
    quant: dict[str, Any], y: torch.Tensor, scale: torch.Tensor, static_scale: torch.Tensor | None
) -> torch.Tensor:
    unit = torch.exp2(scale.view(torch.uint8).to(y.dtype) - 127) if quant["mode"] == "mx" else scale.to(y.dtype)
    unit = (unit if static_scale is None else unit * static_scale)[..., None]
    y = torch.where(unit == 0, 0, _in_blocks(quant, y) / unit).flatten(-2)
    if quant["dtype"] == "fp8_e4m3":
        return y.clamp(-448, 448).to(torch.float8_e4m3fn)
    size = y.abs()
    codes = torch.minimum(torch.minimum(2 * size, size + 2), size / 2 + 4).clamp(max=7).round() + 8 * (y < 0)
    return (codes[..., ::2] + 16 * codes[..., 1::2]).to(torch.uint8).view(torch.float4_e2m1fn_x2)


def nibbles_of(codes: torch.Tensor) -> torch.Tensor:
    pairs = codes.view(torch.uint8)
    return torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2)


def laid_out(quant: dict[str, Any], scale: torch.Tensor) -> torch.Tensor:
    """In the quantizer's `scale_layout`."""
    if quant.get("scale_layout") != "swizzled":
        return scale
    rows, blocks = scale.shape
    padded = functional.pad(scale.view(torch.uint8), (0, -blocks % 4, 0, -rows % 128))
    return padded.view(-1, 4, 32, padded.shape[1] // 4, 4).transpose(1, 3).flatten().view(scale.dtype)


def plain(quant: dict[str, Any], scale: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    """Undoes laid_out()."""
    if quant.get("scale_layout") != "swizzled":
        return scale
    words = (shape[1] + 3) // 4
    padded = scale.view(torch.uint8).view(-1, words, 32, 4, 4).transpose(1, 3).reshape(-1, 4 * words)
    return padded[: shape[0], : shape[1]].view(scale.dtype)
