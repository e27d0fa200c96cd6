"""Leaves one spelling where a model has several, before anything is matched."""

import contextlib
from collections.abc import Iterable

import torch
from torch.fx import Graph, Node

from fusejit._interop import torch_state
from fusejit.torch._compile.fuser.editor import Editor
from fusejit.torch._compile.graph.effects import is_higher_order
from fusejit.torch._compile.graph.nodes import FLOATS, NotFusable, fake, first, is_tensor, sole_user

aten = torch.ops.aten


def name_integer_products(graph: Graph) -> None:
    """torchao wraps its product of int8 in a higher-order op, which calls _int_mm but would count as an effect."""
    for node in filter(is_higher_order, graph.nodes):
        is_product = node.target.__name__ == "out_dtype" and node.args[:2] == (aten.mm.default, torch.int32)
        factors = map(fake, node.all_input_nodes)
        if is_product and all(x.dtype == torch.int8 and x.device.type == torch_state.GPU for x in factors):
            node.target, node.args = aten._int_mm.default, node.args[2:]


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
