"""Keeps interpolate() whole for PyTorch's own kernels. AOTAutograd would turn it into a dozen slower ops."""

import inspect
from typing import Any

import torch
from torch.fx import GraphModule
from torch.nn import functional

from fusejit._torch_state import is_being_traced

_PARAMETERS = inspect.signature(functional.interpolate)


def _interpolate(x: torch.Tensor, *arguments: Any) -> torch.Tensor:
    return functional.interpolate(x, *arguments)


_op = torch.library.custom_op(
    "fusejit::interpolate",
    _interpolate,
    mutates_args=(),
    schema="(Tensor x, SymInt[]? size, float[]? scale, str mode, bool? corners, bool? redo, bool antialias) -> Tensor",
)
_op.register_fake(_interpolate)


def _whole(x: torch.Tensor, size: Any, scale: Any, *others: Any) -> torch.Tensor:
    lists = [
        each if each is None or isinstance(each, list | tuple) else [each] * (x.ndim - 2) for each in (size, scale)
    ]
    if (
        not is_being_traced(x)
        or torch.is_autocast_enabled(x.device.type)
        or not all(isinstance(each, int | float) for each in lists[1] or ())
    ):
        return _interpolate(x, size, scale, *others)
    return _op(x, *lists, *others)  # type: ignore[no-any-return]


def hide_interpolations(module: GraphModule) -> None:
    """In Dynamo's graph."""
    for node in module.graph.find_nodes(op="call_function", target=functional.interpolate):
        arguments = _PARAMETERS.bind(*node.args, **node.kwargs)
        arguments.apply_defaults()
        node.target, node.args, node.kwargs = _whole, arguments.args, {}
    module.recompile()


def reveal_interpolations(module: GraphModule) -> None:
    """In the ATen graph."""
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.fusejit.interpolate.default):
        node.target = functional.interpolate
