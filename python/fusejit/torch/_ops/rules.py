"""The library's rules for a call that is being traced, whose sizes may be symbols."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from fusejit import _calls, _native
from fusejit._interop.torch_state import size_seen


class TensorRule(NamedTuple):
    shape: tuple[Any, ...]  # in the symbols of the inputs' sizes
    strides: tuple[Any, ...]  # none if the tensor is packed
    dtype: str
    strided_axes: int  # so many leading axes may have any strides


def outlined(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """With the traced sizes. Those are only checked, so one that depends on data gets a value that the op allows."""
    outlines = {
        name: _calls.Outline(
            each.dtype, [size_seen(size, arguments.get("groups", int(name != "x"))) for size in each.shape]
        )
        for name, each in arguments.items()
        if isinstance(each, torch.Tensor)
    }
    return {**arguments, **outlines}


def rules_of(kind: str, arguments: Mapping[str, Any]) -> dict[str, TensorRule]:
    """No reference cycle may hold the tensors: when Python collects one, PyTorch 2.6 forgets which node made them."""
    shapes = {name: tuple(each.shape) for name, each in arguments.items() if hasattr(each, "shape")}
    rules = _native.tensors_of_entry(_calls.entry_of(kind, outlined(arguments)), shapes)
    return {name: TensorRule(*rule) for name, rule in rules.items()}
