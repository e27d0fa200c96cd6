"""Config entries as benchmark cases, with their random inputs."""

import math
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch

Tensors: TypeAlias = dict[str, torch.Tensor]

DTYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "int8": torch.int8,
    "fp8_e4m3": torch.float8_e4m3fn,
}


@dataclass
class Case:
    """`entry` may have -1 sizes, which `shape` then gives."""

    entry: dict[str, Any]
    shape: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.shape = self.shape or self.entry["shape"]

    @property
    def channels_last(self) -> bool:
        return self.entry.get("layout") == "channels_last"

    @property
    def parameter_shape(self) -> list[int]:
        if self.entry["op"] == "group_norm":
            return [self.shape[-1 if self.channels_last else 1]]
        return self.shape[self.entry.get("begin_axis", -1) :]

    def random_inputs(self) -> Tensors:
        inputs = {}
        for name in ("x", *self.entry.get("inputs", ())):
            shape, dtype = self.shape, self.entry["dtype"]
            if name in ("weight", "bias", "input_bias"):
                shape = self.parameter_shape
            if name in ("weight", "bias"):
                dtype = self.entry.get("param_dtype", dtype)
            if name in ("mod_scale", "mod_shift"):
                shape = [shape[0], *[1] * (len(shape) - 2), shape[-1]]
            inputs[name] = torch.randn(shape, dtype=DTYPES[dtype], device="cuda")
        return inputs


def bytes_of(tensors: Tensors) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())


def geometric_mean(values: list[float]) -> float:
    return math.exp(sum(map(math.log, values)) / len(values))
