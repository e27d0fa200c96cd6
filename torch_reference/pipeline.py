"""The steps of an op, each computed in the dtype of its tensors.

In float64 they are the reference. In an op's own dtype they are the benchmarks' baseline for eager PyTorch and
torch.compile, so a step calls PyTorch's fused op where there is one, and runs nothing for a key that is absent.

`entry` is an op's entry in canonical spelling, and `inputs` has its tensors by name. These are left out, since nothing
checks them here yet: epilogues, row_counts, round_stats, amax_limit, the statistics of a group norm, `variance`,
indices out of range, and a quantizer's keys other than dtype, mode, group_size, multiplier and a block format's
scale_layout.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import torch
from torch.nn import functional

from torch_reference import block_formats, expression
from torch_reference.dtypes import DTYPES

Entry: TypeAlias = dict[str, Any]
Tensors: TypeAlias = dict[str, torch.Tensor]

CACHES = ("k_cache", "v_cache")
EPS = {"layer_norm": 1e-5, "rms_norm": 1e-6, "qkv": 1e-6, "group_norm": 1e-5, "l2_norm": 1e-10}
_LIMITS = {"int8": 127, "fp8_e4m3": 448, "fp8_e5m2": 57344}
_ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "gelu_tanh": lambda v: functional.gelu(v, approximate="tanh"),
    "gelu": functional.gelu,
    "silu": functional.silu,
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "relu2": lambda v: torch.relu(v) ** 2,
    "quick_gelu": lambda v: v * torch.sigmoid(1.702 * v),
}


class Rope(NamedTuple):
    """An entry's "rope", with its defaults filled in."""

    interleaved: bool
    head_dim: int
    dims: int
    offset: int

    @property
    def turning(self) -> slice:
        return slice(self.offset, self.offset + self.dims)


def rope_of(entry: Entry, width: int) -> Rope:
    rope = entry["rope"]
    head_dim = rope.get("head_dim", width)
    return Rope(rope["style"] == "interleaved", head_dim, rope.get("dims", head_dim), rope.get("offset", 0))


def caches_of(entry: Entry) -> list[str]:
    return [name for name in entry.get("outputs", ()) if name in CACHES]


def has_block_format(entry: Entry) -> bool:
    return entry.get("quant", {}).get("mode") in ("mx", "nvfp4")


def _eps(entry: Entry) -> Any:
    return entry.get("eps", EPS[entry["op"]])


def rounded(v: torch.Tensor, dtype: str) -> torch.Tensor:
    return v.to(DTYPES[dtype]).to(v.dtype)


def _channel_axis(entry: Entry) -> Any:
    if entry["op"] == "group_norm":
        return -1 if entry.get("layout") == "channels_last" else 1
    return entry.get("axis", -1)


def _along_channels(entry: Entry, value: torch.Tensor, rank: int) -> torch.Tensor:
    """Shapes a parameter, or a group norm's residual of [C] or [N, C], to broadcast against x."""
    axis = _channel_axis(entry)
    if axis == -1 and (value.ndim == 1 or entry["op"] != "group_norm"):
        return value
    shape = [len(value) if value.ndim == 2 else 1, *[1] * (rank - 1)]
    shape[axis] = value.shape[-1]
    return value.reshape(shape)


def _weight(entry: Entry, inputs: Tensors, name: str) -> torch.Tensor | None:
    weight = inputs.get(name)
    return weight if weight is None or "weight_offset" not in entry else entry["weight_offset"] + weight


