"""Concatenations of results, as in the joint attention of text and image tokens.

A rotation of the whole moves before the concatenation, where each part's norm can take it. The parts' calls then write
straight into one tensor, so that nothing is left to concatenate.
"""

import operator

import torch
from torch.fx import Node

from fusejit.torch._compile.fuser import calls, emitting
from fusejit.torch._compile.fuser.editor import Editor
from fusejit.torch._compile.graph.nodes import (
    arguments_of,
    call_of,
    fake,
    first,
    is_copy,
    is_view,
    name_of,
    reachable,
    same,
    sole_user,
)
from fusejit.torch._compile.graph.values import Axes, Value, leaves, new_run
from fusejit.torch._compile.patterns.norms import norm_giving
from fusejit.torch._ops.rules import rules_of

aten = torch.ops.aten


def _parts(cat: Node) -> tuple[list[Node], int]:
    """The parts and the axis. No parts unless the cat joins whole rows of one dtype, which nothing else reads."""
    arguments, whole = arguments_of(cat), fake(cat)
    parts, axis = arguments["tensors"], arguments["dim"] % whole.ndim
    fits = all((fake(part).ndim, fake(part).dtype, sole_user(part)) == (whole.ndim, whole.dtype, cat) for part in parts)
    return (parts if fits and axis < whole.ndim - 1 and len(set(parts)) == len(parts) > 1 else []), axis


def _ends_a_norm(part: Node) -> bool:
    def earlier(node: Node) -> list[Node]:
        return node.all_input_nodes if is_view(node) or is_copy(node) or name_of(node) == "mul" else []

    return any(map(norm_giving, reachable(part, earlier, 12)))


def joins_norms(cat: Node) -> bool:
    parts = _parts(cat)[0] if name_of(cat) == "cat" else []
    return bool(parts) and all(map(_ends_a_norm, parts))


def rotate_before_joining(editor: Editor, cat: Node, call: calls.Call) -> None:
    """`call` is a plain rotation of `cat`. Each part gets one of its own, with its rows of the tables."""
    (parts, axis), region = _parts(cat), call.region
    if region.x.node is not cat or "y_dtype" in call.options:
        return
    # The parts' calls read what the concatenation did, so that must not have changed in between.
    editor.effects.place_for([cat, *region.replaced()], parts, region.results, region.absorbed())
    with editor.working_at(call.place, like=cat):
        tables = {name: _table_for_each(editor, call, name, parts, axis) for name in ("cos", "sin")}
        rotated = []
        for part, cos, sin in zip(parts, tables["cos"], tables["sin"], strict=True):
            rotated += editor.run("add", {"x": part, "cos": cos, "sin": sin, **call.options})
        joined = Value(editor.add(aten.cat.default, rotated, axis), region.x.axes)
        editor.replace({region.y.node: editor.arranged(joined, region.y.axes)})


def _table_for_each(editor: Editor, call: calls.Call, name: str, parts: list[Node], axis: int) -> list[Node]:
    table, axes = emitting.read(editor, call, name), call.axes_of(name)
    table = editor.arranged(Value(table, axes).operand(table), (*call.region.x.axes[:-1], axes[-1]))
    if same(fake(table).shape[axis], 1):
        return [table] * len(parts)
    lengths = [editor.size(fake(part).shape[axis]) for part in parts]
    pieces = editor.add(aten.split_with_sizes.default, table, lengths, axis)
    return [editor.add(operator.getitem, pieces, place) for place in range(len(parts))]


def _call_before(part: Value) -> tuple[Node, Axes] | None:
    """The call whose only result the part is, and that result's axes."""
    forms = list(part.earlier())
    y = forms[-1].node
    if any(is_copy(form.node) or name_of(form.node) == "expand" or not sole_user(form.node) for form in forms):
        return None
    if name_of(y) != "getitem" or name_of(call := first(y)) != "fusejit::run" or len(call.meta["val"]) != 1:
        return None
    kind, arguments = call_of(call)
    if "row_counts" in arguments or arguments.get("per_head_params"):
        return None
    rules = rules_of(kind, {name: fake(each) if isinstance(each, Node) else each for name, each in arguments.items()})
    return (call, forms[-1].axes) if rules["y"].strided_axes == fake(y).ndim - 1 else None


def join_results(editor: Editor, cat: Node) -> None:
    parts, axis = _parts(cat)
    whole, calls_found, layouts = Value.of(cat), [], set()
    for part in parts:
        own = new_run(fake(part).shape[axis])
        found = _call_before(Value(part, (*whole.axes[:axis], own, *whole.axes[axis + 1 :])))
        if found is None or not own or own not in found[1][:-1]:
            return
        calls_found.append(found[0])
        layouts.add(tuple(whole.axes[axis] if run == own else leaves(run) for run in found[1]))
    if len(layouts) != 1:
        return
    (axes,) = layouts
    signatures, tensors, numbers = zip(*(call.args for call in calls_found), strict=True)
    flat = [[each for part in lists for each in part] for lists in (tensors, numbers)]
    gone = [cat, *calls_found]
    with editor.working_at(editor.effects.place_for(gone, flat[0], [cat], gone), like=calls_found[0]):
        joined = editor.add(torch.ops.fusejit.run_joined.default, list(signatures), *flat, axes.index(whole.axes[axis]))
        editor.replace({cat: editor.arranged(Value(joined, axes), whole.axes)})
