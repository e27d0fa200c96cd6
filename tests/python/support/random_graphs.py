"""Seeded small functions of norms, gates, rotations, pointwise code, views, writes and near misses, as source.

Each line makes a tensor of shape [B, T, W] from earlier ones, or writes into one.
"""

import math
import random
import warnings

import torch
from torch.nn import functional

W, H, D = 64, 4, 16
SIZES = ((4, 24), (6, 19))  # B and T: of the first call, and of a dynamic graph's second
FLOATS = ("torch.bfloat16", "torch.float16", "torch.float32")

# In a template, each field is filled by the method of that name. X, Y and Z are the same tensor throughout a line.
NORMS = (
    "F.layer_norm({X}, (W,), {optional}, {optional}, {eps})",
    "F.rms_norm({X}, (W,), {optional}, {eps})",
    "({X}.float() * torch.rsqrt({X}.float().pow(2).mean(-1, keepdim=True) + {eps})).to({X}.dtype)",
    "({X}.float() * torch.rsqrt({X}.float().pow(2).mean(-1, keepdim=True) + {eps})).to({dtype})",
    "{X} / torch.sqrt(({X} * {X}).sum({axis}, keepdim=True) / W + {eps})",
    "{X} * ({X}.square().mean(-1, dtype={dtype}).unsqueeze(-1) + {eps}) ** -0.5",
    "({X} - {X}.mean(-1, keepdim=True)) * torch.rsqrt({X}.var(-1, keepdim=True, correction={flag}) + {eps})",
    "F.normalize({X}, dim={axis}, eps={eps})",
    "F.group_norm({X}.transpose(1, 2), 8, {optional}, {optional}).transpose(1, 2)",
    "F.layer_norm({X}.unflatten(-1, (H, D)), (D,)).flatten(-2)",
    "F.layer_norm({X}.float(), (W,)).to({X}.dtype)",
)
AFFINE_STEPS = (
    "{X} * {weight}",
    "{weight} * {X} + {weight}",
    "{X} * (1.0 + {weight})",
    "({X}.float() * (1 + {weight}.float())).to({X}.dtype)",
    "{X} * (1 + {per_sample}) + {per_sample}",
    "{X} * {number} * {weight}",
)
ACTIVATIONS = (
    "F.silu({X})",
    "F.gelu({X})",
    "F.gelu({X}, approximate='tanh')",
    "torch.relu({X}) ** 2",
    "torch.relu({X})",
    "torch.sigmoid({X})",
    "{X} * torch.sigmoid(1.702 * {X})",
    "{X} / (1 + torch.exp(-{X}))",
    "0.5 * {X} * (1 + torch.tanh(0.7978845608028654 * ({X} + 0.044715 * {X} ** 3)))",
    "{X} * 0.5 * (1 + torch.erf({X} / math.sqrt(2)))",
)
GATES = (
    "F.silu({X}) * {Y}",
    "{Y} * F.gelu({X}.float()).to({X}.dtype)",
    "{X} * torch.sigmoid({Y})",
    "{X} * F.gelu({X})",
    "gated({X} @ {wide_matrix}, {flag})",
    "F.silu({X}.clamp(max={limit})) * ({Y}.clamp(-{limit}, {limit}) + {flag})",
)
SUMS = (
    "{X} + {Y}",
    "{X} + {new}",
    "{X}.float() + {Y}.float()",
    "({X}.float() + {Y}).to({Y}.dtype)",
    "{X} + {weight}",
    "({X} + {weight}) + ({Y} + {weight})",
    "({X}.float() + {weight}) + ({Y}.float() + {weight})",
    "{Y} + {per_sample} * {X}",
    "{X} + {Y} * {number}",
    "torch.add({X}, {Y}, alpha={number})",
    "{X} + {per_sample}",
)
ROTATIONS = (
    "by_halves({X}, {angles})",
    "interleaved({X}, {angles})",
    "as_complex({X}, {angles}, {flag})",
    "partly({X}, {angles})",
    "assigned({X}, {angles})",
    "attended({X}, {Y}, {angles})",
)
CASTS = ("{X}.to({dtype})", "{X}.to({dtype}).to({X}.dtype)", "{X}.double().to({X}.dtype)", "{X}.clone()", "{X} / 1.0")
VIEWS = (
    "{X}.transpose(0, 1).contiguous().transpose(0, 1)",
    "{X}.transpose(1, 2).contiguous().transpose(1, 2)",
    "{X}.reshape(-1, W).view({X}.shape)",
    "{X}[:, :1].expand({X}.shape)",
    "{X}.contiguous()",
    "torch.cat([{X}, {Y}], -1)[..., 3 : W + 3]",
    "torch.cat([F.silu({X}), F.silu({Y})], 1)[:, ::2]",
    "torch.cat([F.rms_norm({X}, (W,)), F.rms_norm({Y}, (W,))])[1::2]",
    "{X}[:, :, None].expand(-1, -1, 2, -1).flatten(1, 2)[:, ::2]",
)
PRODUCTS = ("{X} @ {matrix}", "F.conv1d({X}.transpose(1, 2), {matrix}[..., None], {like_x}).transpose(1, 2)")
NEAR_MISSES = (
    "torch.relu({X}) + 1e-6",
    "torch.sigmoid({X}) + 1e-3",
    "F.silu({X}) + torch.exp(-8 * ({X} - 1.6) ** 2)",
    "{X} * torch.sigmoid(1.7 * {X})",
    "torch.add(F.silu({X}), {X}, alpha=0.01)",
    "{X} * torch.rsqrt(({X} * {X}).sum(-1, keepdim=True, dtype=torch.int32) / W + 1.0)",
    "{X} / ({X}.square().mean(-1, keepdim=True).sqrt() + 0.1)",
    "{X} * torch.rsqrt({Y}.square().mean(-1, keepdim=True) + {eps})",
    "{X} * torch.rsqrt({X}.square().mean(-1, keepdim=True) + 4 - 4.01).nan_to_num()",
    "({X} - {X}.mean(1, keepdim=True)) * torch.rsqrt({X}.var(-1, keepdim=True) + {eps})",
    "F.silu({X}.clamp(max=-1)) * {Y}.clamp(1, -1)",
    "F.silu({X}.clamp(min=-1)) * {Y}.clamp(-1, 1)",
    "by_halves({X}, -{angles}).flip(-1)",
)
POINTWISE = (
    "{X} + {Y} + {new}",
    "{X} * {number} - {per_sample}",
    "{X} + torch.sin({X} * {weight}) ** 2 / ({weight}.abs() + 0.5)",
    "torch.where({new} > 0, {X}, {Y} * {number})",
    "{X}.masked_fill({per_sample} < 0, 0) + ({new} <= 0.5)",
    "F.leaky_relu({X}) * torch.tanh({per_sample})",
    "torch.maximum({X}, {weight}).clamp(max={limit})",
    "torch.addcmul({X}, {Y}, {weight})",
    "{X} * (torch.arange({X}.shape[1], device={X}.device)[:, None] % 3)",
    "{X} + {X}.roll(2, 1)",
    "F.pad({X}, (1, 0, 2, 0))[:, :-2, :-1] - {Y}",
    "{X}[:, {places}].sum(1, keepdim=True) + {Y}",
    "F.batch_norm({X}.mT.contiguous(), {like_x}, {like_x}.abs() + 0.1, {like_x}, {like_x}).mT",
)
WRITES = (
    "{X}.add_({Y})",
    "{X}.mul_(0.5)",
    "{X}.copy_({Y})",
    "F.silu({X}, inplace=True)",
    "{X}[:, 1:3] = {Y}[:, 3:5]",
    "{X}[1] = 0",
    "{X}[..., 2, :D] = {Y}[..., 1, D : 2 * D] * 2",
    "{X}[..., :D].mul_({Y}[..., D : 2 * D])",
    "{X}.transpose(0, 1)[2, 1:].neg_()",
    "{cache}[:, 5:7] = {X}[:, :2]",
    "{cache}[1, 4].add_({X}[0, 0])",
    "{cache}.index_copy_(1, {places}, {X}[:, :2].to({cache}.dtype))",
    "{cache}.view(-1, W)[{places}] = {X}[0, :2].to({cache}.dtype)",
)
ENDINGS = ("{X}", "{X}", "{X}[:, 1:]", "{X}.transpose(0, 1)", "{X}.sum(1)", "per_token({X})", "static({X})")
# What tends to follow what, so that most graphs have something to fuse.
MOTIFS = (
    (SUMS, NORMS, AFFINE_STEPS),
    (NORMS, AFFINE_STEPS),
    (NORMS, AFFINE_STEPS, SUMS, NORMS, AFFINE_STEPS),
    (NORMS, ACTIVATIONS),
    (NORMS, ROTATIONS),
    (GATES, NORMS),
    (SUMS, ACTIVATIONS),
    (PRODUCTS, GATES),
    (POINTWISE, NORMS, POINTWISE),
    (POINTWISE, POINTWISE),
    *[(each,) for each in (NORMS, ACTIVATIONS, GATES, ROTATIONS, NEAR_MISSES, PRODUCTS)],
)
INTERRUPTIONS = (CASTS, VIEWS, WRITES, WRITES, NEAR_MISSES, POINTWISE)


