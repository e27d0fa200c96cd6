"""Makes an attention call of attention with few queries."""

import math
from typing import Any

import torch
from torch.fx import Node

from fusejit._interop import torch_state
from fusejit._interop.torch_state import size_seen
from fusejit._op import dtype_name
from fusejit.torch._compile.fuser.decode.products import DTYPES, MOST_ROWS, are_few
from fusejit.torch._compile.fuser.editor import Editor
from fusejit.torch._compile.fuser.region import Region
from fusejit.torch._compile.graph.aliases import memory_of
from fusejit.torch._compile.graph.nodes import NotFusable, fake, is_count, is_tensor, name_of, reachable, same
from fusejit.torch._compile.graph.values import Axes, Run, Value, leaves, size_of
from fusejit.torch._compile.patterns.attention import KERNELS, Attention, Mask, attention_ending_in

aten = torch.ops.aten


def _key_heads(found: Attention) -> Run:
    """The outer part of the heads, along which the keys and values differ."""
    heads, present = leaves(found.heads), found.k.indices | found.v.indices
    key_heads = heads[: max((place + 1 for place, index in enumerate(heads) if index in present), default=0)]
    if not present.isdisjoint(leaves(found.queries)):
        raise NotFusable("each of its queries has keys of its own")
    if not isinstance(size_of(key_heads), int) or not isinstance(size_of(found.width), int):
        raise NotFusable("its heads or their width are not fixed")
    return key_heads


def _viewed(editor: Editor, name: str, value: Value, axes: Axes) -> Node:
    """With 1 for each axis that the value lacks."""
    runs, present = [leaves(run) for run in axes], value.indices
    is_whole = all(present.issuperset(run) or present.isdisjoint(run) for run in runs)
    if not is_whole or not present.issubset(leaves(*axes)):
        raise NotFusable(f"its {name} is broadcast over a part of an axis")
    return editor.arranged(value, axes)


def _cache(editor: Editor, name: str, value: Value, axes: Axes) -> Node:
    node = _viewed(editor, name, value, axes)
    if memory_of(node) is not memory_of(value.node) or not same(fake(node).stride(-1), 1):
        raise NotFusable(f"its {name} would have to be copied first")
    return editor.expanded(node, [size_of(run) for run in axes])


def _mask(editor: Editor, mask: Mask, axes: Axes) -> Node:
    """In the op, a dtype's lowest number shuts a key out. In PyTorch that is a number, so a query that has no other
    takes the mean of the values. Such a query's row is therefore raised to half of the lowest number.
    """
    node = _viewed(editor, "mask", mask.value, axes)
    if mask.fill == -math.inf:
        return editor.add(aten.logical_not.default, node) if mask.fills_where_true else node
    if mask.fill is not None:
        device = fake(node).device
        ends = [editor.add(aten.full.default, [], each, dtype=mask.dtype, device=device) for each in (0, mask.fill)]
        node = editor.add(aten.where.self, node, *ends[:: -1 if mask.fills_where_true else 1])
    if not fake(node).is_floating_point():
        raise NotFusable(f"it adds a mask of {dtype_name(fake(node).dtype)}")
    lowest = torch.finfo(fake(node).dtype).min
    has_no_other = editor.add(aten.eq.Scalar, editor.add(aten.amax.default, node, [-1], True), lowest)
    return editor.add(aten.add.Tensor, node, has_no_other, alpha=-lowest / 2)


def _last_places(editor: Editor, found: Attention) -> Value | None:
    """For one query whose mask is `arange(keys) <= place`: each sequence's place."""
    if not found.mask or found.is_causal or found.mask.fill != -math.inf or found.mask.fills_where_true:
        return None
    made = found.mask.value.made()
    if made.node.target is not aten.le.Tensor or leaves(found.queries):
        return None
    operands: Any = made.node.args
    places, last = made.operand(operands[0]).made(), made.operand(operands[1])
    is_each_place = is_count(places.node) and leaves(*places.axes) == leaves(found.keys)
    is_one_each = last.indices.issubset(leaves(found.sequences)) and fake(last.node).dtype == torch.int64
    if not is_each_place or not is_one_each or fake(last.node).device != fake(made.node).device:
        return None
    is_in_span = editor.effects.span_of(made.node) == editor.effects.span_of(found.y.node)
    return last if is_in_span and not editor.effects.is_written(last.node) else None


