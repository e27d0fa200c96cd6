"""Config entries as benchmark cases, with their random inputs."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch

from torch_reference import pipeline
from torch_reference.dtypes import DTYPES
from torch_reference.pipeline import CACHES, Tensors

PAGE = 16  # tokens in a block of a cache
CACHE_SCALE = 0.0437  # with a round number, many 16-bit values would fall on ties between two fp8 codes
TENSOR_SCALE = 0.00731  # of NVFP4: about the largest result over 448 * 6


@dataclass
class Case:
    """`entry` may have -1 sizes, which `shape` then gives. With a rope or a cache, the first axis is the tokens."""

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
        if "axis" in self.entry:
            return [self.shape[self.entry["axis"]]]
        return self.shape[-2 if self.entry.get("per_head_params") else self.entry.get("begin_axis", -1) :]

    @property
    def rope(self) -> pipeline.Rope:
        return pipeline.rope_of(self.entry, self.shape[-1])

    @property
    def caches(self) -> list[str]:
        return pipeline.caches_of(self.entry)

    def random_inputs(self, device: str = "cuda") -> Tensors:
        """What a caller passes, which includes the caches. They start as zeros, and have a place for each token."""
        names = ["x", *self.entry.get("inputs", ()), *self.caches]
        if self.entry["op"] == "qkv":
            names += ["k", "v"] if "v_cache" in names else ["k"]
        with torch.device(device):
            tables = self._random_tables() if "rope" in self.entry else {}
            return {name: tables[name] if name in tables else self._random_tensor(name) for name in names}

    def _random_tables(self) -> Tensors:
        shared_axes = [] if "positions" in self.entry["inputs"] else [1] * (len(self.shape) - 2)
        angles = 2 * math.pi * torch.rand(self.shape[0], *shared_axes, self.rope.dims // 2)
        dtype = DTYPES[self.entry["rope"].get("table_dtype", self.entry["dtype"])]
        return {"cos": angles.cos().to(dtype), "sin": angles.sin().to(dtype)}

    def _random_tensor(self, name: str) -> torch.Tensor:
        shape, dtype, tokens = self.shape, self.entry["dtype"], self.shape[0]
        if name in ("positions", "slots"):
            return torch.randperm(tokens)
        if name == "static_scale":
            return torch.full([1], TENSOR_SCALE)
        if name in ("k_scale", "v_scale"):
            return torch.full([1], CACHE_SCALE)
        if name in CACHES:
            shape = [math.ceil(tokens / PAGE), PAGE, self.entry["kv_heads"], shape[-1]]
            return torch.zeros(shape, dtype=DTYPES[self.entry.get("cache_dtype", dtype)])
        if name in ("weight", "bias", "input_norm_weight", "k_weight"):
            shape, dtype = self.parameter_shape, self.entry.get("param_dtype", dtype)
        if name == "input_bias":
            shape = self.parameter_shape
        if name in ("mod_scale", "mod_shift"):
            shape = [shape[0], *[1] * (len(shape) - 2), shape[-1]]
        if name in ("k", "v"):
            shape = [tokens, self.entry["kv_heads"], shape[-1]]
        return torch.randn(shape, dtype=DTYPES[dtype])


def bytes_of(tensors: Tensors) -> int:
    """A cache counts with the rows that are written."""
    return sum(
        tensor[0, 0].nbytes * len(tensors["slots"]) if name in CACHES else tensor.nbytes
        for name, tensor in tensors.items()
    )
