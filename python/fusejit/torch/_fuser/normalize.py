"""Leaves one spelling where a model has several, before anything is matched."""

import contextlib
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import Node

from fusejit.torch._fuser.editor import Editor, reads_only_values, takes_any_strides
from fusejit.torch._fuser.nodes import (
    COPIES,
    FLOATS,
    NotFusable,
    fake,
    first,
    has_tag,
    is_number,
    is_tensor,
    is_view,
    name_of,
    operands_of,
    same_sizes,
    same_strides,
    sole_user,
    with_number,
)

aten = torch.ops.aten

_CONSTANTS = ("arange", "iota", "scalar_tensor", "full")
# A shared product would hold its memory for longer, and two norms that share their squares could not both be fused.
_NOT_SHARED = ("mm", "addmm", "bmm", "baddbmm", "convolution", "pow", "var", "linalg_vector_norm")


def _pinned(editor: Editor) -> set[Node]:
    """The nodes whose memory matters, and not only their values: outputs, and what as_strided or a custom op gets."""
    pinned: set[Node] = set()
    for node in reversed(editor.graph.nodes):
        if not reads_only_values(node) or (node in pinned and is_view(node)):
            pinned.update(node.all_input_nodes)
    return pinned


def _repeats_its_argument(node: Node) -> Node | None:
    """As an idle dropout does, or a division by a scale of 1."""
    source = None
    for name, neutral in (("add", 0), ("mul", 1)):
        if (found := with_number(node, name)) and found[1] == neutral:
            source = found[0]
    if (pair := operands_of(node, "div")) and is_number(pair[1]) and pair[1] == 1:
        source = pair[0]
    if name_of(node) in (*COPIES, "alias", "detach", "slice", "expand"):
        source = first(node)
    if source is None or not is_tensor(source):
        return None
    before, after = fake(source), fake(node)
    alike = (before.dtype, before.device) == (after.dtype, after.device) and same_sizes(before.shape, after.shape)
    return source if alike and same_strides(before, after) and not node.kwargs.get("pin_memory") else None


def remove_repeats(editor: Editor, nodes: Iterable[Node]) -> None:
    """Drops steps that change nothing, and does once what the model does twice, such as casting a norm's result."""
    pinned = _pinned(editor)
    known: dict[tuple[Any, str], Node] = {}
    for node in nodes:
        if not takes_any_strides(node) and name_of(node) not in _CONSTANTS:
            continue
        earlier = _repeats_its_argument(node)
        if node in pinned:
            # Memory that was made for this node alone serves as well as its own.
            is_own = earlier and has_tag(earlier, torch.Tag.pointwise) and sole_user(earlier) is node
            earlier = earlier if is_own else None
        elif earlier is None and is_tensor(node) and name_of(node) not in _NOT_SHARED and "::" not in name_of(node):
            earlier = known.setdefault((node.target, repr((node.args, node.kwargs))), node)
        if earlier is not None and earlier is not node:
            node.replace_all_uses_with(earlier)
            editor.graph.erase_node(node)


def compute_sizes(editor: Editor, nodes: Iterable[Node]) -> None:
    """A tensor that is only asked for its size need not exist, so the sizes come from the graph's inputs instead."""
    for node in nodes:
        if node.target is aten.sym_size.int and isinstance(node.meta.get("val"), torch.SymInt):
            with contextlib.suppress(NotFusable):
                if isinstance(size := editor.size(node.meta["val"]), Node):
                    node.replace_all_uses_with(size)
                    editor.graph.erase_node(node)


def split_convolution_biases(editor: Editor, nodes: Iterable[Node]) -> list[Node]:
    """PyTorch and Inductor add a bias in a kernel of its own, so a fused call may as well. Returns the new sums."""
    sums = []
    for node in nodes:
        if node.target is not aten.convolution.default or not is_tensor(bias := node.args[2]):
            continue
        assert isinstance(bias, Node)
        if fake(node).dtype in FLOATS and fake(bias).dtype == fake(node).dtype:
            node.update_arg(2, None)
            column = editor.add(aten.reshape.default, bias, [-1, *[1] * (fake(node).ndim - 2)])
            total = editor.add(aten.add.Tensor, node, column)
            total.meta = dict(node.meta)
            node.replace_all_uses_with(total, lambda user, total=total: user is not total)  # type: ignore[misc]
            sums.append(total)
    return sums


def rejoin_convolution_biases(editor: Editor, sums: list[Node]) -> None:
    """Undoes the split where no call took the bias."""
    for total in sums:
        if not total._erased and sole_user(first(total)) is total:
            convolution, column = total.all_input_nodes
            convolution.update_arg(2, first(column))
            total.replace_all_uses_with(convolution)
            editor.erase([total])
