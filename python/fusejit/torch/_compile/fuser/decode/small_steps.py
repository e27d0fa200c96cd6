"""Saves kernels in the bookkeeping of a decode step: positions, masks, rotary tables and the caches' counters.

Each takes a microsecond or two, whatever its size, and a small model's whole layer takes about twenty.
"""

import math
import operator
from typing import Any

import torch
from torch.fx import Node

from fusejit._names import TABLES
from fusejit.torch._compile.fuser.decode.products import are_few
from fusejit.torch._compile.fuser.editor import MADE_FOR, Editor, takes_any_strides
from fusejit.torch._compile.graph.aliases import is_whole, memory_of, readers_of
from fusejit.torch._compile.graph.nodes import (
    COPIES,
    arguments_of,
    both_ways,
    call_of,
    fake,
    first,
    is_copy,
    is_count,
    is_number,
    is_tensor,
    kind_of,
    name_of,
    operands_of,
    piece_of,
    same,
    same_sizes,
    sole_user,
    with_number,
)
from fusejit.torch._compile.graph.values import Value, leaves

aten = torch.ops.aten

_READING = ("index", "embedding", "new_ones", "new_zeros")  # ops that take positions, with any strides


def _is_zero(value: Any) -> bool:
    return (isinstance(value, int) and value == 0) or (is_count(value) and same(fake(value).numel(), 1))


def _is_true(value: Any) -> bool:
    is_full = name_of(value) == "full" and is_number(value.args[1]) and value.args[1]
    return bool(is_full or name_of(value) in ("ones", "new_ones")) and fake(value).dtype == torch.bool


_IS_NEUTRAL = {"add": _is_zero, "bitwise_and": _is_true}


def _same_values(editor: Editor, node: Node) -> Node | None:
    """A view that has the node's values: for `x + 0`, `x + arange(1)`, `x & True` and `x[arange(n), arange(m)]`."""
    if node.target is aten.index.Tensor:
        return _indexed_in_order(editor, node)
    result, is_neutral = fake(node), _IS_NEUTRAL.get(name_of(node))
    if is_neutral is None or node.kwargs or result.is_floating_point():
        return None
    for kept, neutral in both_ways(node.args):  # type: ignore[arg-type]
        if not is_neutral(neutral) or not is_tensor(kept):
            continue
        source = fake(kept)
        if (source.dtype, source.device) == (result.dtype, result.device) and same(source.numel(), result.numel()):
            return editor.reshaped(kept, result.shape)
    return None


def _indexed_in_order(editor: Editor, node: Node) -> Node | None:
    source: Any
    indices: Any
    source, indices = node.args
    result = Value.of(node)
    if len(indices) != fake(source).ndim or None in indices:
        return None
    counts = [result.operand(each).made() for each in indices]
    if not all(is_count(each.node) for each in counts):
        return None
    axes = tuple(each.axes[0] for each in counts)
    is_whole = same_sizes(fake(source).shape, [fake(each.node).shape[0] for each in counts])
    is_each_once = len(leaves(*axes)) == len(result.indices) and frozenset(leaves(*axes)) == result.indices
    return editor.arranged(Value(source, axes), result.axes) if is_whole and is_each_once else None


def drop_identities(editor: Editor, node: Node) -> None:
    """Only where the readers neither keep nor write the memory, which will be the source's."""
    if name_of(node) not in (*_IS_NEUTRAL, "index") or not is_tensor(node) or editor.effects.is_write(node):
        return
    only_read = all(takes_any_strides(each) or name_of(each) in _READING for each in readers_of(node))
    if not only_read or editor.effects.is_written(node):
        return
    with editor.working_at(node, like=node):
        view = _same_values(editor, node)
        # A view of what the model later writes would keep that write from being in place.
        if view is None or (not same(fake(view).numel(), 1) and editor.effects.is_ever_written(view)):
            return
        if all(editor.effects.span_of(each) == editor.effects.span_of(node) for each in readers_of(node)):
            editor.replace({node: view})


def gather_rows(editor: Editor, node: Node) -> None:
    """For several tokens, PyTorch's embedding reads their rows one after another, and its gather side by side."""
    table: Any
    tokens: Any
    table, tokens = node.args[:2]
    if fake(tokens).dtype == torch.int64 and are_few(count := fake(tokens).numel()) and not same(count, 1):
        with editor.working_at(node, like=node):
            places = editor.expanded(editor.reshaped(tokens, [count, 1]), [count, fake(node).shape[-1]])
            editor.replace({node: editor.reshaped(editor.add(aten.gather.default, table, 0, places), fake(node).shape)})


def _before_cast(node: Node) -> Node | None:
    """The tensor whose cast the node shows, if that is all of it, in its order and on its device."""
    cast = memory_of(node)
    if name_of(cast) not in COPIES:
        return None
    shown, made, source = map(fake, (node, cast, first(cast)))
    is_all = shown.dtype == made.dtype and same(shown.numel(), made.numel()) and source.device == made.device
    return first(cast) if is_all and all(each.is_contiguous() for each in (shown, made, source)) else None