def gated(x, is_interleaved):
    gate, up = (x[..., ::2], x[..., 1::2]) if is_interleaved else x.chunk(2, -1)
    return functional.silu(gate) * up


def _turned(heads, angles):
    doubled = torch.cat([angles, angles], -1)
    a, b = heads.chunk(2, -1)
    return heads * doubled.cos().to(heads.dtype) + torch.cat([-b, a], -1) * doubled.sin().to(heads.dtype)


def by_halves(x, angles):
    return _turned(x.unflatten(-1, (H, D)), angles).flatten(-2)


def interleaved(x, angles):
    a, b = x.unflatten(-1, (H, -1, 2)).unbind(-1)
    cos, sin = angles.cos(), angles.sin()
    return torch.stack([a * cos - b * sin, b * cos + a * sin], -1).flatten(-3).to(x.dtype)


def as_complex(x, angles, is_conjugated):
    pairs, table = (
        torch.view_as_complex(x.float().reshape(*x.shape[:-1], H, -1, 2)),
        torch.polar(angles * 0 + 1, angles),
    )
    return torch.view_as_real(pairs * (table.conj() if is_conjugated else table)).flatten(-3).to(x.dtype)


def partly(x, angles):
    heads = x.unflatten(-1, (H, D))
    return torch.cat([_turned(heads[..., : D // 2], angles[..., : D // 4]), heads[..., D // 2 :]], -1).flatten(-2)


def assigned(x, angles):
    heads, cos, sin = x.unflatten(-1, (H, D)), angles.cos(), angles.sin()
    (a, b), y = heads.unflatten(-1, (-1, 2)).unbind(-1), torch.empty_like(heads)
    y[..., 0::2], y[..., 1::2] = a * cos - b * sin, a * sin + b * cos
    return y.flatten(-2)


def attended(x, y, angles):
    q, k = (_turned(each.to(x.dtype).unflatten(-1, (H, D)), angles).transpose(1, 2) for each in (x, y))
    return functional.scaled_dot_product_attention(q, k, k).transpose(1, 2).flatten(-2)


def per_token(x):
    scale = x.abs().amax(-1, keepdim=True).float().clamp(min=1e-10) / 448
    return (x.float() / scale).clamp(-448, 448).to(torch.float8_e4m3fn).float() * scale


def static(x):
    return (x.float() * 16).clamp(-448, 448).to(torch.float8_e4m3fn)


_HELPERS = (gated, by_halves, interleaved, as_complex, partly, assigned, attended, per_token, static)
_GLOBALS = {"torch": torch, "F": functional, "math": math, "W": W, "H": H, "D": D} | {
    each.__name__: each for each in _HELPERS
}
_LAYOUTS = {
    "packed": lambda x: x,
    "transposed": lambda x: x.transpose(0, 1).contiguous().transpose(0, 1),
    "channels first": lambda x: x.transpose(1, 2).contiguous().transpose(1, 2),
    "misaligned slice": lambda x: torch.cat([x, x], -1)[..., 1 : W + 1],
}


class _Fields(dict):
    def __init__(self, graph):
        self.graph = graph

    def __missing__(self, name):
        value = getattr(self.graph, f"_{name.lower()}")(self)
        return self.setdefault(name, value) if name in ("X", "Y", "limit", "cache") else value


class RandomGraph:
    def __init__(self, seed):
        self._random, self._seed = random.Random(seed), seed
        self._usual_dtype = self._random.choice([*FLOATS, *FLOATS, "torch.float64"])
        self._parameters, self._tensors, self._lines, self._values = {}, [], [], {}
        for _ in range(self._random.randint(1, 3)):
            for templates in self._random.choice(MOTIFS):
                self._add_line(templates)
                if self._random.random() < 0.25:
                    self._add_line(self._random.choice(INTERRUPTIONS))
            if self._random.random() < 0.4:  # between two products, a call is worth making under Inductor too
                self._add_line(PRODUCTS[:1])
            if self._lines and " = " in self._lines[-1][:6] and self._random.random() < 0.15:
                self._add_line([self._lines[-1].split(" = ", 1)[1]])  # once more
        made = [name for name in self._tensors if name not in self._parameters] or [self._new(None)]
        results = dict.fromkeys([made[-1], *self._random.sample(made, min(len(made), self._random.randint(0, 2)))])
        endings = ", ".join(self._random.choice(ENDINGS).format(X=name) for name in results)
        self.source = "\n    ".join([f"def graph({', '.join(self._parameters)}):", *self._lines, f"return {endings},"])

    def function(self):
        exec(self.source, names := dict(_GLOBALS))
        return names["graph"]

    def inputs(self, device, sizes=SIZES[0]):
        torch.manual_seed(self._seed)
        return [make(device, *sizes) for make in self._parameters.values()]

    def __str__(self):
        inputs = [
            f"# {name}: {x.dtype} {tuple(x.shape)} {x.stride()}"
            for name, x in zip(self._parameters, self.inputs("cpu"), strict=True)
        ]
        return "\n".join([*inputs, self.source])

    def _add_line(self, templates):
        """Drops a line that eager PyTorch refuses, such as a write into a broadcast tensor."""
        text = self._random.choice(templates).format_map(_Fields(self))
        name = f"v{len(self._lines)}"
        line = text if templates is WRITES else f"{name} = {text}"
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                exec(line, dict(_GLOBALS), self._values)
        except RuntimeError:
            return
        self._lines.append(line)
        self._tensors += [name] if templates is not WRITES else []

    def _parameter(self, shape, dtype=None, arrange=lambda x: x):
        """`shape` is a function of B and T."""
        dtype = dtype or eval(self._usual_dtype if self._random.random() < 0.85 else self._dtype(None))
        name = f"p{len(self._parameters)}"
        self._parameters[name] = lambda device, *sizes: arrange(torch.randn(shape(*sizes), device=device).to(dtype))
        self._values[name] = self._parameters[name]("cpu", *SIZES[0])
        return name

    def _new(self, fields):
        layout = _LAYOUTS[self._random.choice(["packed"] * 8 + list(_LAYOUTS))]
        self._tensors.insert(0, name := self._parameter(lambda b, t: (b, t, W), arrange=layout))
        if self._random.random() < 0.8:  # or else a dynamic graph may have a symbol for the width too
            self._lines.append(f"assert {name}.shape[-1] == W")
        return name

    def _x(self, fields):
        if not self._tensors:
            return self._new(fields)
        return self._tensors[-1] if self._random.random() < 0.85 else self._random.choice(self._tensors)

    def _y(self, fields):
        return (
            self._random.choice(self._tensors) if self._tensors and self._random.random() < 0.5 else self._new(fields)
        )

    def _weight(self, fields):
        return self._parameter(lambda b, t: (W,))

    def _like_x(self, fields):
        return self._parameter(lambda b, t: (W,), self._values[fields["X"]].dtype)

    def _optional(self, fields):
        return self._like_x(fields) if self._random.random() < 0.6 else "None"

    def _per_sample(self, fields):
        return self._parameter(lambda b, t: (b, 1, W))

    def _matrix(self, fields, width=W):
        return self._parameter(lambda b, t: (W, width), self._values[fields["X"]].dtype, lambda x: x / 8)

    def _wide_matrix(self, fields):
        return self._matrix(fields, 2 * W)

    def _angles(self, fields):
        return self._parameter(lambda b, t: (t, 1, D // 2), torch.float32)

    def _cache(self, fields):
        return self._parameter(lambda b, t: (b, 100, W))

    def _places(self, fields):
        return self._parameter(lambda b, t: (2,), torch.float32, lambda x: x.argsort() + 7)

    def _dtype(self, fields):
        return self._random.choice(FLOATS)

    def _eps(self, fields):
        return self._random.choice([1e-6, 1e-5, 0.25])

    def _number(self, fields):
        return self._random.choice([0.5, 1.4, -2, 1])

    def _limit(self, fields):
        return self._random.choice([0.5, 7])

    def _flag(self, fields):
        return self._random.randint(0, 1)

    def _axis(self, fields):
        return self._random.choice([-1, -1, -1, 1])
