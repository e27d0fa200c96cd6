"""Asks the library whether it would take a call, so that the fuser states none of its rules again."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from fusejit import _calls
from fusejit._interop.torch_state import size_seen
from fusejit._names import NUMBERS, TENSORS
from fusejit._native import ArgumentError, ConfigError, check_call
from fusejit._op import to_json
from fusejit.torch._compile.graph.nodes import NotFusable, spelled


class Outline(NamedTuple):
    """All that the library is told of a tensor. The sizes are those that are being traced."""

    dtype: torch.dtype
    shape: tuple[int, ...]

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Outline":
        return cls(tensor.dtype, tuple(map(size_seen, tensor.shape)))

    @property
    def ndim(self) -> int:
        return len(self.shape)


def check_with_library(kind: str, arguments: Mapping[str, Any]) -> None:
    """`arguments` are a function's, with outlines for the tensors. Raises NotFusable for what a launch refuses."""
    tensors = {name: each for name, each in arguments.items() if name in TENSORS and each is not False}
    numbers = {name: each for name, each in arguments.items() if name in NUMBERS}
    try:
        entry = to_json(_calls.entry_of(kind, dict(arguments), arguments["x"].shape))
        check_call(entry, numbers | {name: (spelled(dtype), shape) for name, (dtype, shape) in tensors.items()})
    except (ArgumentError, ConfigError) as error:
        raise NotFusable(f"no op takes it ({error})") from None
