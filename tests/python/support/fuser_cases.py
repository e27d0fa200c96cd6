"""Ways to write what the fuser should take, and what it should leave. Each argument's name gives its shape."""

import inspect
import math
from typing import NamedTuple

import torch
from torch.nn import functional

B, T, H, D, W = 3, 10, 4, 16, 64
C = 32
FP8 = torch.float8_e4m3fn

SHAPES = {
    **dict.fromkeys(("x", "residual", "gate", "z"), (B, T, W)),
    **dict.fromkeys(("w", "b", "w2"), (W,)),
    **dict.fromkeys(("scale", "shift", "gain"), (B, W)),
    **dict.fromkeys(("q", "q2"), (B, T, H, D)),
    **dict.fromkeys(("k", "k2"), (B, T, 2, D)),
    **dict.fromkeys(("wq", "wk"), (D,)),
    **dict.fromkeys(("cos", "sin", "angles"), (T, 1, D // 2)),
    **dict.fromkeys(("image", "skip", "pixels"), (B, C, 6, 5)),
    **dict.fromkeys(("wc", "bc"), (C,)),
    "row": (1, 1, W),
    "square": (W, W),
    "wh": (H, D),
    "table": (T, 1, D),
    "long_angles": (2 * T, 1, D // 2),
    "time": (B, C),
    "filters": (C, C, 1, 1),
    "one": (),
}
CHANNELS_LAST = ("pixels", "filters")
IN_F32 = ("one", "angles", "long_angles")


class Case(NamedTuple):
    function: object
    steps: dict[str, int]
    reason: str = ""  # words that the report must have
    inductor: dict[str, int] | None = None  # the steps with Inductor, where they differ

    def inputs(self, device, dtype=torch.bfloat16, other_sizes=None):
        def tensor(name):
            shape = [(other_sizes or {}).get(size, size) for size in SHAPES[name]]
            values = torch.randn(shape, device=device) * (0.2 if name in ("filters", "square") else 1)
            values = (values.abs() / 100 + 0.01 if name == "one" else values).to(
                torch.float32 if name in IN_F32 else dtype
            )
            return values.contiguous(memory_format=torch.channels_last) if name in CHANNELS_LAST else values

        return [tensor(name) for name in inspect.signature(self.function).parameters]


def rms(x, w=None, eps=1e-6, dim=-1):
    wide = x.float()
    y = (wide * torch.rsqrt(wide.pow(2).mean(dim, keepdim=True) + eps)).to(x.dtype)
    return y if w is None else w * y


def gemma(x, w, eps=1e-6):
    return (rms(x.float(), eps=eps) * (1.0 + w.float())).to(x.dtype)


def ln(x, w=None, b=None):
    return functional.layer_norm(x, x.shape[-1:], w, b)


def written_ln(x, w, b, dim=-1):
    mean = x.mean(dim, keepdim=True)
    return w * ((x - mean) / torch.sqrt((x - mean).pow(2).mean(dim, keepdim=True) + 1e-5)) + b


def add_then(norm, x, residual):
    total = x + residual
    return norm(total), total


def add_in_f32(x, residual, w):
    total = x.float() + residual.float()
    return rms(total).to(x.dtype) * w, total.to(x.dtype)


def adaptive(x, residual, gain, scale, shift):
    total = residual + gain[:, None] * x
    return ln(total) * (1 + scale[:, None]) + shift[:, None], total


def resnet(pixels, filters, bc, time, wc):
    h = functional.conv2d(pixels, filters, bc) + time[:, :, None, None]
    return functional.silu(functional.group_norm(h, 8, wc, bc))


def two_convolutions(pixels, filters, bc, wc):
    h = (functional.conv2d(pixels, filters, bc) + functional.conv2d(pixels, filters.flip(0), wc)) / 1.0
    return functional.group_norm(h, 8, wc, bc), h


def gpt_oss(x, b):
    x = x + b
    gate, up = x[..., ::2].clamp(max=1.5), x[..., 1::2].clamp(-1.5, 1.5)
    return (up + 1) * (gate * torch.sigmoid(gate * 1.702))


def halves(x, gate_first=True):
    gate, up = x.chunk(2, -1)[:: 1 if gate_first else -1]
    return functional.silu(gate) * up


NORMS = {
    "rms": Case(lambda x, w: rms(x, w), {"rms_norm": 1}),
    "native rms": Case(lambda x, w: functional.rms_norm(x, (W,), w, 1e-5), {"rms_norm": 1}),
    "by a division": Case(lambda x, w: w * x / torch.sqrt((x * x).sum(-1, keepdim=True) / W + 1e-3), {"rms_norm": 1}),
    "by a power": Case(lambda x: x * (x.square().mean(-1).unsqueeze(-1) + 0.25) ** -0.5, {"rms_norm": 1}),
    "written layer norm": Case(lambda x, w, b: written_ln(x, w, b), {"layer_norm": 1}),
    "unbiased variance": Case(
        lambda x, w: (x - x.mean(-1, keepdim=True)) * torch.rsqrt(x.var(-1, keepdim=True) + 1e-2) * w, {"layer_norm": 1}
    ),
    "two axes": Case(lambda q, wh: functional.layer_norm(q, (H, D), wh), {"layer_norm": 1}),
    "each head its weight": Case(lambda x, w: rms(x.unflatten(-1, (H, D))).flatten(-2) * w, {"rms_norm": 1}),
    "channels": Case(
        lambda image, wc, bc: written_ln(image, wc[:, None, None], bc[:, None, None], 1), {"layer_norm": 1}
    ),
    "permuted channels": Case(
        lambda pixels, wc, bc: ln(pixels.permute(0, 2, 3, 1), wc, bc).permute(0, 3, 1, 2), {"layer_norm": 1}
    ),
    "scaled l2": Case(
        lambda image, wc: functional.silu(functional.normalize(image, dim=1) * C**0.5 * wc[:, None, None]),
        {"l2_norm + silu": 1},
    ),
    "add": Case(lambda x, residual, w: add_then(lambda h: rms(h, w), x, residual), {"residual + rms_norm": 1}),
    "add in f32": Case(add_in_f32, {"before + rms_norm": 1}, inductor={}),
    "scaled add": Case(lambda x, residual, w, b: ln(residual * 1.4 + x, w, b), {"residual + layer_norm": 1}),
    "bias and add": Case(lambda x, b, residual, w: ln(x + b + residual, w), {"input_bias + residual + layer_norm": 1}),
    "double norm": Case(
        lambda x, residual, w, w2: add_then(lambda h: gemma(h, w2), gemma(x, w), residual),
        {"first_norm + residual + rms_norm": 1},
    ),
    "double norm of one row": Case(
        lambda row, w, w2, x, square: add_then(lambda h: gemma(h, w2), gemma(row, w), (x @ square)[:1, :1]),
        {"first_norm + residual + rms_norm": 1},
    ),
    "adaptive": Case(adaptive, {"before + residual + layer_norm + after": 1}),
    "gate after": Case(lambda x, w, z: rms(x, w) * functional.silu(z.float()).to(x.dtype), {"rms_norm + silu_gate": 1}),
    "gate before": Case(lambda x, w, z: rms(x * functional.silu(z), w), {"before + rms_norm": 1}),
    "group norm": Case(
        lambda image, wc: functional.silu(functional.group_norm(image, 8, wc)), {"group_norm + silu": 1}
    ),
    "resnet": Case(resnet, {"input_bias + residual + group_norm + silu": 1}),
    "two convolutions": Case(two_convolutions, {"before + group_norm": 1}),
    "modulated groups": Case(
        lambda image, time: functional.group_norm(image, 8) * (1 + time[..., None, None]) + time[..., None, None],
        {"group_norm + after": 1},
    ),
}

GATES = {
    "two tensors": Case(lambda x, gate: functional.silu(gate) * x, {"silu_gate": 1}),
    "halves": Case(lambda x: halves(x), {"silu_gate": 1}),
    "halves, values first": Case(lambda x: halves(x, gate_first=False), {"silu_gate": 1}),
    "gpt-oss": Case(gpt_oss, {"input_bias + quick_gelu_gate": 1}),
    "sigmoid": Case(lambda x, gate: x * torch.sigmoid(gate), {"sigmoid_gate": 1}),
    "written gelu": Case(
        lambda x: 0.5 * x * (1.0 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))), {"gelu_tanh": 1}
    ),
    "written erf": Case(lambda x, gate: gate * 0.5 * (1.0 + torch.erf(gate / math.sqrt(2))) * x, {"gelu_gate": 1}),
    "squared relu": Case(lambda x, b: torch.square(torch.relu(x + b)), {"input_bias + relu2": 1}),
}


def turned_half(x):
    return torch.cat([-x[..., x.shape[-1] // 2 :], x[..., : x.shape[-1] // 2]], -1)


def with_full_tables(x, angles):
    doubled = torch.cat([angles, angles], -1)
    return x * doubled.cos().to(x.dtype) + turned_half(x) * doubled.sin().to(x.dtype)


def with_half_tables(x, cos, sin):
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


def interleaved(x, angles):
    cos, sin = angles.cos().repeat_interleave(2, -1), angles.sin().repeat_interleave(2, -1)
    a, b = x.reshape(*x.shape[:-1], -1, 2).unbind(-1)
    return (x.float() * cos + torch.stack([-b, a], -1).flatten(-2).float() * sin).to(x.dtype)


def stacked(x, cos, sin):
    a, b = x[..., ::2], x[..., 1::2]
    return torch.stack([a * cos - b * sin, b * cos + a * sin], -1).flatten(-2)


def assigned(x, cos, sin):
    (a, b), y = x.unflatten(-1, (-1, 2)).unbind(-1), torch.empty_like(x)
    y[..., 0::2], y[..., 1::2] = a * cos - b * sin, a * sin + b * cos
    return y


def as_complex(x, angles):
    pairs = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
    return torch.view_as_real(pairs * torch.polar(torch.ones_like(angles), angles)).flatten(-2).to(x.dtype)


def partial(q, cos, sin):
    return torch.cat([q[..., : D // 2], with_half_tables(q[..., D // 2 :], cos[..., :4], sin[..., :4])], -1)


def qk_norm(q, k, wq, wk, angles):
    pairs = ((q, wq), (k, wk))
    return [with_full_tables(rms(x, w).transpose(1, 2), angles.transpose(0, 1)) for x, w in pairs]


ROTATIONS = {
    "full tables": Case(lambda q, angles: with_full_tables(q, angles), {"rope": 1}),
    "half tables": Case(lambda q, cos, sin: with_half_tables(q, cos, sin), {"rope": 1}),
    "interleaved": Case(lambda q, wq, angles: interleaved(rms(q, wq), angles), {"rms_norm + rope": 1}),
    "stacked": Case(lambda q, cos, sin: stacked(q, cos, sin), {"rope": 1}),
    "assigned": Case(lambda x, w, cos, sin: assigned(rms(x, w).view(B, T, H, D), cos, sin), {"rms_norm + rope": 1}),
    "complex": Case(lambda q, angles: as_complex(q, angles), {"rope": 1}),
    "partial": Case(partial, {"rope": 1}),
    "queries and keys": Case(qk_norm, {"qkv + qk_norm + rope": 1}),
    "joined": Case(
        lambda q, q2, wq, wk, long_angles: interleaved(torch.cat([rms(q, wq), rms(q2, wk)], 1), long_angles),
        {"rms_norm + rope": 2},
    ),
}


def per_token(x, floor=1e-10):
    scale = x.abs().amax(-1, keepdim=True).float().clamp(min=floor) / 448
    return (x.float() / scale).clamp(-448, 448).to(FP8), scale


def per_group(x):
    groups = x.view(-1, W // 32, 32)
    largest = groups.abs().float().amax(dim=2).clamp(1e-10)
    return (groups * (448.0 / largest.unsqueeze(2))).to(FP8).view(-1, W), largest / 448.0


def static(x, scale):
    return (x.float() / scale).clamp(-448, 448).to(FP8)


def also_unquantized(x, w):
    y = rms(x, w)
    return *per_token(y), y


QUANTIZERS = {
    "per token": Case(lambda x, w: per_token(x * w), {"before + fp8_e4m3_per_token": 1}),
    "add, norm": Case(
        lambda x, residual, w: add_then(lambda h: per_token(rms(h, w).view(-1, W)), x, residual),
        {"residual + rms_norm + fp8_e4m3_per_token": 1},
    ),
    "gate, groups": Case(lambda x, gate: per_group(functional.silu(gate) * x), {"silu_gate + fp8_e4m3_per_group": 1}),
    "static": Case(lambda x, w, one: static(rms(x, w), one), {"rms_norm + fp8_e4m3_static": 1}),
    "constant": Case(lambda x: static(ln(x), 0.01), {"layer_norm + fp8_e4m3_static": 1}),
    "also unquantized": Case(also_unquantized, {"rms_norm + fp8_e4m3_per_token": 1}),
}


def reused_statistic(x, w):
    rstd = torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1e-6)
    return (x * rstd).to(x.dtype) * w, rstd.to(x.dtype)


def reused_norm(x, w):
    y = rms(x)
    return y * w, y


def written_between(x, residual, w):
    total = x + residual
    total[:, 0] = 0
    return rms(total, w)


def written_after_the_mean(x, w):
    squares = x.pow(2).mean(-1, keepdim=True)
    x.mul_(2)
    return x * w * torch.rsqrt(squares + 1e-6), x


def needed_before(x, residual, square):
    total = x + residual
    return ln(total) * (1 + (total @ square)[:, :1])


NEAR_MISSES = {
    "another row's statistic": Case(lambda square: square / square.norm(dim=1), {}, "mixes rows"),
    "weight along another axis": Case(lambda square, w: rms(square) * w[:, None], {"rms_norm + after": 1}),
    "mean over another axis": Case(
        lambda square: (square - square.mean(0, keepdim=True)) * torch.rsqrt(square.var(1, keepdim=True) + 1),
        {},
        "something else",
    ),
    "eps outside the root": Case(
        lambda x: x / (x.pow(2).mean(-1, keepdim=True).sqrt() + 0.5), {}, "after the square root"
    ),
    "reused statistic": Case(reused_statistic, {}, "rsqrt is also used"),
    "reused norm": Case(reused_norm, {"rms_norm": 1}, "also used elsewhere"),
    "write before the norm": Case(written_between, {"rms_norm": 1}, inductor={}),
    "write inside the norm": Case(written_after_the_mean, {}, "also used elsewhere"),
    "sum needed first": Case(needed_before, {"layer_norm + after": 1}, "needed before", {}),
    "two eps": Case(
        lambda x, residual, w: rms(rms(x, w, 0.5) + residual, w), {"rms_norm": 1, "residual + rms_norm": 1}, inductor={}
    ),
    "another constant": Case(lambda x: x * torch.sigmoid(1.7 * x), {}),
    "clamped activation": Case(lambda x: x * torch.tanh(x.clamp(max=6e4)), {}),
    "unknown tables": Case(lambda q, table: q * table + turned_half(q) * table.flip(0), {"rope": 1}),
    "other way round": Case(lambda q, table: q * table - turned_half(q) * table.flip(0), {}),
    "no minus": Case(lambda q, table: q * table + torch.cat(q.chunk(2, -1)[::-1], -1) * table, {}, "other way"),
    "no clamp": Case(lambda x, one: (x / (one + 1)).to(FP8), {}, "saturate"),
    "another floor": Case(lambda x: per_token(x, 1e-4), {"after": 1}),
}
