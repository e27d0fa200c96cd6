"""Makes linear calls of the experts' products, which read each chosen expert once and where it lies."""

from typing import Any

import torch
from torch.fx import Node

from fusejit.torch._compile.fuser.decode import narrow_weights
from fusejit.torch._compile.fuser.decode.products import are_few
from fusejit.torch._compile.fuser.editor import Editor
from fusejit.torch._compile.fuser.mixtures.steps import is_on_gpu, place_for
from fusejit.torch._compile.fuser.profit import is_generated, storage_of
from fusejit.torch._compile.graph.indices import unsorted
from fusejit.torch._compile.graph.nodes import (
    PERMUTES,
    NotFusable,
    fake,
    first,
    is_tensor,
    name_of,
    reachable,
    same,
    same_sizes,
)
from fusejit.torch._compile.patterns.experts import GROUPED_PRODUCTS, MOST_CHOICES, ExpertProduct, batched_product_at
from fusejit.torch._compile.patterns.narrow_weights import NarrowWeight
from fusejit.torch._compile.patterns.sorted_rows import SortedRows

aten = torch.ops.aten


def _codes_of(product: ExpertProduct) -> NarrowWeight | None:
    return product.narrow if fake(product.y).dtype in narrow_weights.DTYPES else None


def _weight_of(editor: Editor, product: ExpertProduct) -> dict[str, Any]:
    """The weight where it lies, and the keys that say how."""
    if narrow := _codes_of(product):
        return narrow_weights.arguments_for(editor, narrow, fake(product.y).dtype)
    node, matrices, is_transposed = product.matrices, fake(product.matrices), product.is_transposed
    if matrices.dtype != fake(product.y).dtype:
        raise NotFusable("its weights are codes, which need rows of f16 or bf16")
    if not same(matrices.stride(2), 1):
        if not same(matrices.stride(1), 1):
            raise NotFusable("its weights would have to be copied first")
        source, swapped = fake(first(node)) if name_of(node) in PERMUTES else matrices, matrices.mT
        is_undone = same_sizes(source.shape, swapped.shape) and same_sizes(source.stride(), swapped.stride())
        node, is_transposed = first(node) if is_undone else editor.permuted(node, (0, 2, 1)), not is_transposed
    return {"weight": node} | ({"transposed": True} if is_transposed else {})


def _result_of(editor: Editor, product: ExpertProduct, like: Node) -> Node:
    """A new node that can take the place of the product's y."""
    if not all(isinstance(size, int) for size in fake(product.matrices).shape):
        raise NotFusable("the sizes of its weights are not fixed")
    with editor.working_at(product.y.prev, like=like):
        arguments = _weight_of(editor, product)
        rows = fake(product.experts).numel() // product.repeats
        width = fake(arguments["weight"]).shape[1 if "transposed" in arguments else 2]
        arguments |= {
            "x": editor.reshaped(product.x, (rows, width)),
            "experts": editor.reshaped(product.experts, (rows, product.repeats)),
            **({"bias": product.bias} if product.bias else {}),
        }
        return editor.reshaped(editor.run("linear", arguments)[0], fake(product.y).shape)


def _operands_of(product: ExpertProduct) -> list[Any]:
    narrow = _codes_of(product)
    return [product.x, *(narrow.tensors if narrow else [product.matrices]), product.experts, product.bias]


def call_batched_experts(editor: Editor, bmm: Node) -> None:
    """For any number of rows, since the gather alone copies an expert for each of them."""
    if (product := batched_product_at(bmm)) is None or not is_on_gpu(*_operands_of(product)):
        return
    source = storage_of(product.matrices)
    if editor.executor.fuses_the_rest and is_generated(source) and not _codes_of(product):
        raise NotFusable(f"Inductor can gather the experts in the {name_of(source)} that makes their weights")
    if editor.executor.keeps_rounding_to(fake(bmm).dtype):
        product = product._replace(y=bmm, bias=None)
    place_for(editor, _operands_of(product), [product.y])
    result = _result_of(editor, product, bmm)
    with editor.working_at(result, like=bmm):
        editor.replace({product.y: result})


def _repeated(editor: Editor, rows: Node, repeats: int) -> Node:
    count, *rest = fake(rows).shape
    if repeats == 1:
        return rows if fake(rows).is_contiguous() else editor.packed(rows)
    side_by_side = editor.expanded(editor.add(aten.unsqueeze.default, rows, 1), (count, repeats, *rest))
    return editor.reshaped(editor.packed(side_by_side), (count * repeats, *rest))


def unsort_experts(editor: Editor, end: Node) -> None:
    """For a node that puts sorted rows back. With few tokens, the rows stay in their order all along."""
    if (rows := unsorted(end)) is None or not are_few((fake(end).shape[0] + MOST_CHOICES - 1) // MOST_CHOICES):
        return
    if not fake(end).is_floating_point():
        return
    sort = first(rows[1])
    between = reachable(sort, lambda node: [] if node is end else [*node.users])
    if not (grouped := [each for each in between if name_of(each) in GROUPED_PRODUCTS]):
        return
    found = SortedRows(end, rows[0], sort, between)
    are_on_gpu = all(is_on_gpu(*_operands_of(each)) for each in found.products)
    if not are_on_gpu or not are_few(fake(end).shape[0] // found.most_repeats):
        return
    if any(each.bias for each in found.products) and editor.executor.keeps_rounding_to(fake(grouped[0]).dtype):
        raise NotFusable("emulate_precision_casts asks for the rounding of its product")
    operands = [each for node in between for each in node.all_input_nodes if each not in between and is_tensor(each)]
    narrow = [codes for product in found.products if (codes := _codes_of(product))]
    steps = [*between, *(step for each in narrow for step in each.steps)]
    editor.effects.place_for(steps, operands + [node for each in narrow for node in each.tensors], [end], between)

    replacements = {product.y: _result_of(editor, product, product.y) for product in found.products}
    for entry, source in found.entries.items():
        with editor.working_at(entry.prev, like=entry):
            replacements[entry] = _repeated(editor, *source)
    with editor.working_at(end.prev, like=end):
        editor.replace(replacements | {end: found.rows})
    for node in sorted(grouped, reverse=True):  # a custom op counts as having effects, but this one has none
        if not node._erased and not node.users:
            editor.erase_replaced(node)
