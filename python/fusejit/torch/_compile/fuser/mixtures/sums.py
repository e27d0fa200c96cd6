"""Makes a call of the weighted sum of each token's rows, and merges that call with its neighbours.

The sum starts as an `add` that combines. It then joins the experts' product before it, or else the norm after it.
"""

import contextlib
from typing import Any

import torch
from torch.fx import Node

from fusejit import _calls
from fusejit.torch._compile.fuser.decode.around_products import place_for_merged, plain_product_for, shows_rows_of
from fusejit.torch._compile.fuser.editor import MADE_FOR, Editor
from fusejit.torch._compile.fuser.mixtures.steps import is_on_gpu, place_for
from fusejit.torch._compile.fuser.profit import is_generated, storage_of
from fusejit.torch._compile.graph.aliases import memory_of, readers_of
from fusejit.torch._compile.graph.indices import bare, gathered, result_of, sort_of
from fusejit.torch._compile.graph.nodes import (
    NotFusable,
    both_ways,
    call_of,
    fake,
    first,
    holds,
    is_tensor,
    kind_of,
    name_of,
    operands_of,
    original,
    same_sizes,
    sole_user,
)
from fusejit.torch._compile.graph.values import Value, leaves
from fusejit.torch._compile.patterns.weighted_sums import WeightedSum, weighted_sum_at

aten = torch.ops.aten

_OF_SUMS = {"x", "expert_weights", "sources", "experts", "expert_bias"}
# Without these, x and the residual commute.
_ON_ONE_TERM = {"residual_alpha", "input_norm_weight", "input_bias", "before"}


def _inverse_of(editor: Editor, order: Node) -> Node:
    count, layout = editor.size(fake(order).shape[0]), {"dtype": torch.int64, "device": fake(order).device}
    if editor.executor.fuses_the_rest:  # which only takes the ops that its decompositions leave
        places = editor.add(torch.ops.prims.iota.default, count, start=0, step=1, requires_grad=False, **layout)
    else:
        places = editor.add(aten.arange.default, count, **layout)
    return editor.add(aten.index_put.default, editor.add(aten.empty.memory_format, [count], **layout), [order], places)


def _by_choice(editor: Editor, found: WeightedSum) -> dict[str, Node]:
    """The call's inputs that have a value for each token's row, in the tokens' order."""
    if found.order is None:
        return {"expert_weights": original(bare(found.weights))}
    inverse = found.inverse or _inverse_of(editor, found.order)

    def unsorted(values: Node) -> Node:
        values = bare(values)
        if (
            (picked := gathered(values))
            and picked[1] is found.order
            and same_sizes(fake(picked[0]).shape, fake(values).shape)
        ):
            return bare(picked[0])
        if (sort := result_of(values, "sort", 0)) and sort is sort_of(found.order):
            return first(sort)
        return editor.add(aten.index.Tensor, editor.reshaped(values, fake(inverse).shape), [inverse])

    weights = unsorted(found.weights) if found.are_weights_sorted else bare(found.weights)
    inputs = {"expert_weights": original(weights), "sources": inverse}
    if found.is_dropped:
        nowhere = editor.add(aten.full.default, [], -1, dtype=torch.int64, device=fake(inverse).device)
        is_dropped = editor.reshaped(unsorted(found.is_dropped), fake(inverse).shape)
        inputs["sources"] = editor.add(aten.where.self, is_dropped, nowhere, inverse)
    return inputs | ({"experts": unsorted(found.bias[1])} if found.bias else {})


def _first_form(y: Value, dtype: torch.dtype) -> Value | None:
    """Of a result that a call stores as `dtype`, with its values in their order."""
    forms = [each for each in y.later() if fake(each.node).dtype == dtype and leaves(*each.axes) == leaves(*y.axes)]
    return forms[0] if forms else None


def call_combining(editor: Editor, total: Node) -> None:
    """For a sum()."""
    if (found := weighted_sum_at(total)) is None or not is_on_gpu(found.rows, found.weights):
        return
    shape, dtype, source = fake(first(total)).shape, fake(found.rows).dtype, storage_of(found.rows)
    is_of_experts = name_of(source) == "getitem" and kind_of(first(source)) == "linear"
    if not (found.order or is_of_experts) or not holds(torch.float32, fake(found.weights).dtype):
        return  # other weighted sums are seldom large, and PyTorch's kernels take any strides
    if (y := _first_form(Value.of(total), dtype)) is None:
        raise NotFusable("it keeps its sum in another dtype than its rows")
    if editor.executor.fuses_the_rest and is_generated(source):
        raise NotFusable(f"Inductor is quicker, since it fuses the {name_of(source)} before it too")
    operands = [found.rows, found.weights, found.order, found.inverse, found.is_dropped, *(found.bias or ())]
    with editor.working_at(place_for(editor, operands, [y.node]), like=total):
        arguments = {name: editor.reshaped(each, shape[:-1]) for name, each in _by_choice(editor, found).items()}
        arguments |= {"x": editor.reshaped(found.rows, shape)} | ({"expert_bias": found.bias[0]} if found.bias else {})
        editor.replace({y.node: editor.reshaped(editor.run("add", arguments)[0], fake(y.node).shape)})


