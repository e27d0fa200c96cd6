"""Readies a fused graph to run as it is, on PyTorch's own kernels."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from fusejit.torch import _sites
from fusejit.torch._fuser.editor import reads_only_values
from fusejit.torch._fuser.joined_op import parts_of
from fusejit.torch._fuser.nodes import (
    FUSED_CALLS,
    fake,
    first,
    is_tensor,
    name_of,
    readers_of,
    same_sizes,
    same_strides,
    views_of,
)

aten = torch.ops.aten

_IN_PLACE = ("index_copy", "index_put", "index_add", "scatter", "add", "sub", "mul")


def _can_be_in_place(write: Node, target: Node, value: Node) -> bool:
    """For `target.copy_(value)`, where `value` is an op on `target`."""
    old, new = fake(target), fake(value)
    if write.users or old.dtype != new.dtype or not same_sizes(old.shape, new.shape) or not same_strides(old, new):
        return False
    is_last_to_read = all(each in (write, value) or each < value for each in readers_of(target))
    reads_it_once = set(views_of(target)).isdisjoint(
        each for each in tree_leaves((value.args[1:], value.kwargs)) if isinstance(each, Node)
    )
    readers = {*readers_of(value), *readers_of(target)} - {write}
    return is_last_to_read and reads_it_once and all(map(reads_only_values, readers))


def _write_inputs_in_place(module: GraphModule) -> None:
    """A functional graph copies a cache, changes the copy, and copies that back."""
    for write in module.graph.find_nodes(op="call_function", target=aten.copy_.default):
        target, value = write.args[:2]
        is_update = target.op == "placeholder" and name_of(value) in _IN_PLACE and first(value) is target
        if is_update and _can_be_in_place(write, target, value):
            value.target = getattr(getattr(aten, name_of(value) + "_"), value.target._overloadname)
            module.graph.erase_node(write)


def _drop_copies_for_convolutions(module: GraphModule) -> None:
    """A convolution with channels-last weights would copy its contiguous input back."""
    for node in module.graph.find_nodes(op="call_function", target=aten.clone.default):
        is_for_convolutions = all(name_of(user) == "convolution" and _channels_last(user) for user in node.users)
        if is_for_convolutions and _channels_last(first(node)):
            node.replace_all_uses_with(first(node))
            module.graph.erase_node(node)


def _channels_last(node: Node) -> bool:
    return is_tensor(node) and fake(node).ndim == 4 and isinstance(stride := fake(node).stride(1), int) and stride == 1


def _launch_joined(
    parts: list[tuple[Callable[..., None], int]], axis: int, dtype: torch.dtype, widths: int, *tensors: torch.Tensor
) -> torch.Tensor:
    """`parts` has each launch, and the place of its x among the tensors."""
    lengths = [tensors[start].shape[axis] for _, start in parts]
    shape = [*tensors[0].shape[:-1], widths]
    shape[axis] = sum(lengths)
    joined = tensors[0].new_empty(shape, dtype=dtype)
    ends = [start for _, start in parts[1:]] + [len(tensors)]
    for (launch, start), end, y in zip(parts, ends, joined.split(lengths, axis), strict=True):
        launch(*tensors[start:end], y)
    return joined


def _launcher(node: Node) -> Any:
    if name_of(node) == "fusejit::run":
        return _sites.site(node.args[0], node.args[2]).launch  # type: ignore[arg-type]
    parts, start = [], 0
    for signature, tensors, numbers in parts_of(*node.args[:3]):  # type: ignore[arg-type]
        parts.append((_sites.site(signature, numbers, ["y"]).launch_into, start))
        start += len(tensors)
    return functools.partial(_launch_joined, parts, node.args[3], fake(node).dtype, fake(node).shape[-1])  # type: ignore[arg-type]


def call_sites(module: GraphModule) -> None:
    graph = module.graph
    for node in list(graph.nodes):
        if name_of(node) in FUSED_CALLS:
            setattr(module, name := f"launch_{node.name}", _launcher(node))
            with graph.inserting_before(node):
                launcher = graph.create_node("get_attr", name)
                node.replace_all_uses_with(graph.call_method("__call__", (launcher, *node.args[1])))
            graph.erase_node(node)


def finish(module: GraphModule) -> None:
    _drop_copies_for_convolutions(module)
    _write_inputs_in_place(module)
    call_sites(module)
    module.recompile()
