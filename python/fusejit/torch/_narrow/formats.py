"""The formats of narrow(), and the conversions to and from them in PyTorch's ops, which run on any device.

They follow the rules of fusejit.quantize(). fp4 codes and e8m0 scales are uint8, since PyTorch 2.6 has no types for
them, and so are fp8 codes and scales, which `module.to(dtype)` would otherwise convert.
"""

import math
from typing import Any, NamedTuple

import torch
from torch.nn import functional

FP8 = {"fp8_e4m3": torch.float8_e4m3fn, "fp8_e5m2": torch.float8_e5m2}
_LIMITS = {"int8": 127, "fp8_e4m3": 448, "fp8_e5m2": 57344, "fp4_e2m1": 6}
_LEAST_PEAK = 1e-10
WHOLE = 0  # as a number of values that share a scale


class Format(NamedTuple):
    codes: str
    group: int = WHOLE  # the inputs that share a scale
    outputs: int = 1  # that share a scale
    scales: str = "f32"

    def keys(self) -> dict[str, Any]:
        """Those of fusejit.linear()."""
        keys: dict[str, Any] = {"weight_dtype": self.codes, "weight_scale_dtype": self.scales}
        if self.group != WHOLE:
            keys["weight_group_size"] = self.group
        if self.outputs > 1:
            keys["weight_group_outputs"] = self.outputs
        return keys


_SHARINGS = {"": (WHOLE, 1), "_tensor": (WHOLE, WHOLE), "_block": (128, 128)} | {
    f"_group{size}": (size, 1) for size in (32, 64, 128)
}
FORMATS = {
    name + suffix: Format(codes, *sharing)
    for name, codes in (("int8", "int8"), ("fp8", "fp8_e4m3"), ("fp8_e5m2", "fp8_e5m2"))
    for suffix, sharing in _SHARINGS.items()
} | {
    "mxfp8": Format("fp8_e4m3", 32, scales="fp8_e8m0"),
    "mxfp8_e5m2": Format("fp8_e5m2", 32, scales="fp8_e8m0"),
    "mxfp4": Format("fp4_e2m1", 32, scales="fp8_e8m0"),
    "nvfp4": Format("fp4_e2m1", 16, scales="fp8_e4m3"),
}


class Narrowed(NamedTuple):
    codes: torch.Tensor
    scales: torch.Tensor
    static_scale: torch.Tensor | None = None


def _in_blocks(matrix: torch.Tensor, format: Format) -> torch.Tensor:
    """Axes 1 and 3 are those of the values that share a scale. Blocks at the edges are filled up with zeros."""
    outputs, inputs = matrix.shape
    height, width = format.outputs or outputs, format.group or inputs
    if outputs % height or inputs % width:
        matrix = functional.pad(matrix, (0, -inputs % width, 0, -outputs % height))
    return matrix.reshape(len(matrix) // height, height, -1, width)


def _from_blocks(blocks: torch.Tensor, outputs: int, inputs: int) -> torch.Tensor:
    return blocks.flatten(2).flatten(0, 1)[:outputs, :inputs]


def _scale_values(weight: Narrowed, format: Format) -> torch.Tensor:
    """In f32, and on the axes of _in_blocks()."""
    values = weight.scales
    if format.scales == "fp8_e8m0":
        bits = (values.int() << 23).clamp(min=1 << 22)
        values = bits.view(torch.float32).masked_fill(values == 255, math.nan)
    elif format.scales in FP8:
        values = values.view(FP8[format.scales]).float()
    return (values if weight.static_scale is None else values * weight.static_scale)[:, None, :, None]


def _scales_for(peaks: torch.Tensor, format: Format) -> tuple[torch.Tensor, torch.Tensor | None]:
    limit = peaks.new_full((), _LIMITS[format.codes])  # PyTorch would multiply by a number's reciprocal
    if format.scales == "f32":
        return peaks.clamp(min=_LEAST_PEAK) / limit, None
    if format.scales == "fp8_e8m0":
        # Rounds up to a power of two. The quotient of a finite peak is far from overflowing.
        exponents = ((peaks / limit).view(torch.int32) + (1 << 23) - 1) >> 23
        return exponents.masked_fill(~peaks.isfinite(), 255).to(torch.uint8), None
    largest = _LIMITS[format.scales]
    static_scale = peaks.amax().clamp(min=_LEAST_PEAK).reshape(1) / (limit * largest)
    return (peaks / limit / static_scale).clamp(max=largest).to(FP8[format.scales]).view(torch.uint8), static_scale


def _codes_of(values: torch.Tensor, codes: str) -> torch.Tensor:
    values = values.nan_to_num(0).clamp(-_LIMITS[codes], _LIMITS[codes])  # a NaN has given its scale one
    if codes == "int8":
        return values.round().to(torch.int8)
    if codes in FP8:
        return values.to(FP8[codes]).view(torch.uint8)
    size = values.abs()  # fp4's steps are 0.5 up to 2, then 1 up to 4, and then 2
    steps = torch.where(size < 2, (2 * size).round(), torch.where(size < 4, size.round() + 2, (size / 2).round() + 4))
    nibbles = (steps + 8 * values.signbit()).to(torch.uint8)
    return nibbles[:, ::2] | nibbles[:, 1::2] << 4


def narrowed(weight: torch.Tensor, format: Format) -> Narrowed:
    blocks = _in_blocks(weight.detach().float(), format)
    scaled = Narrowed(blocks, *_scales_for(blocks.abs().amax((1, 3)), format))
    scales = _scale_values(scaled, format)
    values = _from_blocks((blocks / scales).masked_fill(scales == 0, 0), *weight.shape)
    return scaled._replace(codes=_codes_of(values, format.codes).contiguous())


def widened(weight: Narrowed, format: Format, dtype: torch.dtype) -> torch.Tensor:
    codes = weight.codes
    if format.codes == "fp4_e2m1":
        # With its exponent in the low bits of f16's, a code reads as 2^-14 times its value.
        nibbles = torch.stack([codes & 15, codes >> 4], -1).flatten(1).to(torch.int16)
        values = ((nibbles << 12 | nibbles << 9) & -0x7200).view(torch.float16) * 2.0**14
    else:
        values = codes.view(FP8[format.codes]).half() if format.codes in FP8 else codes
    return _from_blocks(_in_blocks(values, format) * _scale_values(weight, format), *values.shape).to(dtype)
