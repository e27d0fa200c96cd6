"""Makes a linear call of a matrix product with few rows, and of the bias and the residual that are added to it."""

import contextlib
import math
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fusejit._interop import torch_state
from fusejit._op import dtype_name
from fusejit.torch._compile.fuser.editor import Editor
from fusejit.torch._compile.fuser.profit import is_generated, storage_of
from fusejit.torch._compile.graph.aliases import memory_of
from fusejit.torch._compile.graph.nodes import (
    PERMUTES,
    NotFusable,
    Size,
    arguments_of,
    both_ways,
    fake,
    first,
    holds,
    is_tensor,
    name_of,
    operands_of,
    same,
    same_sizes,
    sole_user,
)
from fusejit.torch._compile.graph.values import Axes, Value, leaves

aten = torch.ops.aten

PRODUCTS = (aten.mm.default, aten.addmm.default, aten.bmm.default)
MOST_ROWS = 16  # linear and attention read their large operand again for every so many
DTYPES = (torch.float16, torch.bfloat16, torch.float32)


def are_few(rows: Size) -> bool:
    """For every value of the symbols, since a guard would cost a compile that Inductor does not need."""
    return bool(statically_known_true(rows <= MOST_ROWS) and statically_known_true(rows > 0))


def is_decode_step(module: GraphModule) -> bool:
    """For Dynamo's graph: whether it has linear layers, and each gets few rows."""
    layers = [node for node in module.graph.nodes if node.target in (torch.nn.functional.linear, torch.addmm)]
    return bool(layers) and all(are_few(math.prod(node.meta["example_value"].shape[:-1])) for node in layers)


class _Product(NamedTuple):
    x: Node
    matrix: Node  # [K, N], or a batch that repeats one such
    axes: Axes  # of the call's y
    y: Value
    steps: tuple[Node, ...]  # the nodes that the call replaces
    bias: Value | None = None
    residual: Value | None = None


def _product_at(node: Node) -> _Product | None:
    arguments: Any = node.args
    *addend, x, right = arguments
    y, matrix = Value.of(node), fake(right)
    is_one_matrix = matrix.ndim == 2 or same(matrix.shape[0], 1) or same(matrix.stride(0), 0)
    is_fixed = all(isinstance(size, int) and size > 1 for size in matrix.shape[-2:])
    if not (is_one_matrix and is_fixed and are_few(math.prod(fake(x).shape[:-1]))) or matrix.dtype not in DTYPES:
        return None
    tensors = [fake(each) for each in node.all_input_nodes]
    if any(each.device.type != torch_state.GPU or each.layout != torch.strided for each in tensors):
        return None
    product = _Product(x, right, y.axes, y, (node,))
    if not addend:
        return product
    if (arguments_of(node)["alpha"], arguments_of(node)["beta"]) != (1, 1):
        raise NotFusable("it scales the product or the bias")
    if (biased := _adding(product, y, addend[0])) is None:
        raise NotFusable("it adds neither a bias nor a tensor of its own shape")
    return biased


def _adding(product: _Product, total: Value, other: Node) -> _Product | None:
    """The product with `other` as its bias or its residual, where `total` is their sum."""
    added, x = total.operand(other).unexpanded(), fake(product.x)
    if product.residual or (fake(added.node).dtype, fake(added.node).device) != (fake(total.node).dtype, x.device):
        return None
    # With one row, a residual has a bias's indices too.
    is_vector = added.indices != total.indices or fake(memory_of(added.node)).ndim == 1
    is_bias = added.indices == frozenset(leaves(product.axes[-1])) and is_vector
    if is_bias and not product.bias and fake(added.node).dtype == x.dtype:
        return product._replace(bias=added, y=total)
    return product._replace(residual=added, y=total) if added.indices == total.indices else None


def _with_next_sum(product: _Product) -> _Product | None:
    forms = list(product.y.later())
    y, dtype = forms[-1], fake(product.x).dtype
    if (user := sole_user(y.node)) is None or not all(holds(fake(each.node).dtype, dtype) for each in forms):
        return None
    for own, other in both_ways(operands_of(user, "add")):
        is_sum = own is y.node and other is not own and is_tensor(other) and holds(fake(user).dtype, dtype)
        if is_sum and (total := y.result(user)).indices == y.indices:
            steps = (*product.steps, *(each.node for each in forms[1:]), user)
            return _adding(product._replace(steps=steps), total, other)
    return None


def _weight_of(editor: Editor, matrix: Node) -> dict[str, Any]:
    """The weight where it lies, and the key that says how."""
    if editor.executor.writes_products and is_generated(storage_of(matrix)):
        raise NotFusable(f"Inductor can fuse the {name_of(storage_of(matrix))} that makes its weight")
    if fake(matrix).ndim == 3:
        matrix = editor.add(aten.select.int, matrix, 0, 0)
    if same(fake(matrix).stride(1), 1):
        return {"weight": matrix, "transposed": True}
    if not same(fake(matrix).stride(0), 1):
        raise NotFusable("its weight would have to be copied first")
    is_transposed = name_of(matrix) in PERMUTES and same_sizes(
        fake(first(matrix)).stride(), fake(matrix).stride()[::-1]
    )
    return {"weight": first(matrix) if is_transposed else editor.permuted(matrix, (1, 0))}


def _emit(editor: Editor, product: _Product) -> None:
    arguments = {"x": product.x, **_weight_of(editor, product.matrix)}
    added = [value.node for value in (product.bias, product.residual) if value]
    operands = [product.x, arguments["weight"], *added]
    place = editor.effects.place_for(product.steps, operands, [product.y.node], product.steps)
    with editor.working_at(place, like=product.steps[0]):
        if product.bias:
            arguments["bias"] = editor.arranged(product.bias, product.axes[-1:])
        if product.residual:
            arguments["y_residual"] = editor.arranged(product.residual, product.axes)
        if (dtype := fake(product.y.node).dtype) != fake(product.x).dtype:
            arguments["y_dtype"] = dtype_name(dtype)
        (y,) = editor.run("linear", arguments)
        editor.replace({product.y.node: editor.arranged(Value(y, product.axes), product.y.axes)})


def _before_widening(editor: Editor, product: _Product) -> _Product:
    """Products of 16-bit values are exact in f32, so where the graph widens both operands, the call need not."""
    values = [Value.of(each) for each in (product.x, product.matrix)]
    sources = [each.uncopied() for each in values]
    dtypes = {fake(each.node).dtype for each in sources}
    are_whole = all(source.indices == value.indices for source, value in zip(sources, values, strict=True))
    if len(dtypes) > 1 or fake(product.x).dtype in dtypes or product.bias or not are_whole:
        return product
    with editor.working_at(product.steps[0].prev, like=product.steps[0]):
        x, matrix = (editor.arranged(source, value.axes) for source, value in zip(sources, values, strict=True))
    return (
        product._replace(x=x, matrix=matrix) if any(same(each, 1) for each in fake(matrix).stride()[-2:]) else product
    )


def call_linear(editor: Editor, node: Node) -> None:
    """For one of PRODUCTS. A product with more rows is left as it is."""
    if (product := _product_at(node)) is None:
        return
    products = [product := _before_widening(editor, product)]
    while not editor.executor.keeps_rounding_to(fake(node).dtype) and (larger := _with_next_sum(products[-1])):
        products.append(larger)
    for larger in reversed(products[1:]):
        with contextlib.suppress(NotFusable):
            return _emit(editor, larger)
    return _emit(editor, product)
