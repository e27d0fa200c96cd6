"""The ops in PyTorch: the peer that runs eagerly, the source for torch.compile and, in float64, the reference.

They cover the keys that the benchmarks use. With any other, the check of fusejit's outputs fails.
"""

from collections.abc import Callable

import torch
from cases import DTYPES, Case, Tensors
from torch.nn import functional

LIMITS = {"int8": 127, "fp8_e4m3": 448}
EPS = {"layer_norm": 1e-5, "rms_norm": 1e-6, "group_norm": 1e-5, "l2_norm": 1e-10}
_ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "silu": functional.silu,
    "gelu_tanh": lambda value: functional.gelu(value, approximate="tanh"),
}


def added(inputs: Tensors) -> torch.Tensor:
    h = inputs["x"]
    for name in ("input_bias", "residual"):
        if name in inputs:
            h = h + inputs[name]
    return h


def _normalized(case: Case, h: torch.Tensor, inputs: Tensors) -> Tensors:
    op, weight, bias = case.entry["op"], inputs.get("weight"), inputs.get("bias")
    if op == "layer_norm":
        h = h if weight is None else h.to(weight.dtype)
        y, mean, rstd = torch.native_layer_norm(h, case.parameter_shape, weight, bias, EPS[op])
        return {"y": y, "mean": mean, "rstd": rstd}
    if op == "rms_norm":
        return {"y": functional.rms_norm(h, case.parameter_shape, weight, EPS[op])}
    if op == "group_norm":
        channels = -1 if case.channels_last else 1
        y = functional.group_norm(h.movedim(channels, 1), case.entry["groups"], weight, bias, EPS[op])
        return {"y": y.movedim(1, channels)}
    if op == "l2_norm":
        norm = torch.linalg.vector_norm(h, dim=case.entry.get("axis", -1), keepdim=True)
        norm = (norm.square() + EPS[op]).sqrt()
        return {"y": h / norm, "norm": norm}
    return {"y": h}


def unrounded(case: Case, h: torch.Tensor, inputs: Tensors) -> Tensors:
    """y before it is stored, and the statistics."""
    results = _normalized(case, h, inputs)
    y = results["y"]
    if "mod_scale" in inputs:
        y = y * (1 + inputs["mod_scale"]) + inputs["mod_shift"]
    if case.entry.get("gated"):
        first, second = y.chunk(2, -1)
        y = _ACTIVATIONS[case.entry["activation"]](first) * second
    elif "activation" in case.entry:
        y = _ACTIVATIONS[case.entry["activation"]](y)
    return {**results, "y": y}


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
    h = added(inputs)
    results = {"residual_out": h, **unrounded(case, h, inputs)}
    outputs = {name: results[name] for name in case.entry.get("outputs", ())}
    if "quant" not in case.entry:
        return {"y": results["y"].to(h.dtype).contiguous(), **outputs}
    y = results["y"].float()
    if case.entry["quant"]["mode"] != "static":
        outputs["scale"] = scale_of(case, y)
    return {"y": codes_of(case, y, outputs.get("scale")), **outputs}
