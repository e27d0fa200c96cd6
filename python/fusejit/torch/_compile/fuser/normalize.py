"""Leaves one spelling where a model has several, before anything is matched."""

import contextlib
from collections.abc import Iterable

import torch
from torch.fx import Node

from fusejit.torch._compile.fuser.editor import Editor
from fusejit.torch._compile.graph.aliases import is_new_memory, is_whole, memory_of
from fusejit.torch._compile.graph.nodes import FLOATS, NotFusable, fake, first, is_tensor, name_of, sole_user

aten = torch.ops.aten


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
            with editor.working_at(node, like=node):
                column = editor.reshaped(bias, [*fake(bias).shape, *[1] * (fake(node).ndim - 2)])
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


def drop_copies_for_convolutions(editor: Editor, nodes: Iterable[Node]) -> None:
    """A convolution with channels-last weights would copy its contiguous input back."""
    for node in nodes:
        if node.target is not aten.clone.default or not _channels_last(source := first(node)):
            continue
        is_for_convolutions = all(
            name_of(user) == "convolution"
            and _channels_last(user)
            and editor.effects.span_of(user) == editor.effects.span_of(node)
            for user in node.users
        )
        is_safe = is_new_memory(memory_of(source)) and is_whole(source) and not editor.effects.is_written(source)
        if is_for_convolutions and is_safe:
            node.replace_all_uses_with(source)
            editor.graph.erase_node(node)


def _channels_last(node: Node) -> bool:
    return is_tensor(node) and fake(node).ndim == 4 and isinstance(stride := fake(node).stride(1), int) and stride == 1
