"""A weight of linear as plain values. Swizzled and packed scales are left out, since nothing checks them here yet."""

import math

import torch

from torch_reference.block_formats import nibbles_of
from torch_reference.dtypes import DTYPES
from torch_reference.pipeline import Entry, Tensors

_FP4_MAGNITUDES = (0, 0.5, 1, 1.5, 2, 3, 4, 6)


def _values_of(tensor: torch.Tensor, name: str | None, dtype: torch.dtype) -> torch.Tensor:
    """`name` says what a tensor of plain bytes holds."""
    if name == "fp4_e2m1":
        nibbles = nibbles_of(tensor).long()
        return torch.tensor(_FP4_MAGNITUDES, dtype=dtype, device=tensor.device)[nibbles % 8] * (1 - nibbles // 8 * 2)
    if name == "fp8_e8m0":
        exponents = tensor.view(torch.uint8).to(dtype)
        return torch.exp2(exponents - 127).masked_fill(exponents == 255, math.nan)
    return (tensor.view(DTYPES[name]) if name and tensor.dtype == torch.uint8 else tensor).to(dtype)


def widened(entry: Entry, inputs: Tensors, name: str, dtype: torch.dtype) -> torch.Tensor:
    """With the outputs before the inputs, whether or not the op is transposed."""
    weight = _values_of(inputs[name], entry.get("weight_dtype"), dtype)
    weight = weight.mT if entry.get("transposed") else weight
    for scale in filter(inputs.__contains__, (f"{name}_scale", f"{name}_static_scale")):
        values = _values_of(inputs[scale], None if "static" in scale else entry.get("weight_scale_dtype"), dtype)
        values = values.reshape((*values.shape, 1, 1, 1)[: weight.ndim])
        for axis, key in ((-2, "weight_group_outputs"), (-1, "weight_group_size")):
            if values.shape[axis] > 1:
                values = values.repeat_interleave(entry.get(key, 1), axis).narrow(axis, 0, weight.shape[axis])
        weight = weight * values
    return weight
