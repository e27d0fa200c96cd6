"""Keeps interpolate() whole for PyTorch's own kernels. AOTAutograd would turn it into a dozen slower ops."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import GraphModule
from torch.nn import functional

from fusejit._interop.torch_private import FunctionalTensor, suggest_memory_format
from fusejit._interop.torch_state import needing_gradient

_PARAMETERS = inspect.signature(functional.interpolate)


def _interpolate(x: torch.Tensor, *arguments: Any) -> torch.Tensor:
    return functional.interpolate(x, *arguments)


_op = torch.library.custom_op(
    "fusejit::interpolate",
    _interpolate,
    mutates_args=(),
    schema="(Tensor x, SymInt[]? size, float[]? scale, str mode, bool? corners, bool? redo, bool antialias) -> Tensor",
)


@_op.register_fake
def _traced(x: torch.Tensor, *arguments: Any) -> torch.Tensor:
    """The kernels keep x's order of axes. The ops that stand for them in a trace may not, with few channels."""
    return _interpolate(x, *arguments).contiguous(memory_format=_format_of(x))


def _format_of(x: torch.Tensor) -> torch.memory_format:
    """Where both fit, as with one pixel, PyTorch goes by strides that a trace does not get right."""
    return torch.contiguous_format if x.is_contiguous() else suggest_memory_format(x)


def _whole(x: torch.Tensor, size: Any, scale: Any, *others: Any) -> torch.Tensor:
    lists = [
        each if each is None or isinstance(each, list | tuple) else [each] * (x.ndim - 2) for each in (size, scale)
    ]
    if (
        type(x) is not FunctionalTensor
        or needing_gradient({"x": x})
        or not all(isinstance(each, int | float) for each in lists[1] or ())
    ):
        return _interpolate(x, size, scale, *others)
    if torch.is_autocast_enabled(x.device.type):  # which may widen x, and does not see our op
        x = x.to(_interpolate(x, size, scale, *others).dtype)
    return _op(x, *lists, *others)  # type: ignore[no-any-return]


@contextlib.contextmanager
def interpolations_hidden(module: GraphModule) -> Iterator[None]:
    """In Dynamo's graph."""
    calls = {node: (node.args, node.kwargs) for node in module.graph.nodes if node.target is functional.interpolate}
    for node in calls:
        arguments = _PARAMETERS.bind(*node.args, **node.kwargs)
        arguments.apply_defaults()
        node.target, node.args, node.kwargs = _whole, arguments.args, {}
    module.recompile()
    try:
        yield
    finally:
        for node, (args, kwargs) in calls.items():
            node.target, node.args, node.kwargs = functional.interpolate, args, kwargs
        module.recompile()


def reveal_interpolations(module: GraphModule) -> None:
    """In the ATen graph."""
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.fusejit.interpolate.default):
        with module.graph.inserting_after(node):
            laid_out = module.graph.call_method("contiguous", (), {"memory_format": _format_of(node.meta["val"])})
        node.replace_all_uses_with(laid_out)
        node.target, laid_out.args, laid_out.meta = functional.interpolate, (node,), node.meta
    module.recompile()