def _norm(entry: Entry, h: torch.Tensor, weight: torch.Tensor | None, bias: torch.Tensor | None) -> Tensors:
    """y and the statistics. `weight` and `bias` must be None unless PyTorch's op for the norm takes them."""
    op, axis = entry["op"], _channel_axis(entry)
    if op in ("add", "activation"):
        return {"y": h}
    if op == "group_norm":
        y = functional.group_norm(h.movedim(axis, 1), entry["groups"], weight, bias, _eps(entry))
        return {"y": y.movedim(1, axis)}
    if op == "l2_norm":
        norm = torch.linalg.vector_norm(h, dim=axis, keepdim=True)
        norm = norm.clamp(min=_eps(entry)) if entry.get("eps_mode") == "clamp" else (norm.square() + _eps(entry)).sqrt()
        return {"y": h / norm, "norm": norm}
    if op == "layer_norm" and weight is not None:
        h = h.to(weight.dtype)
    rows = h.movedim(axis, -1)
    reduced = list(rows.shape[entry.get("begin_axis", -1) :])
    if op == "layer_norm":
        y, mean, rstd = torch.native_layer_norm(rows, reduced, weight, bias, _eps(entry))
        return {"y": y.movedim(-1, axis), "mean": mean, "rstd": rstd}
    results = {"y": functional.rms_norm(rows, reduced, weight, _eps(entry)).movedim(-1, axis)}
    if "rstd" in entry.get("outputs", ()):
        results["rstd"] = (rows.flatten(-len(reduced)).square().mean(-1) + _eps(entry)).rsqrt()
    return results


def normalized(entry: Entry, h: torch.Tensor, weight: torch.Tensor | None, bias: torch.Tensor | None = None) -> Tensors:
    """y = norm(h) * weight + bias, and the statistics. `weight` includes any offset."""
    op, rounds = entry["op"], entry.get("round_before_weight")
    has_fused_affine = op in ("layer_norm", "group_norm") or (op in ("rms_norm", "qkv") and bias is None)
    if has_fused_affine and not rounds and not entry.get("per_head_params"):
        return _norm(entry, h, weight, bias)
    results = _norm(entry, h, None, None)
    y = rounded(results["y"], entry["dtype"]) if rounds else results["y"]
    if weight is not None:
        y = y * _along_channels(entry, weight, y.ndim)
    if bias is not None:
        y = y + _along_channels(entry, bias, y.ndim)
    return {**results, "y": y}


def gated(entry: Entry, up: torch.Tensor, gate: torch.Tensor) -> torch.Tensor:
    if "gate_limit" in entry:
        limit = entry["gate_limit"]
        up, gate = up.clamp(-limit, limit), gate.clamp(max=limit)
    if "up_offset" in entry:
        up = up + entry["up_offset"]
    return _ACTIVATIONS[entry["activation"]](gate) * up


def activated(entry: Entry, v: torch.Tensor, inputs: Tensors) -> torch.Tensor:
    if "activation" not in entry or entry.get("gate_before_norm"):
        return v
    if "gate" in inputs:
        return gated(entry, v, inputs["gate"])
    if entry.get("gated"):
        gate, up = (v[..., ::2], v[..., 1::2]) if entry.get("gate_layout") == "interleaved" else v.chunk(2, -1)
        return gated(entry, up, gate)
    return _ACTIVATIONS[entry["activation"]](v)


def angles_of(inputs: Tensors, table: str) -> torch.Tensor:
    """The row of "cos" or "sin" for each token."""
    return inputs[table][inputs["positions"]] if "positions" in inputs else inputs[table]


def _in_pairs(rope: Rope, run: torch.Tensor) -> tuple[torch.Tensor, ...]:
    return (run[..., ::2], run[..., 1::2]) if rope.interleaved else run.chunk(2, -1)


def rotated(entry: Entry, v: torch.Tensor, inputs: Tensors) -> torch.Tensor:
    if "rope" not in entry:
        return v
    rope = rope_of(entry, v.shape[-1])
    heads = v if rope.head_dim == v.shape[-1] else torch.unflatten(v, -1, (-1, rope.head_dim))
    cos, sin = angles_of(inputs, "cos"), angles_of(inputs, "sin")
    for _ in range(heads.ndim - cos.ndim):
        cos, sin = cos.unsqueeze(-2), sin.unsqueeze(-2)
    a, b = _in_pairs(rope, heads[..., rope.turning])
    if entry["rope"].get("full_tables"):
        (cos_a, cos_b), (sin_a, sin_b) = (_in_pairs(rope, table) for table in (cos, sin))
        pairs = a * cos_a - b * sin_a, b * cos_b + a * sin_b
    else:
        pairs = a * cos - b * sin, b * cos + a * sin
    turned = torch.stack(pairs, -1).flatten(-2) if rope.interleaved else torch.cat(pairs, -1)
    if rope.dims < rope.head_dim:
        turned = torch.cat([heads[..., : rope.turning.start], turned, heads[..., rope.turning.stop :]], -1)
    return turned.reshape(v.shape)