def _uncast_positions(node: Node) -> Node | None:
    """The few integers that the node shows as f32. A product would cast them by itself."""
    source = _before_cast(node) if are_few(fake(node).numel()) else None
    return source if source and fake(source).dtype in (torch.int32, torch.int64) else None


def multiply_positions(editor: Editor, node: Node) -> None:
    """Positions times frequencies, which some models write with matrices, become one product of integers and f32."""
    is_outer = node.target in (aten.bmm.default, aten.mm.default) and same(fake(first(node)).shape[-1], 1)
    if not (is_outer or operands_of(node, "mul")) or editor.effects.is_write(node):
        return
    if not all(is_tensor(each) and fake(each).dtype == torch.float32 and fake(each).ndim for each in node.args):  # type: ignore[arg-type]
        return
    for factor, other in both_ways(node.args):  # type: ignore[arg-type]
        positions = _uncast_positions(factor)
        if positions and editor.effects.span_of(memory_of(factor)) == editor.effects.span_of(node):
            with editor.working_at(node, like=node):
                product = editor.add(aten.mul.Tensor, editor.reshaped(positions, fake(factor).shape), other)
                return editor.replace({node: product})


def _some_angles(editor: Editor, node: Node, start: int, count: int) -> Node | None:
    """A piece of the node's last axis, if the node is a function of a concatenation that has this piece as a part."""
    if name_of(node) == "cat" and arguments_of(node)["dim"] in (-1, fake(node).ndim - 1):
        parts = arguments_of(node)["tensors"]
        are_alike = all(same(fake(part).shape[-1], count) and fake(part).dtype == fake(node).dtype for part in parts)
        return parts[start // count] if are_alike and start % count == 0 else None
    if len(node.all_input_nodes) != 1 or not is_tensor(whole := node.all_input_nodes[0]) or not fake(whole).ndim:
        return None
    keeps_axis = name_of(node) in ("cos", "sin", "mul", "unsqueeze") or is_copy(node)
    if not keeps_axis or not same(fake(node).shape[-1], fake(whole).shape[-1]):
        return None
    piece = _some_angles(editor, whole, start, count)
    return piece and editor.add(node.target, *(piece if each is whole else each for each in node.args), **node.kwargs)


def halve_table(editor: Editor, node: Node) -> None:
    """A model computes each angle twice, and the calls read one half of its table. Computes only that half."""
    piece = piece_of(node) if name_of(node) == "slice" else None
    if piece is None or (piece.axis, piece.step) != (-1, 1) or not are_few(math.prod(fake(node).shape[:-1])):
        return
    readers = set(readers_of(memory_of(node)))
    if readers == set(readers_of(node)) and all(map(kind_of, readers)) and not editor.effects.is_written(node):
        with editor.working_at(node, like=memory_of(node)), editor.making_small_tensors():
            if half := _some_angles(editor, piece.whole, piece.start, fake(node).shape[-1]):
                editor.replace({node: half})


def _unrounded(table: Node) -> Node | None:
    """The f32 tensor whose values the graph rounds to the table's, in the same order."""
    source = _before_cast(table) if is_copy(memory_of(table)) and is_whole(table) else None
    return source if source and fake(source).dtype == torch.float32 and fake(table).itemsize != 4 else None


def read_tables_unrounded(editor: Editor, call: Node) -> None:
    """For a rotation of few tokens. The casts of its tables then go."""
    if not kind_of(call) or "rope" not in (arguments := call_of(call)[1]) or MADE_FOR not in call.meta:
        return
    tables = [arguments[name] for name in TABLES]
    if editor.executor.keeps_roundings or not are_few(math.prod(fake(tables[0]).shape[:-1])):
        return
    wide = {table: source for table in tables if (source := _unrounded(table))}
    if wide.keys() == set(tables) and not any(map(editor.effects.is_written, wide.values())):
        for table, source in wide.items():
            call.replace_input_with(table, editor.reshaped(source, fake(table).shape))
        editor.erase(tables)


def _counted_by(copy: Node) -> int | None:
    """The number that this copy into an input adds to it, if that is one integer and the sum has no other use."""
    counter: Any
    total: Any
    counter, total = copy.args[:2]
    found = with_number(total, "add") if sole_user(total) is copy else None
    is_counter = counter.op == "placeholder" and fake(counter).dtype == torch.int64 and same(fake(counter).numel(), 1)
    return found[1] if found and is_counter and found[0] is counter and isinstance(found[1], int) else None


def count_together(editor: Editor) -> None:
    """One kernel, after all others, advances the counters of all layers."""
    copies = editor.graph.find_nodes(op="call_function", target=aten.copy_.default)
    groups: dict[Any, list[Node]] = {}
    for copy in copies:
        if (step := _counted_by(copy)) and editor.effects.span_of(copy.args[1]) == editor.effects.span_of(
            copies[0].prev
        ):
            groups.setdefault((step, fake(copy).device), []).append(copy)
    for (step, _), group in groups.items():
        totals: list[Any] = [copy.args[1] for copy in group]
        with editor.working_at(copies[0].prev, like=totals[0]):
            sums = editor.add(aten._foreach_add.Scalar, [first(copy) for copy in group], step)
            editor.replace({total: editor.add(operator.getitem, sums, place) for place, total in enumerate(totals)})
