"""Concatenations of results, as in the joint attention of text and image tokens.

A rotation of the whole moves before the concatenation, where each part's norm can take it. The parts' calls then write
straight into one tensor, so that nothing is left to concatenate.
"""

import operator
from typing import Any

import torch
from torch.fx import Node

from fusejit.torch._compile.fuser import calls, emitting, pointwise
from fusejit.torch._compile.fuser.chains import Tracer, is_operand
from fusejit.torch._compile.fuser.editor import Editor, checked_call
from fusejit.torch._compile.fuser.profit import is_stored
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
from fusejit.torch._compile.graph.values import Axes, Value, leaves, new_run, size_of
from fusejit.torch._compile.patterns.norms import norm_giving
from fusejit.torch._ops.rules import rules_of

aten = torch.ops.aten

_MOST_PARTS = 8  # each is a launch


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


def _call_before(part: Value, cat: Node) -> tuple[Node, Axes] | None:
    """The call whose only result the part is, and that result's axes."""
    forms = list(part.earlier())
    y = forms[-1].node
    if any(is_copy(form.node) or name_of(form.node) == "expand" or not sole_user(form.node) for form in forms):
        return None
    if name_of(y) != "getitem" or name_of(call := first(y)) != "fusejit::run" or len(call.meta["val"]) != 1:
        return None
    kind, arguments = call_of(call)
    is_like_x = kind != "linear" and fake(arguments["x"]).ndim == fake(y).ndim and fake(y).dtype == fake(cat).dtype
    if not is_like_x or "row_counts" in arguments or arguments.get("per_head_params"):
        return None
    rules = rules_of(kind, {name: fake(each) if isinstance(each, Node) else each for name, each in arguments.items()})
    return (call, forms[-1].axes) if rules["y"].strided_axes == fake(y).ndim - 1 else None


def _calls_for(parts: list[Value], whole: Value, axis: int) -> tuple[dict[int, Node], Axes]:
    """By their places, the parts' calls that can write into the whole. Then the axes in which they all see that."""
    found, layout = {}, None
    for place, part in enumerate(parts):
        if (made := _call_before(part, whole.node)) is None:
            continue
        call, runs, own = made[0], [*map(leaves, made[1])], leaves(part.axes[axis])
        # A gated call's y is narrower than its x, so it can only be joined along another axis.
        is_narrowed = own == runs[-1] and not same(fake(call_of(call)[1]["x"]).shape[-1], size_of(own))
        if own and own in runs and not is_narrowed:
            axes = tuple(whole.axes[axis] if run == own else run for run in runs)
            if axes == (layout := layout or axes):
                found[place] = call
    return found, layout or pointwise.in_written_order(whole)


def join_results(editor: Editor, cat: Node, *, takes_chains: bool = False) -> None:
    """Has each part's call write into the whole. Any other part gets a call of `pointwise`.

    With `takes_chains`, a part that pointwise ops make is reason enough.
    """
    if not is_operand(cat) or editor.effects.is_write(cat):
        return
    given, whole = arguments_of(cat), Value.of(cat)
    axis, nodes = given["dim"] % len(whole.axes), given["tensors"]
    if len(set(nodes)) != len(nodes) or not 1 < len(nodes) <= _MOST_PARTS or not all(map(is_operand, nodes)):
        return
    parts = [
        Value(node, (*whole.axes[:axis], new_run(fake(node).shape[axis]), *whole.axes[axis + 1 :])) for node in nodes
    ]
    found, axes = _calls_for(parts, whole, axis)
    is_inductors = editor.executor.fuses_the_rest and not is_stored(cat)
    if len(found) < len(parts) and (is_inductors or not (found or takes_chains)):
        return
    place, chains = axes.index(whole.axes[axis]), {}
    for number, part in enumerate(parts):
        if number not in found:
            own = (*axes[:place], part.axes[axis], *axes[place + 1 :])
            candidates = Tracer(editor, pointwise.any_term, cat, readers=[cat]).chains(part)
            chains[number] = next((each for each in candidates if pointwise.fits(each, own)), None), own
    made = [chain for chain, _ in chains.values() if chain]
    if len(made) < len(chains) or not (found or any(chain.ops for chain in made)):
        return

    steps = [cat, *found.values(), *(node for chain in made for node in chain.nodes)]
    gone = {cat, *found.values()}.union(*(chain.owned for chain in made))
    operands = [each for call in found.values() for each in call.all_input_nodes]
    operands += [each for chain in made for each in pointwise.nodes_read_by(chain)]
    with editor.working_at(
        editor.effects.place_for(steps, operands, [cat], gone), like=max(found.values(), default=cat)
    ):
        inputs: dict[int, Any] = {number: call.args for number, call in found.items()}
        for chain, (number, (_, own)) in zip(made, chains.items(), strict=True):
            inputs[number] = checked_call("pointwise", pointwise.arguments_for(editor, chain, own, fake(cat).dtype))
        signatures, tensors, numbers = zip(*(inputs[number] for number in range(len(parts))), strict=True)
        flat = [[each for part in lists for each in part] for lists in (tensors, numbers)]
        joined = editor.add(torch.ops.fusejit.run_joined.default, list(signatures), *flat, place)
        editor.replace({cat: editor.arranged(Value(joined, axes), whole.axes)})