def weighted_sum(rows: torch.Tensor, weights: torch.Tensor, exists: torch.Tensor) -> torch.Tensor:
    """Over the last leading axis. A row that does not exist adds nothing, whatever it and its weight hold."""
    return (rows * weights[..., None]).where(exists[..., None], 0).sum(-2)


def _combined(entry: Entry, inputs: Tensors) -> torch.Tensor:
    x, weights = inputs["x"], inputs["expert_weights"]
    exists = torch.ones_like(weights, dtype=torch.bool)
    if (sources := inputs.get("sources")) is not None:
        exists = (sources >= 0) & (sources < sources.numel())
        x = x.flatten(0, -2)[sources * exists]
    if (experts := inputs.get("experts")) is not None:
        exists = exists & (experts >= 0) & (experts < len(inputs["expert_bias"]))
        x = x + inputs["expert_bias"][experts * exists]
    return rounded(weighted_sum(x, weights, exists), entry["dtype"])


def _expressed(entry: Entry, key: str, inputs: Tensors, **given: torch.Tensor) -> Tensors:
    """An expression is typed, so the step before gives it the op's arithmetic type, and operands keep their dtypes."""
    (value,) = given.values()
    typed = value.to(torch.promote_types(DTYPES[entry["dtype"]], torch.float32))
    return expression.evaluate(entry[key], inputs | dict.fromkeys(given, typed), typed)


def before_residual(entry: Entry, inputs: Tensors) -> torch.Tensor:
    """x after combining, `before`, its bias and the first norm, not yet rounded."""
    h = _combined(entry, inputs) if "expert_weights" in inputs else inputs["x"]
    if "before" in entry:
        h = _expressed(entry, "before", inputs, x=h)["y"].to(h.dtype)
    if "input_bias" in inputs:
        h = h + _along_channels(entry, inputs["input_bias"], h.ndim)
    if "input_norm_weight" in inputs:
        first = {**entry, "round_before_weight": False, "outputs": ()}
        h = normalized(first, h, _weight(entry, inputs, "input_norm_weight"))["y"]
    return h


def added(entry: Entry, h: torch.Tensor, inputs: Tensors) -> torch.Tensor:
    """x_gate * h + residual_alpha * residual, not yet rounded."""
    if "x_gate" in inputs:
        h = h * inputs["x_gate"]
    if "residual" not in inputs:
        return h
    residual = inputs["residual"]
    if entry.get("residual_broadcast", "none") != "none":
        residual = _along_channels(entry, residual, h.ndim)
    return h + (entry["residual_alpha"] * residual if "residual_alpha" in entry else residual)


def _head_norm(entry: Entry, h: torch.Tensor, weight: torch.Tensor | None) -> torch.Tensor:
    return h if weight is None else normalized(entry, h, weight)["y"]


def after_residual(entry: Entry, h: torch.Tensor, inputs: Tensors) -> Tensors:
    """y and k_out before they are rounded or quantized, and the statistics."""
    weight = _weight(entry, inputs, "weight")
    if entry["op"] == "qkv":
        q, k = _head_norm(entry, h, weight), _head_norm(entry, inputs["k"], _weight(entry, inputs, "k_weight"))
        return {"k_out": rotated(entry, k, inputs), "y": rotated(entry, q, inputs)}
    if entry.get("gate_before_norm"):
        h = gated(entry, h, inputs["gate"])
    results = normalized(entry, h, weight, inputs.get("bias"))
    v = results["y"]
    if "mod_scale" in inputs:
        v = v * (1 + inputs["mod_scale"])
    if "mod_shift" in inputs:
        v = v + inputs["mod_shift"]
    return {**results, "y": activated(entry, rotated(entry, v, inputs), inputs)}


