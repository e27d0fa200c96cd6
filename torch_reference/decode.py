"""linear and attention in PyTorch, computed in the dtype of their tensors, as the steps of pipeline.py are.

Paged and fp8 caches, windows, sinks and `lse` are left out, since nothing checks them here yet.
"""

import math

import torch

from torch_reference import pipeline
from torch_reference.pipeline import Entry, Tensors

_OF_THE_NORM = {"norm_weight": "weight", "norm_bias": "bias"} | {
    name: name for name in ("x", "residual", "input_norm_weight")
}
_AFTER_THE_PRODUCT = ("activation", "gated", "gate_layout", "gate_limit", "up_offset")


def linear(entry: Entry, inputs: Tensors) -> Tensors:
    results = {"y": inputs["x"]}
    if "norm_kind" in entry:
        norm = {key: value for key, value in entry.items() if key not in _AFTER_THE_PRODUCT}
        tensors = {own: inputs[name] for name, own in _OF_THE_NORM.items() if name in inputs}
        results = pipeline.compute(norm | {"op": f"{entry['norm_kind']}_norm"}, tensors)
        results["y"] = pipeline.rounded(results["y"], entry["dtype"])
    products = [
        results["y"] @ (weight if entry.get("transposed") else weight.T) + inputs.get(f"bias{number}", 0)
        for number in ("", "2", "3")
        if (weight := inputs.get(f"weight{number}")) is not None
    ]
    return results | {"y": pipeline.activated(entry, torch.cat(products, -1), {}) + inputs.get("y_residual", 0)}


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
        counts &= ~(mask <= torch.finfo(pipeline.DTYPES[entry["mask_dtype"]]).min)
        scores = scores + mask
    if "lengths" in inputs:
        seen = inputs["lengths"].clamp(max=k.shape[1])[:, None] + torch.arange(1 - x.shape[1], 1, device=x.device)
        counts &= torch.arange(k.shape[1], device=x.device) < seen[:, None, :, None]
    weights = scores.masked_fill(~counts, -math.inf).softmax(-1).masked_fill(~counts, 0)
    return {"y": torch.einsum("shqk,skhd->sqhd", weights, v)}
