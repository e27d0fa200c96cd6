"""Which nodes show the same memory, and who reads it."""

from collections.abc import Iterator

import torch
from torch.fx import Node

from fusejit.torch._compile.graph.nodes import (
    FUSED_CALLS,
    fake,
    first,
    is_tensor,
    name_of,
    reachable,
    same,
    same_sizes,
    same_strides,
)

# Views whose schemas do not say so.
_UNMARKED_VIEWS = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "unsafe_chunk")


def is_alias(node: Node) -> bool:
    """Whether the node shows memory of its first argument, as any dtype, and neither reads nor writes that."""
    if name_of(node) == "getitem":
        node = first(node)
    return bool(getattr(node.target, "is_view", False)) or name_of(node) in _UNMARKED_VIEWS


def memory_of(node: Node) -> Node:
    """The node that made the memory which this one shows."""
    while is_alias(node):
        node = first(node)
    return node


def aliases_of(node: Node) -> list[Node]:
    """With the node itself."""
    return reachable(node, lambda each: [user for user in each.users if is_alias(user) and first(user) is each])


def readers_of(node: Node) -> Iterator[Node]:
    """The nodes that use its values, directly or through views."""
    return (user for alias in aliases_of(node) for user in alias.users if not is_alias(user))


def is_plain(node: Node) -> bool:
    """Whether the op is done with its arguments when it returns. A collective or a custom op may keep or return one."""
    name = name_of(node)
    return name in (*FUSED_CALLS, "fusejit::interpolate") or (name != "" and "::" not in name)


def share_memory(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.untyped_storage() is b.untyped_storage()


def same_place(a: torch.Tensor, b: torch.Tensor) -> bool:
    """For two views of one memory."""
    is_alike = a.dtype == b.dtype and same_sizes(a.shape, b.shape) and same_strides(a, b)
    return is_alike and same(a.storage_offset(), b.storage_offset())


def show_the_same(a: Node, b: Node) -> bool:
    return memory_of(a) is memory_of(b) and same_place(fake(a), fake(b))


def is_new_memory(node: Node) -> bool:
    """Whether the node's op allocated its result, so that nothing outside the graph has that."""
    maker = first(node) if name_of(node) == "getitem" else node
    if not is_tensor(node) or not is_plain(maker) or is_alias(node) or fake(node).layout != torch.strided:
        return False
    inputs = [fake(each) for each in maker.all_input_nodes if is_tensor(each)]
    return not any(each.layout != torch.strided or share_memory(each, fake(node)) for each in inputs)


def is_whole(node: Node) -> bool:
    """Whether the node shows all of its memory, and each value once."""
    value, made = fake(node), memory_of(node)
    if not is_tensor(made) or fake(made).dtype != value.dtype or not same(fake(made).numel(), value.numel()):
        return False
    return not any(name_of(each) in ("expand", "as_strided", "unfold") for each in _views_before(node))


def _views_before(node: Node) -> list[Node]:
    return reachable(node, lambda each: [first(each)] if is_alias(each) else [])
