"""linear and attention in PyTorch, computed in the dtype of their tensors, as the steps of pipeline.py are.

Paged and fp8 caches, windows, sinks and `lse` are left out, since nothing checks them here yet.
"""

import math

import torch

from torch_reference import narrow_weights, pipeline
from torch_reference.dtypes import DTYPES
from torch_reference.pipeline import Entry, Tensors

_OF_THE_NORM = {"norm_weight": "weight", "norm_bias": "bias"} | {
    name: name for name in ("x", "residual", "input_norm_weight")
}
_AFTER_THE_PRODUCT = ("activation", "gated", "gate_layout", "gate_limit", "up_offset")


def _product(entry: Entry, x: torch.Tensor, inputs: Tensors, number: str) -> torch.Tensor:
    weight, bias = inputs[f"weight{number}"], inputs.get(f"bias{number}")
    matrix = narrow_weights.widened(entry, inputs, f"weight{number}", x.dtype).mT
    if "experts" not in inputs:
        return x @ matrix + (0 if bias is None else bias)
    experts = inputs["experts"].clamp(0, len(weight) - 1)
    rows = x if "expert_weights" in inputs else x[..., None, :]
    return (rows[..., None, :] @ matrix[experts]).squeeze(-2) + (0 if bias is None else bias[experts])


def linear(entry: Entry, inputs: Tensors) -> Tensors:
    results = {"y": inputs["x"]}
    if "norm_kind" in entry:
        norm = {key: value for key, value in entry.items() if key not in _AFTER_THE_PRODUCT}
        tensors = {own: inputs[name] for name, own in _OF_THE_NORM.items() if name in inputs}
        results = pipeline.compute(norm | {"op": f"{entry['norm_kind']}_norm"}, tensors)
        results["y"] = pipeline.rounded(results["y"], entry["dtype"])
    products = [
        _product(entry, results["y"], inputs, number) for number in ("", "2", "3") if f"weight{number}" in inputs
    ]
    y = pipeline.activated(entry, torch.cat(products, -1), {})
    if "experts" in inputs:
        exists = (inputs["experts"] >= 0) & (inputs["experts"] < len(inputs["weight"]))
        weights = inputs.get("expert_weights")
        y = y.where(exists[..., None], 0) if weights is None else pipeline.weighted_sum(y, weights, exists)
    return results | {"y": y + inputs.get("y_residual", 0)}


def attention(entry: Entry, inputs: Tensors) -> Tensors:
    x = inputs["x"]
    k, v = (inputs[name].repeat_interleave(x.shape[2] // inputs[name].shape[2], 2) for name in ("k", "v"))
    scores = torch.einsum("sqhd,skhd->shqk", x, k) * entry.get("softmax_scale", x.shape[-1] ** -0.5)
    if softcap := entry.get("softcap"):
        scores = softcap * torch.tanh(scores / softcap)
    counts = torch.ones_like(scores, dtype=torch.bool)
    if (mask := inputs.get("mask")) is not None and mask.dtype == torch.bool:
        counts &= mask
    elif mask is not None:
        counts &= ~(mask <= torch.finfo(DTYPES[entry["mask_dtype"]]).min)
        scores = scores + mask
    if "lengths" in inputs:
        seen = inputs["lengths"].clamp(max=k.shape[1])[:, None] + torch.arange(1 - x.shape[1], 1, device=x.device)
        counts &= torch.arange(k.shape[1], device=x.device) < seen[:, None, :, None]
    weights = scores.masked_fill(~counts, -math.inf).softmax(-1).masked_fill(~counts, 0)
    return {"y": torch.einsum("shqk,skhd->sqhd", weights, v)}