def _steps_between(operands: list[Node], result: Node) -> list[Node]:
    read = set(map(memory_of, operands))

    def earlier(step: Node) -> list[Node]:
        return [each for each in step.all_input_nodes if name_of(each) and memory_of(each) not in read]

    return reachable(result, earlier)


def _check_steps(editor: Editor, found: Attention, anchor: Node, steps: list[Node], gone: set[Node]) -> None:
    own = {fake(found.q.node).dtype, torch.float32, torch.bool}
    for node in steps:
        if is_tensor(node) and fake(node).dtype not in own:
            raise NotFusable(f"it passes its values through {dtype_name(fake(node).dtype)}")
        if name_of(node) in ("bmm", *KERNELS) and node not in gone:
            raise NotFusable("its scores or their softmax are also used elsewhere")
    is_rounded = name_of(anchor) not in KERNELS or any(name_of(node) in ("mul", "div") for node in steps)
    if is_rounded and editor.executor.keeps_rounding_to(fake(found.q.node).dtype):
        raise NotFusable("emulate_precision_casts asks for the rounding of its scores")


def _is_decoding(found: Attention) -> bool:
    """Many short sequences that attend to themselves, as windows or a video's frames do, are bound by arithmetic."""
    queries, keys, sequences = (size_seen(size_of(run)) for run in (found.queries, found.keys, found.sequences))
    return are_few(size_of(found.queries)) and min(sequences, keys) > 0 and (queries < keys or sequences <= MOST_ROWS)


def _arguments(editor: Editor, found: Attention, of_queries: Axes) -> dict[str, Any]:
    of_caches = (found.sequences, found.keys, _key_heads(found), found.width)
    x = editor.expanded(_viewed(editor, "query", found.q, of_queries), [size_of(run) for run in of_queries])
    k, v = _cache(editor, "key", found.k, of_caches), _cache(editor, "value", found.v, of_caches)
    arguments = {"x": x, "k": k, "v": v, "softmax_scale": found.scale}
    with editor.making_small_tensors():
        if last := _last_places(editor, found):  # lengths take a kernel less to make, and less time to read
            places = editor.expanded(_viewed(editor, "mask", last, (found.sequences,)), fake(x).shape[:1])
            arguments["lengths"] = editor.add(aten.add.Tensor, places, 1)
        elif found.mask:
            arguments["mask"] = _mask(editor, found.mask, (found.sequences, found.heads, found.queries, found.keys))
        if found.is_causal:
            sequences, queries = fake(x).shape[:2]
            if not same(torch.sym_max(queries, size_of(found.keys)), size_of(found.keys)):
                raise NotFusable("it is causal, and may have more queries than keys")
            layout = {"dtype": torch.int64, "device": fake(x).device}
            arguments["lengths"] = editor.add(
                aten.full.default, [editor.size(sequences)], editor.size(queries), **layout
            )
    return arguments | ({"softcap": found.softcap} if found.softcap else {})


def call_attention(editor: Editor, node: Node) -> None:
    """For one of PyTorch's kernels for attention, or a bmm. Attention with more queries is left as it is."""
    if name_of(node) in KERNELS and not are_few(fake(node.args[0]).shape[-2]):  # type: ignore[arg-type]
        return
    if (found := attention_ending_in(node)) is None or not _is_decoding(found):
        return
    inputs = {"x": found.q, "k": found.k, "v": found.v} | ({"mask": found.mask.value} if found.mask else {})
    x, operands = fake(found.q.node), [value.node for value in inputs.values()]
    if (
        x.dtype not in DTYPES
        or x.device.type != torch_state.GPU
        or any(fake(each).device != x.device for each in operands)
    ):
        return
    results = [form for form in found.y.later() if fake(form.node).dtype == x.dtype]
    if not results or any(fake(value.node).dtype != x.dtype for value in (found.k, found.v)):
        raise NotFusable("its queries, keys, values and result differ in dtype")
    y = results[-1]
    steps = _steps_between(operands, y.node)
    gone = Region("attention", found.width, inputs, {"y": y}, {}).absorbed()
    _check_steps(editor, found, node, steps, gone)
    place = editor.effects.place_for(steps, operands, [y.node], gone)
    with editor.working_at(place, like=node):
        axes = (found.sequences, found.queries, found.heads, found.width)
        (result,) = editor.run("attention", _arguments(editor, found, axes))
        editor.replace({y.node: editor.arranged(Value(result, axes), y.axes)})
    if not node._erased:  # PyTorch's kernel counts as drawing random numbers, but without dropout it draws none
        editor.erase_replaced(node)
