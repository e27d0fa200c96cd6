"""The ops in PyTorch: the peer that runs eagerly, the source for torch.compile and, in float64, the reference.

They cover the keys that the benchmarks use. With any other, the check of fusejit's outputs fails.
"""

from collections.abc import Callable

import block_formats
import torch
from cases import DTYPES, PAGE, Case, Tensors
from torch.nn import functional

LIMITS = {"int8": 127, "fp8_e4m3": 448}
EPS = {"layer_norm": 1e-5, "rms_norm": 1e-6, "group_norm": 1e-5, "l2_norm": 1e-10}
_ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "silu": functional.silu,
    "gelu_tanh": lambda value: functional.gelu(value, approximate="tanh"),
    "quick_gelu": lambda value: value * torch.sigmoid(1.702 * value),
}


def _rms_norm(case: Case, h: torch.Tensor, weight: torch.Tensor | None) -> torch.Tensor:
    if weight is not None and "weight_offset" in case.entry:
        weight = case.entry["weight_offset"] + weight
    if weight is not None and case.entry.get("per_head_params"):
        return functional.rms_norm(h, h.shape[-1:], None, EPS["rms_norm"]) * weight
    return functional.rms_norm(h, case.parameter_shape, weight, EPS["rms_norm"])


def _gated(case: Case, up: torch.Tensor, gate: torch.Tensor) -> torch.Tensor:
    if "gate_limit" in case.entry:
        limit = case.entry["gate_limit"]
        up, gate = up.clamp(-limit, limit), gate.clamp(max=limit)
    if "up_offset" in case.entry:
        up = up + case.entry["up_offset"]
    return _ACTIVATIONS[case.entry["activation"]](gate) * up


def _rotated(case: Case, y: torch.Tensor, inputs: Tensors) -> torch.Tensor:
    if "rope" not in case.entry:
        return y
    rope = case.rope
    cos, sin = (angles_of(inputs, name)[:, None] for name in ("cos", "sin"))
    heads = y.reshape(len(y), -1, rope.head_dim)
    run = heads[..., rope.turning]
    a, b = (run[..., ::2], run[..., 1::2]) if rope.interleaved else run.chunk(2, -1)
    pairs = a * cos - b * sin, b * cos + a * sin
    turned = torch.stack(pairs, -1).flatten(-2) if rope.interleaved else torch.cat(pairs, -1)
    if rope.dims < rope.head_dim:
        turned = torch.cat([heads[..., : rope.turning.start], turned, heads[..., rope.turning.stop :]], -1)
    return turned.reshape(y.shape)


def angles_of(inputs: Tensors, table: str) -> torch.Tensor:
    """The row of "cos" or "sin" for each token."""
    return inputs[table][inputs["positions"]] if "positions" in inputs else inputs[table].flatten(1)


def before_residual(case: Case, inputs: Tensors) -> torch.Tensor:
    h = inputs["x"] + inputs["input_bias"] if "input_bias" in inputs else inputs["x"]
    return _rms_norm(case, h, inputs["input_norm_weight"]) if "input_norm_weight" in inputs else h


def added(case: Case, inputs: Tensors) -> torch.Tensor:
    h = before_residual(case, inputs)
    return h + inputs["residual"] if "residual" in inputs else h


def _normalized(case: Case, h: torch.Tensor, inputs: Tensors) -> Tensors:
    op, weight, bias = case.entry["op"], inputs.get("weight"), inputs.get("bias")
    axis = case.entry.get("axis", -1)
    if op == "layer_norm":
        h = h if weight is None else h.to(weight.dtype)
        y, mean, rstd = torch.native_layer_norm(h.movedim(axis, -1), case.parameter_shape, weight, bias, EPS[op])
        return {"y": y.movedim(-1, axis), "mean": mean, "rstd": rstd}
    if op == "rms_norm" or (op == "qkv" and weight is not None):
        return {"y": _rms_norm(case, h.movedim(axis, -1), weight).movedim(-1, axis)}
    if op == "group_norm":
        channels = -1 if case.channels_last else 1
        y = functional.group_norm(h.movedim(channels, 1), case.entry["groups"], weight, bias, EPS[op])
        return {"y": y.movedim(1, channels)}
    if op == "l2_norm":
        norm = torch.linalg.vector_norm(h, dim=axis, keepdim=True)
        norm = (norm.square() + EPS[op]).sqrt()
        return {"y": h / norm, "norm": norm}
    return {"y": h}


