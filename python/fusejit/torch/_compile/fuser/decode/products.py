"""Makes a linear call of a matrix product with few rows, with the scale, the bias and the residual that follow it."""

import contextlib
import math
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fusejit._interop import torch_state
from fusejit._op import dtype_name
from fusejit.torch._compile.fuser.decode import narrow_weights
from fusejit.torch._compile.fuser.editor import Editor
from fusejit.torch._compile.fuser.profit import is_generated, storage_of
from fusejit.torch._compile.graph.aliases import memory_of
from fusejit.torch._compile.graph.nodes import (
    PERMUTES,
    NotFusable,
    Size,
    arguments_of,
    both_ways,
    call_of,
    fake,
    first,
    holds,
    is_number,
    is_tensor,
    name_of,
    operands_of,
    same,
    same_sizes,
    sole_user,
)
from fusejit.torch._compile.graph.values import Axes, Run, Value, leaves, new_run
from fusejit.torch._compile.patterns.narrow_weights import NarrowWeight, narrow_weight, scalings_of
from fusejit.torch._narrow.layer import CALL_NAME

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
    narrow: NarrowWeight | None = None  # what the matrix is made of
    given: dict[str, Any] | None = None  # in the matrix's place, the weight of a call that is there already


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


def _with_next_scale(product: _Product) -> _Product | None:
    """For codes, whose product the graph multiplies by a number, or by one for each output."""
    forms = list(product.y.later())
    y, dtype = forms[-1], fake(product.x).dtype
    if not product.narrow or product.bias or product.residual or (user := sole_user(y.node)) is None:
        return None
    for own, other in scalings_of(user):
        if own is not y.node or other is own or (scaled := y.result(user)).indices != y.indices:
            continue
        narrow = product.narrow.times(scaled.operand(other) if is_tensor(other) else other, user)
        if not is_number(other) and not _is_scale(narrow.factors[-1].value, product.axes[-1]):
            continue
        # A scale in f32 makes the product f32, which the graph then rounds.
        later = list(scaled.later())
        end = next((place for place, each in enumerate(later) if fake(each.node).dtype == dtype), 0)
        passed = [*forms[1:], *later[: end + 1]]
        if all(holds(fake(each.node).dtype, dtype) for each in passed):
            return product._replace(
                narrow=narrow, y=later[end], steps=(*product.steps, *(each.node for each in passed))
            )
    return None


def _is_scale(factor: Value | float, outputs: Run) -> bool:
    """With one row, the other side of a gate has a scale's indices too."""
    if not isinstance(factor, Value) or not factor.indices.issubset(leaves(outputs)):
        return False
    source = memory_of(factor.node)
    return source.op != "call_function" or fake(source).ndim <= 1 or fake(source).shape[-1] == 1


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
    narrow = product.narrow
    arguments = {"x": product.x} | (product.given or ({} if narrow else _weight_of(editor, product.matrix)))
    operands = [each for each in arguments.values() if isinstance(each, Node)] + (narrow.tensors if narrow else [])
    operands += [value.node for value in (product.bias, product.residual) if value]
    steps = (*product.steps, *(narrow.steps if narrow else ()))
    place = editor.effects.place_for(steps, operands, [product.y.node], product.steps)
    with editor.working_at(place, like=product.steps[0]):
        arguments |= narrow_weights.arguments_for(editor, narrow, fake(product.x).dtype) if narrow else {}
        if product.bias:
            arguments["bias"] = editor.arranged(product.bias, product.axes[-1:])
        if product.residual:
            arguments["y_residual"] = editor.arranged(product.residual, product.axes)
        if (dtype := fake(product.y.node).dtype) != fake(product.x).dtype:
            arguments["y_dtype"] = dtype_name(dtype)
        if narrow and narrow.zero_point:
            y = editor.cast(_less_zero_point(editor, narrow, arguments), dtype)
        else:
            (y,) = editor.run("linear", arguments)
        editor.replace({product.y.node: editor.arranged(Value(y, product.axes), product.y.axes)})


def _less_zero_point(editor: Editor, narrow: NarrowWeight, arguments: dict[str, Any]) -> Node:
    """The call's result in f32, since the two terms may nearly cancel."""
    wide = {"y_residual": editor.cast(arguments["y_residual"], torch.float32)} if "y_residual" in arguments else {}
    (y,) = editor.run("linear", arguments | wide | {"y_dtype": "f32"})
    *rows, width = fake(arguments["x"]).shape
    offsets = narrow_weights.offsets_of(editor, narrow, editor.reshaped(arguments["x"], (math.prod(rows), width)))
    return editor.add(aten.sub.Tensor, y, editor.reshaped(offsets, fake(y).shape))


def _with_codes(editor: Editor, product: _Product) -> _Product | None:
    *batch, depth, _ = fake(product.matrix).shape
    outputs, inputs = product.axes[-1], new_run(depth)
    narrow = narrow_weight(Value(product.matrix, (*map(new_run, batch), inputs, outputs)), (outputs, inputs))
    if fake(product.x).dtype in narrow_weights.DTYPES or narrow is None:
        return narrow and product._replace(narrow=narrow)
    x = Value.of(product.x)
    source = x.uncopied()
    if fake(source.node).dtype not in narrow_weights.DTYPES or product.bias or source.indices != x.indices:
        return None
    with editor.working_at(product.steps[0].prev, like=product.steps[0]):
        return product._replace(x=editor.arranged(source, x.axes), narrow=narrow)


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


def _emit_largest(editor: Editor, product: _Product) -> None:
    products = [product]
    while not editor.executor.keeps_rounding_to(fake(product.y.node).dtype):
        if (larger := _with_next_scale(products[-1]) or _with_next_sum(products[-1])) is None:
            break
        products.append(larger)
    for larger in reversed(products[1:]):
        with contextlib.suppress(NotFusable):
            return _emit(editor, larger)
    return _emit(editor, product)


def call_linear(editor: Editor, node: Node) -> None:
    """For one of PRODUCTS. A product with more rows is left as it is."""
    if product := _product_at(node):
        _emit_largest(editor, _with_codes(editor, product) or _before_widening(editor, product))


def adopt_call(editor: Editor, call: Node) -> None:
    """For a linear call. That of a NarrowLinear stands for a plain product, and so may grow as one."""
    given = call_of(call)[1]
    if given.pop("name", None) != CALL_NAME or not call.users or not are_few(math.prod(fake(given["x"]).shape[:-1])):
        return
    y = Value.of(*call.users)
    bias = Value(given.pop("bias"), y.axes[-1:]) if "bias" in given else None
    _emit_largest(editor, _Product(given["x"], given["weight"], y.axes, y, (call, y.node), bias, given=given))