def cache_rows(entry: Entry, k: torch.Tensor, inputs: Tensors) -> Tensors:
    """What each cache gets for each token. `k` has been normalized and rotated."""
    rows = {}
    for cache in caches_of(entry):
        value, scale = (k, inputs.get("k_scale")) if cache == "k_cache" else (inputs["v"], inputs.get("v_scale"))
        if dtype := entry.get("cache_dtype"):
            value = (value if scale is None else value / scale).clamp(-_LIMITS[dtype], _LIMITS[dtype]).to(DTYPES[dtype])
        rows[cache] = value
    return rows


def write_cache(cache: torch.Tensor, rows: torch.Tensor, slots: torch.Tensor) -> None:
    # torch.compile would answer a write through a flat view with a copy of the whole cache.
    page = cache.shape[1]
    cache[slots // page, slots % page] = rows.to(cache.dtype)


def _slots(inputs: Tensors, page: int) -> torch.Tensor:
    if (places := inputs.get("places")) is None:
        return inputs["slots"]
    return places % page + page * torch.arange(len(places), device=places.device)[:, None]


def _in_groups(entry: Entry, v: torch.Tensor) -> torch.Tensor:
    """With the values that share a scale on the last axis."""
    return torch.unflatten(v, -1, (-1, entry["quant"].get("group_size", v.shape[-1])))


def scale_of(entry: Entry, v: torch.Tensor) -> torch.Tensor:
    return _in_groups(entry, v).abs().amax(-1).clamp(min=1e-10) / _LIMITS[entry["quant"]["dtype"]]


def codes_of(entry: Entry, v: torch.Tensor, scale: torch.Tensor | None) -> torch.Tensor:
    """`scale` is a dynamic scale, or else the input static_scale, if there is one."""
    quant = entry["quant"]
    if quant["mode"] == "static":
        v = v * quant.get("multiplier", 1) if scale is None else v / scale
    else:
        assert scale is not None
        v = (_in_groups(entry, v) / scale[..., None]).flatten(-2)
    limit = _LIMITS[quant["dtype"]]
    return (v.round() if quant["dtype"] == "int8" else v).clamp(-limit, limit).to(DTYPES[quant["dtype"]])


def _quantized(entry: Entry, v: torch.Tensor, static_scale: torch.Tensor | None) -> Tensors:
    quant = entry["quant"]
    if has_block_format(entry):
        scale = block_formats.scale_of(quant, v, static_scale)
        codes = block_formats.codes_of(quant, v, scale, static_scale)
        return {"y": codes, "scale": block_formats.laid_out(quant, scale)}
    if quant["mode"] == "static":
        return {"y": codes_of(entry, v, static_scale)}
    scale = scale_of(entry, v)
    return {"y": codes_of(entry, v, scale), "scale": scale}


def compute(entry: Entry, inputs: Tensors) -> Tensors:
    """The whole op. Values on the way are rounded where docs/ops.md says so, and the caches in `inputs` are written."""
    h = before_residual(entry, inputs)
    if "input_norm_weight" in inputs:
        h = rounded(h, entry["dtype"])
    h = added(entry, h, inputs)
    if "residual" in inputs:
        h = rounded(h, entry.get("residual_dtype") or entry["dtype"])
    results = {"residual_out": h, **after_residual(entry, h, inputs)}
    if "after" in entry:
        results |= _expressed(entry, "after", inputs, v=results["y"])
    v = results["y_unquantized"] = results["y"].to(h.dtype if "after" in entry else results["y"].dtype)
    if caches_of(entry):
        for cache, rows in cache_rows(entry, results["k_out"], inputs).items():
            write_cache(inputs[cache], rows, _slots(inputs, inputs[cache].shape[1]))
            results[cache] = inputs[cache]
    outputs = {name: results[name] for name in {*entry.get("outputs", ()), *results.keys() & {"scale"}}}
    if "quant" not in entry:
        return {"y": v.to(h.dtype).contiguous(), **outputs}
    wide = v if v.dtype == torch.float64 else v.float()
    return {**_quantized(entry, wide, inputs.get("static_scale")), **outputs}
