"""The steps after the norm. Each offers larger regions, the best first, that end one step later."""

import dataclasses
from collections.abc import Iterator

import torch
from torch.fx import Node

from fusejit.torch._compile.fuser.editor import Editor
from fusejit.torch._compile.fuser.producers import gate_in, less_offset
from fusejit.torch._compile.fuser.region import Region
from fusejit.torch._compile.graph.aliases import memory_of
from fusejit.torch._compile.graph.nodes import (
    NotFusable,
    both_ways,
    fake,
    is_copy,
    is_number,
    is_tensor,
    operands_of,
    with_number,
)
from fusejit.torch._compile.graph.values import Value, leaves, new_run, size_of
from fusejit.torch._compile.patterns.activations import activation_of
from fusejit.torch._compile.patterns.quantizers import Quantizer, codes_after, quantizer_giving
from fusejit.torch._compile.patterns.rotations import Rotation, Table, rotation_of

aten = torch.ops.aten


def _combined(region: Region, op: str) -> Iterator[tuple[Value, Value]]:
    """The result and the other operand, where y goes into an "add" or a "mul" that does not enlarge it."""
    *_, y = region.y.later()
    for user in y.node.users:
        for own, other in both_ways(operands_of(user, op)):
            if own is y.node and is_tensor(other) and (result := y.result(user)).indices == y.indices:
                yield result, result.operand(other).unexpanded()


def _scaled(region: Region) -> Region:
    """With the constant that y is next multiplied or divided by, if there is one."""
    *_, y = region.y.later()
    for user in y.node.users:
        pair = operands_of(user, "div")
        found = (pair[0], 1 / pair[1]) if pair and is_number(pair[1]) and pair[1] else with_number(user, "mul")
        if found and found[0] is y.node:
            return dataclasses.replace(region.writing(y=y.result(user)), factor=region.factor * found[1])
    return region


def with_weight(region: Region, factor: Value) -> Region:
    weight, offset = less_offset(factor)
    return region.reading(weight=weight).given(**({"weight_offset": offset} if offset else {}))


def weight(editor: Editor, region: Region) -> Iterator[Region]:
    if region.has("weight", "bias"):
        return
    forms = list(region.y.later())
    if editor.executor.keeps_roundings and any(fake(form.node).itemsize < 4 for form in forms):
        region = region.given(round_before_weight=True).rounding("normalized value", forms)
    scaled = _scaled(region)
    for result, factor in _combined(scaled, "mul"):
        varies_by_row = bool(factor.indices - region.channel_indices)
        is_modulation = varies_by_row and less_offset(factor)[1] == 1
        if not is_modulation and not (factor.indices == result.indices and gate_in(factor)):
            yield with_weight(scaled, factor).writing(y=result)


def bias(region: Region) -> Iterator[Region]:
    wanted = region.inputs["weight"].indices if region.has("weight") else region.channel_indices
    for result, added in () if region.has("bias") else _combined(region, "add"):
        # With one row, a residual has a bias's shape too.
        if added.indices == wanted and (wanted != result.indices or memory_of(added.node).op == "placeholder"):
            yield region.reading(bias=added).writing(y=result)


def _angles_of(editor: Editor, table: Table, entries: int) -> Node:
    if fake(node := table.node).is_conj():
        raise NotFusable("its table is a conjugated view")
    if table.part is not None:
        node = editor.add(aten.select.int, editor.add(aten.view_as_real.default, node), -1, table.part)
    return editor.sliced(node, -1, table.start, entries, table.step)


def rotated(editor: Editor, region: Region, source: Value, rotation: Rotation) -> Region:
    head, channels = leaves(source.axes[-1]), leaves(region.channels)
    if channels[-len(head) :] != head:
        raise NotFusable("it rotates along another axis than that of its norm")
    width, entries = size_of(head), rotation.rope["dims"] // (1 if rotation.rope.get("full_tables") else 2)
    defaults = {"dims": width, "offset": 0}
    rope = {key: value for key, value in rotation.rope.items() if value != defaults.get(key)}
    result, angles, tables = Value(rotation.result, source.axes), new_run(entries), {}
    for name, table in (("cos", rotation.cos), ("sin", rotation.sin)):
        node = _angles_of(editor, table, entries)
        tables[name] = Value(node, (*result.operand(node).axes[:-1], angles))
    grown = dataclasses.replace(region, inputs={**region.inputs, **tables}).writing(y=result)
    return grown.given(rope=rope | ({"head_dim": width} if head != channels else {}))


def rotation(editor: Editor, region: Region) -> Iterator[Region]:
    for y in reversed(list(region.y.later())):
        if found := rotation_of(y.node):
            yield rotated(editor, region, y, found)


def activation(region: Region) -> Iterator[Region]:
    if region.has("activation"):
        return
    *_, y = region.y.later()
    if found := activation_of(y.node):
        yield region.given(activation=found.name).writing(y=Value(found.result, y.axes))
    for result, factor in _combined(region, "mul"):
        if factor.indices == result.indices and (gate := gate_in(factor)):
            yield region.reading(gate=gate[0]).given(activation=gate[1]).writing(y=result)


def quantized(region: Region, quantizer: Quantizer) -> Region:
    grown = region.writing(y=quantizer.codes)
    quant: dict[str, object] = {"dtype": quantizer.dtype, "mode": "static"}
    if quantizer.scale:
        run, channels = leaves(quantizer.run), leaves(region.channels)
        if channels[-len(run) :] != run:
            raise NotFusable("it takes its scales along another axis than that of the op")
        quant |= {"mode": "per_token"} if run == channels else {"mode": "per_group", "group_size": size_of(run)}
        grown = grown.writing(scale=quantizer.scale)
    elif quantizer.multiplier is not None:
        grown = grown.given(multiplier=quantizer.multiplier)
    elif quantizer.divisor is not None:
        grown = grown.reading(static_scale=Value.of(quantizer.divisor))
    return grown.given(quant=quant)


def quantization(region: Region) -> Iterator[Region]:
    *_, y = region.y.later()
    for codes in codes_after(y):
        quantizer = quantizer_giving(codes)
        source, own = quantizer.source.made(exact=False), y.made(exact=False)
        if source.node is own.node and [*map(leaves, source.axes)] == [*map(leaves, own.axes)]:
            yield (grown := quantized(region, quantizer))
            if fake(y.node).dtype == fake(region.x.node).dtype:
                yield grown.writing(y_unquantized=y)


def store(region: Region) -> Iterator[Region]:
    """Takes the casts and copies that follow, the most first."""
    for y in reversed([] if region.has("quant") else list(region.y.later())[1:]):
        if is_copy(y.node):
            yield region.writing(y=y)
