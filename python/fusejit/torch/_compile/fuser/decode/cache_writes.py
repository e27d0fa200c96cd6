"""Has one qkv call write an attention call's new keys and values into their static caches."""

from typing import Any, NamedTuple

import torch
from torch.fx import Node

from fusejit._names import TABLES
from fusejit.torch._compile.fuser.editor import Editor
from fusejit.torch._compile.fuser.pairing import SHARED, half_of
from fusejit.torch._compile.graph.aliases import memory_of, readers_of, show_the_same
from fusejit.torch._compile.graph.nodes import (
    NotFusable,
    arguments_of,
    call_of,
    fake,
    first,
    kind_of,
    name_of,
    same_sizes,
)
from fusejit.torch._compile.graph.values import Axes, Value, leaves, new_run

aten = torch.ops.aten

_PLACE_AXIS = 1  # of attention's k and v


class _Write(NamedTuple):
    node: Node
    order: list[int]  # of the cache's axes, in the call
    places: Node
    rows: Node  # what is written, with the cache's order of axes


def _indexing(node: Node) -> tuple[int, Node, Node] | None:
    """The axis, the indices and the values of a write at some indices of one axis."""
    if node.target is aten.index_copy.default:
        axis, places, rows = node.args[1:]
        return axis % fake(node).ndim, places, rows  # type: ignore[operator,return-value]
    if node.target is not aten.index_put.default or (given := arguments_of(node))["accumulate"]:
        return None
    indexed = [(axis, places) for axis, places in enumerate(given["indices"]) if places is not None]
    return (*indexed[0], given["values"]) if len(indexed) == 1 else None


def _write_before(operand: Node) -> _Write | None:
    """The write that gives attention's k or v, if that is a whole cache."""
    value, node = Value.of(operand), memory_of(operand)
    form = next((each for each in value.earlier() if each.node is node), None)
    if form is None or len(form.axes) != len(value.axes) or (indexing := _indexing(node)) is None:
        return None
    order: list[int] = []
    for run in value.axes:
        fitting = [axis for axis, own in enumerate(form.axes) if leaves(own) == leaves(run) and axis not in order]
        order += fitting[:1]
    axis, places, rows = indexing
    cache, indices = fake(node), fake(places)
    if len(order) < len(value.axes) or order[_PLACE_AXIS] != axis or indices.dtype not in (torch.int32, torch.int64):
        return None
    shape = [*cache.shape[:axis], *indices.shape, *cache.shape[axis + 1 :]]
    is_plain = indices.ndim == 1 and same_sizes(fake(rows).shape, shape) and fake(rows).dtype == cache.dtype
    return _Write(node, order, places, rows) if is_plain and indices.device == fake(rows).device else None


def _check_in_place(editor: Editor, write: _Write) -> None:
    """The cache must be an input of the graph, whose only use is to get these values and hand them to attention."""
    cache = first(write.node)
    others = [each for each in readers_of(cache) if each is not write.node]
    is_copied_back = [(each.target, each.args) for each in others] == [(aten.copy_.default, (cache, write.node))]
    if cache.op != "placeholder" or not is_copied_back:
        raise NotFusable("its cache is no input of the graph, or its old values are used")
    if any(kind_of(each) != "attention" and each not in others for each in readers_of(write.node)):
        raise NotFusable("its cache is also used elsewhere")


def _unrotated(editor: Editor, heads: Value, reader: Node) -> dict[str, Any] | None:
    """The arguments of the call that normalizes and rotates these heads for this reader alone, in their axes."""
    result = memory_of(heads.node)
    form = next((each for each in heads.earlier() if each.node is result), None)
    if form is None or name_of(result) != "getitem" or set(readers_of(result)) != {reader}:
        return None
    if (arguments := half_of(first(result))) is None or leaves(form.axes[-1]) != leaves(heads.axes[-1]):
        return None
    if "per_head_params" in arguments and leaves(form.axes[-2]) != leaves(heads.axes[-2]):
        return None
    moved = {"x": editor.arranged(Value(arguments["x"], form.axes), heads.axes)}
    for name in TABLES:
        angles = new_run(fake(arguments[name]).shape[-1])
        table = Value(arguments[name], (*form.operand(arguments[name]).axes[:-1], angles))
        if not table.indices.isdisjoint(leaves(heads.axes[-2])):
            return None
        moved[name] = editor.arranged(table, (*heads.axes[:-1], angles))
    return arguments | moved


def _are_alike(q: dict[str, Any], k: dict[str, Any]) -> bool:
    def is_same(a: Any, b: Any) -> bool:
        return show_the_same(a, b) if isinstance(a, Node) else a == b

    weights = {fake(each["weight"]).dtype for each in (q, k) if "weight" in each}
    return q.keys() == k.keys() and len(weights) < 2 and all(is_same(q[name], k[name]) for name in SHARED & q.keys())


def _arguments(editor: Editor, attention: Node, keys: _Write, values: _Write) -> dict[str, Any]:
    q = Value.of(call_of(attention)[1]["x"])
    k, v = (editor.permuted(write.rows, write.order) for write in (keys, values))
    if not same_sizes(fake(k).shape[:2], fake(q.node).shape[:2]):
        raise NotFusable("it has other tokens than the queries")
    sequences, tokens, _, width = q.axes
    of_keys: Axes = (sequences, tokens, new_run(fake(k).shape[2]), width)
    places = editor.expanded(editor.reshaped(keys.places, [1, *fake(keys.places).shape]), fake(k).shape[:2])
    arguments = {"x": q.node, "k": k, "v": v, "places": places}
    of_q, of_k = _unrotated(editor, q, attention), _unrotated(editor, Value(k, of_keys), keys.node)
    if not of_q or not of_k or not _are_alike(of_q, of_k):
        return arguments
    return arguments | of_q | {"k": of_k["x"]} | ({"k_weight": of_k["weight"]} if "weight" in of_k else {})


def take_writes(editor: Editor, attention: Node) -> None:
    given = call_of(attention)[1]
    keys, values = _write_before(given["k"]), _write_before(given["v"])
    if keys is None or values is None or keys.node is values.node:
        return
    if not show_the_same(keys.places, values.places) or keys.order != values.order:
        raise NotFusable("its keys and values go to different places")
    writes = [keys.node, values.node]
    for write in (keys, values):
        _check_in_place(editor, write)
    with editor.working_at(attention.prev, like=attention):
        arguments = _arguments(editor, attention, keys, values)
        sources = [memory_of(each) for each in (given["x"], keys.rows)]
        halves = [first(each) for each in sources if "rope" in arguments]
        if len({editor.effects.span_of(each) for each in (attention, *writes, *halves)}) > 1:
            raise NotFusable("a wait, a write, or a change of stream or memory pool lies between its steps")
        if any(reader < attention for write in writes for reader in readers_of(write)):
            raise NotFusable("its cache is needed before the queries are ready")
        y, *caches = editor.run_updating("qkv", arguments, [first(write) for write in writes], keys.order)
        editor.replace(dict(zip(writes, caches, strict=True)))
    attention.update_arg(1, [y, *attention.args[1][1:]])  # type: ignore[index,misc]
    editor.erase([given["x"]])