def _activated(case: Case, y: torch.Tensor, inputs: Tensors) -> torch.Tensor:
    if "activation" not in case.entry or case.entry.get("gate_before_norm"):
        return y
    if "gate" in inputs:
        return _gated(case, y, inputs["gate"])
    if case.entry.get("gated"):
        gate, up = (y[..., ::2], y[..., 1::2]) if case.entry.get("gate_layout") == "interleaved" else y.chunk(2, -1)
        return _gated(case, up, gate)
    return _ACTIVATIONS[case.entry["activation"]](y)


def unrounded(case: Case, h: torch.Tensor, inputs: Tensors) -> Tensors:
    """y and k_out before they are stored, and the statistics."""
    if case.entry.get("gate_before_norm"):
        h = _gated(case, h, inputs["gate"])
    results = _normalized(case, h, inputs)
    y = results["y"]
    if "mod_scale" in inputs:
        y = y * (1 + inputs["mod_scale"]) + inputs["mod_shift"]
    if "k" in inputs:
        k = _rms_norm(case, inputs["k"], inputs["k_weight"]) if "k_weight" in inputs else inputs["k"]
        results["k_out"] = _rotated(case, k, inputs)
    return {**results, "y": _activated(case, _rotated(case, y, inputs), inputs)}


def cache_rows(case: Case, k: torch.Tensor, inputs: Tensors) -> Tensors:
    """What each cache gets for each token. `k` has been normalized and rotated."""
    rows = {}
    for cache in case.caches:
        value, scale = (k, inputs.get("k_scale")) if cache == "k_cache" else (inputs["v"], inputs.get("v_scale"))
        if dtype := case.entry.get("cache_dtype"):
            value = (value if scale is None else value / scale).clamp(-LIMITS[dtype], LIMITS[dtype]).to(DTYPES[dtype])
        rows[cache] = value
    return rows


def in_groups(case: Case, y: torch.Tensor) -> torch.Tensor:
    """With the values that share a scale on the last axis."""
    return torch.unflatten(y, -1, (-1, case.entry["quant"].get("group_size", y.shape[-1])))


def scale_of(case: Case, y: torch.Tensor) -> torch.Tensor:
    return in_groups(case, y).abs().amax(-1).clamp(min=1e-10) / LIMITS[case.entry["quant"]["dtype"]]


def codes_of(case: Case, y: torch.Tensor, scale: torch.Tensor | None) -> torch.Tensor:
    quant = case.entry["quant"]
    limit = LIMITS[quant["dtype"]]
    y = y * quant["multiplier"] if scale is None else (in_groups(case, y) / scale[..., None]).flatten(-2)
    return (y.round() if quant["dtype"] == "int8" else y).clamp(-limit, limit).to(DTYPES[quant["dtype"]])


def compute(case: Case, inputs: Tensors) -> Tensors:
    h = added(case, inputs)
    results = {"residual_out": h, **unrounded(case, h, inputs)}
    if case.caches:
        slots = inputs["slots"]
        for cache, rows in cache_rows(case, results["k_out"], inputs).items():
            results[cache] = inputs[cache]
            # torch.compile would answer a write through a flat view with a copy of the whole cache.
            results[cache][slots // PAGE, slots % PAGE] = rows.to(inputs[cache].dtype)
    outputs = {name: results[name] for name in case.entry.get("outputs", ())}
    if "quant" not in case.entry:
        return {"y": results["y"].to(h.dtype).contiguous(), **outputs}
    y = results["y"].float()
    if case.has_block_format:
        quant, static_scale = case.entry["quant"], inputs.get("static_scale")
        scale = block_formats.scale_of(quant, y, static_scale)
        codes = block_formats.codes_of(quant, y, scale, static_scale)
        return {"y": codes, "scale": block_formats.swizzled(scale), **outputs}
    if case.entry["quant"]["mode"] != "static":
        outputs["scale"] = scale_of(case, y)
    return {"y": codes_of(case, y, outputs.get("scale")), **outputs}
