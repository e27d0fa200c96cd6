"""The pipeline of docs/ops.md in PyTorch's ops, for the calls of a fused graph where there is no GPU.

The emulator has few ops, since each takes long to compile. So a site here still launches, which has the library check
every tensor, and then gets its values from these formulas.
"""

from concurrent.futures import ThreadPoolExecutor

import torch
from torch.nn import functional

from fusejit import _calls
from fusejit.torch._ops import sites
from fusejit.torch._ops.signature import decode, tensor_names

ACTIVATIONS = {
    "gelu_tanh": lambda v: functional.gelu(v, approximate="tanh"),
    "gelu": functional.gelu,
    "silu": functional.silu,
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "relu2": lambda v: torch.relu(v) ** 2,
    "quick_gelu": lambda v: v * torch.sigmoid(1.702 * v),
}
DTYPES = {"fp8_e4m3": torch.float8_e4m3fn, "fp8_e5m2": torch.float8_e5m2}
real_site = sites.site
_APART = ThreadPoolExecutor(1)


class Call:
    def __init__(self, kind, arguments):
        self.kind, self.given, self.dtype = kind, arguments, arguments["x"].dtype
        self.axis = arguments.get("axis", -1)
        if kind == "group_norm":
            self.axis = -1 if arguments["layout"] == "channels_last" else 1

    def __getitem__(self, name):
        value = self.given.get(name)
        return value.to(torch.float64, copy=True) if isinstance(value, torch.Tensor) else value

    def along_channels(self, name, default, rank):
        """A parameter, or a group norm's broadcast residual, shaped to broadcast against x."""
        if (value := self[name]) is None or (self.axis == -1 and self.kind != "group_norm"):
            return default if value is None else value
        shape = [len(value) if value.ndim == 2 else 1, *[1] * (rank - 1)]
        shape[self.axis] = value.shape[-1]
        return value.reshape(shape)

    def rms(self, h):
        return h / (h.square().mean(self.axis, keepdim=True) + self["eps"]).sqrt()

    def weighted(self, v, name):
        offset = self["weight_offset"] or 0
        return v * (offset + self.along_channels(name, 1 - offset, v.ndim))

    def gated(self, v, gate):
        limit = torch.inf if self["gate_limit"] is None else self["gate_limit"]
        return ACTIVATIONS[self["activation"]](gate.clamp(max=limit)) * (
            v.clamp(-limit, limit) + (self["up_offset"] or 0)
        )

    def normalized(self, h):
        if self.kind == "rms_norm":
            return self.rms(h)
        if self.kind == "layer_norm":
            return self.rms(h - h.mean(self.axis, keepdim=True))
        if self.kind == "l2_norm":
            squares = h.square().sum(self.axis, keepdim=True)
            return h / (
                squares.sqrt().clamp(min=self["eps"]) if self["eps_mode"] == "clamp" else (squares + self["eps"]).sqrt()
            )
        if self.kind == "group_norm":
            return functional.group_norm(h.movedim(self.axis, 1), self["groups"], eps=self["eps"]).movedim(1, self.axis)
        return h

    def rotated(self, v):
        if not (rope := self["rope"]):
            return v
        heads = v.unflatten(-1, (-1, rope.get("head_dim", v.shape[-1]))).clone()
        run = heads[..., rope.get("offset", 0) :][..., : rope.get("dims", heads.shape[-1])]
        a, b = run.chunk(2, -1) if rope["style"] == "half" else (run[..., ::2], run[..., 1::2])
        cos, sin = self["cos"][..., None, :], self["sin"][..., None, :]
        a[...], b[...] = a * cos - b * sin, b * cos + a * sin
        return heads.flatten(-2)

    def quantized(self, v):
        quant = self["quant"]
        limit = torch.finfo(DTYPES[quant["dtype"]]).max
        if quant["mode"] == "static":
            scaled = v * (self["multiplier"] or 1) if self["static_scale"] is None else v / self["static_scale"]
            return {"y": scaled.clamp(-limit, limit).float()}
        groups = v.unflatten(-1, (-1, quant.get("group_size", v.shape[-1])))
        scale = groups.abs().amax(-1).clamp(min=1e-10) / limit
        return {"y": (groups / scale[..., None]).flatten(-2).clamp(-limit, limit).float(), "scale": scale}

    def heads(self, x, weight):
        return self.rotated(self[x] if self[weight] is None else self.weighted(self.rms(self[x]), weight))

    def outputs(self):
        if self.kind == "qkv":
            return {"y": self.heads("x", "weight"), "k_out": self.heads("k", "k_weight")}
        rank, results = self["x"].ndim, {}
        h = self["x"] + self.along_channels("input_bias", 0, rank)
        if self["input_norm_weight"] is not None:
            h = self.weighted(self.rms(h), "input_norm_weight").to(self.dtype).double()
        if self["x_gate"] is not None:
            h = h * self["x_gate"]
        if (residual := self["residual"]) is not None:
            if self.given.get("residual_broadcast", "none") != "none":
                residual = self.along_channels("residual", 0, rank)
            h = (h + self.given.get("residual_alpha", 1) * residual).to(self.given["residual"].dtype).double()
            results["residual_out"] = h
        if self["gate_before_norm"]:
            h = self.gated(h, self["gate"])
        v = self.normalized(h)
        v = self.weighted(v.to(self.dtype).double() if self["round_before_weight"] else v, "weight")
        v = v + self.along_channels("bias", 0, rank)
        v = v * (1 if self["mod_scale"] is None else 1 + self["mod_scale"])
        v = self.rotated(v + (0 if self["mod_shift"] is None else self["mod_shift"]))
        if self["gated"]:
            gate, up = (v[..., ::2], v[..., 1::2]) if self["gate_layout"] == "interleaved" else v.chunk(2, -1)
            v = self.gated(up, gate)
        elif self["activation"] and not self["gate_before_norm"]:
            v = ACTIVATIONS[self["activation"]](v) if self["gate"] is None else self.gated(v, self["gate"])
        return results | ({"y_unquantized": v, **self.quantized(v)} if self["quant"] else {"y": v})


class Site:
    """Stands for fusejit.torch._ops.sites.site()."""

    def __init__(self, signature, numbers, new_outputs=()):
        self.real, self.signature, self.numbers = real_site(signature, numbers, new_outputs), signature, numbers
        self.new_outputs, self.count = new_outputs, len(tensor_names(signature))

    def evaluate(self, tensors):
        kind, arguments = decode(self.signature, tensors[: self.count], self.numbers)
        # On a thread of its own, whose memory a profile of the call does not count.
        values = _APART.submit(torch.inference_mode()(Call(kind, arguments).outputs)).result()
        return {name: values[name] for name in _calls.output_names(arguments)}

    def launch(self, *tensors):
        values, outputs = self.evaluate(tensors), self.real.launch(*tensors)
        return tuple(output.copy_(value) for output, value in zip(outputs, values.values(), strict=True))

    def launch_into(self, *arguments):
        if "k_cache" in tensor_names(self.signature):
            self.real.launch_into(*arguments)  # a write into a cache is left to the emulator
            return
        tensors = [sites._as_tensor(each) for each in arguments]
        values = self.evaluate(tensors)
        self.real.launch_into(*arguments)
        for name, output in zip(self.new_outputs, tensors[self.count :], strict=True):
            output.copy_(values[name])