def _is_combining(call: Node) -> bool:
    """Whether the fuser made the call, and it does nothing but that."""
    is_made = MADE_FOR in call.meta and kind_of(call) == "add"
    return is_made and {"x", "expert_weights"} <= call_of(call)[1].keys() <= _OF_SUMS


def _merge(editor: Editor, calls: list[Node], kind: str, arguments: dict[str, Any], olds: dict[str, Node]) -> None:
    """One call in the place of `calls`. `olds` are the nodes that its outputs stand for."""
    results = list(olds.values())
    place = place_for_merged(editor, [*calls, *results], arguments, results)
    with editor.working_at(place, like=calls[-1]):
        *rows, _, _ = fake(arguments["x"]).shape
        for name in {"residual", "y_residual"} & arguments.keys():
            arguments[name] = editor.reshaped(arguments[name], (*rows, fake(arguments[name]).shape[-1]))
        news = dict(zip(_calls.output_names(kind, arguments), editor.run(kind, arguments), strict=True))
        editor.replace({old: editor.reshaped(news[name], fake(old).shape) for name, old in olds.items()})


def _addend_of(editor: Editor, y: Node) -> tuple[Node, Node] | None:
    """The sum and its other term, if y is only added to a tensor of its own shape and dtype."""
    *_, last = Value.of(y).later()
    total = sole_user(last.node)
    if not shows_rows_of(last.node, y) or editor.executor.keeps_rounding_to(fake(y).dtype):
        return None
    for own, other in both_ways(operands_of(total, "add")):
        if total and own is last.node and is_tensor(other) and memory_of(other) is not y:
            a, b = fake(own), fake(other)
            return (
                (total, other) if (a.dtype, a.device) == (b.dtype, b.device) and same_sizes(a.shape, b.shape) else None
            )
    return None


def join_product(editor: Editor, call: Node) -> None:
    """For an add call. If it combines the rows of an experts' product, the product sums them, and adds what follows."""
    if not _is_combining(call) or "sources" in (own := call_of(call)[1]):
        return
    if (product := plain_product_for(own["x"], call)) is None or "experts" not in (merged := call_of(product)[1]):
        return
    shape, (y,) = fake(own["expert_weights"]).shape, call.users
    if fake(merged["experts"]).shape[-1] != 1:
        return
    if editor.executor.keeps_rounding_to(fake(y).dtype):
        raise NotFusable("emulate_precision_casts asks for the rounding of its product")
    with editor.working_at(product.prev, like=product):
        merged["x"] = editor.reshaped(merged["x"], (*shape, fake(merged["x"]).shape[-1]))
        merged["experts"] = editor.reshaped(merged["experts"], shape)
    merged["expert_weights"] = own["expert_weights"]
    if found := _addend_of(editor, y):
        with contextlib.suppress(NotFusable):
            return _merge(editor, [product, call], "linear", merged | {"y_residual": found[1]}, {"y": found[0]})
    _merge(editor, [product, call], "linear", merged, {"y": y})


def _take_addend(editor: Editor, call: Node, total: Node, addend: Node) -> None:
    _merge(editor, [call], "add", call_of(call)[1] | {"residual": addend, "residual_out": False}, {"y": total})


def take_first_of_two_addends(editor: Editor, call: Node) -> None:
    """For an add call that combines, as with a shared expert and then the residual. A norm can take only the second."""
    if _is_combining(call) and (found := _addend_of(editor, *call.users)) and name_of(sole_user(found[0])) == "add":
        _take_addend(editor, call, *found)


def join_next(editor: Editor, call: Node) -> None:
    """For an add call. If it combines, it joins the norm or the sum that alone reads its result."""
    if not _is_combining(call):
        return
    own, (y,) = call_of(call)[1], call.users
    readers = list(readers_of(y))
    if len(readers) == 1 and MADE_FOR in readers[0].meta and kind_of(readers[0]) in ("add", "rms_norm", "layer_norm"):
        kind, arguments = call_of(reader := readers[0])
        if arguments.get("axis", -1) != -1 or arguments.get("begin_axis", -1) != -1:
            return
        is_residual = "residual" in arguments and memory_of(arguments["residual"]) is y
        if is_residual and not arguments.keys() & _ON_ONE_TERM and fake(arguments["x"]).dtype == fake(y).dtype:
            arguments |= {"x": arguments["residual"], "residual": arguments["x"]}
        if shows_rows_of(arguments["x"], y) and [*map(memory_of, reader.args[1])].count(y) == 1:  # type: ignore[arg-type]
            names = _calls.output_names(kind, arguments)
            olds = {names[item.args[1]]: item for item in reader.users}  # type: ignore[index]
            _merge(editor, [call, reader], kind, arguments | own, olds)
    elif found := _addend_of(editor, y):
        _take_addend(editor, call, *found)
