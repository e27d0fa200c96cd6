"""Puts a call into the graph, with the views and casts that bring its tensors into the op's shapes."""

from typing import Any

import torch
from torch.fx import Node

from fusejit import _calls
from fusejit._names import FULL_SIZE, MODULATIONS
from fusejit.torch._fuser.calls import Call
from fusejit.torch._fuser.editor import Editor
from fusejit.torch._fuser.nodes import NotFusable, fake, same
from fusejit.torch._fuser.values import Value

aten = torch.ops.aten


def read(editor: Editor, call: Call, name: str, value: Value | None = None) -> Node:
    """An input as the op takes it."""
    value = value or call.region.inputs[name]
    cast = value._replace(node=editor.cast(value.node, call.dtypes[name]))
    node = editor.arranged(cast, call.axes_of(name))
    if name in FULL_SIZE and value.indices == call.region.x.indices:
        return editor.packed(node) if name in call.copied else node
    # The kernels take any stride between angles, but are quicker without one. All layers share the copy.
    small, axis = fake(node), call.channel_axis if name in MODULATIONS else -1
    is_adjacent = same(small.shape[axis], 1) or same(small.stride(axis), 1)
    return node if is_adjacent else editor.packed(node)


def _arguments(editor: Editor, call: Call) -> dict[str, Any]:
    region, options = call.region, dict(call.options)
    tensors = {name: read(editor, call, name) for name in region.inputs}
    if "residual" in tensors and "residual_broadcast" not in options:
        tensors["residual"] = editor.expanded(tensors["residual"], fake(tensors["x"]).shape)
    if region.second_bias:
        second = read(editor, call, "input_bias", region.second_bias)
        tensors["input_bias"] = editor.shared(aten.add.Tensor, tensors["input_bias"], second)
    if region.factor != 1:
        weight = tensors["weight"]
        if offset := options.pop("weight_offset", 0):
            weight = editor.shared(aten.add.Tensor, weight, offset)
        tensors["weight"] = editor.shared(aten.mul.Tensor, weight, region.factor)
    return tensors | options


def emit(editor: Editor, call: Call) -> None:
    """Puts the call in the region's place. If it raises NotFusable, it has only added nodes that nothing uses."""
    region, arguments = call.region, _arguments(editor, call)
    results = editor.run(region.kind, arguments, like=region.y.node)
    replacements = {}
    try:
        for name, result in zip(_calls.output_names(arguments), results, strict=True):
            old = region.outputs[name]
            replacements[old.node] = editor.arranged(Value(result, call.axes_of(name)), old.axes)
    except NotFusable:
        editor.erase([*replacements.values(), *results])
        raise
    for old_node in sorted(replacements, reverse=True):
        editor.replace(old_node, replacements[old_node])
        editor.erase([old_node, replacements[old_node]])
