"""Puts a call into the graph, with the views and casts that bring its tensors into the op's shapes."""

from typing import Any

import torch
from torch.fx import Node

from fusejit import _calls
from fusejit._names import FULL_SIZE, OPERANDS
from fusejit.torch._compile.fuser.calls import Call
from fusejit.torch._compile.fuser.editor import Editor
from fusejit.torch._compile.graph.aliases import is_alias
from fusejit.torch._compile.graph.nodes import fake, same
from fusejit.torch._compile.graph.values import Value

aten = torch.ops.aten


def read(editor: Editor, call: Call, name: str) -> Node:
    """An input in the op's dtype and order of axes."""
    value = call.region.inputs[name]
    is_full_size = name in FULL_SIZE and value.indices == call.region.x.indices
    with editor.making_small_tensors(not is_full_size):
        cast = value._replace(node=editor.cast(value.node, call.dtypes[name]))
        node = editor.arranged(cast, call.axes_of(name))
        if is_full_size:
            return editor.packed(node) if name in call.copied else node
        # The kernels take any stride between angles, but are quicker without one. All layers share the copy.
        small, axis = fake(node), call.channel_axis if name in OPERANDS else -1
        is_adjacent = same(small.shape[axis], 1) or same(small.stride(axis), 1)
        return node if is_adjacent else editor.packed(node)


def _arguments(editor: Editor, call: Call) -> dict[str, Any]:
    region, options = call.region, dict(call.options)
    tensors = {name: read(editor, call, name) for name in region.inputs}
    if "residual" in tensors and "residual_broadcast" not in options:
        tensors["residual"] = editor.expanded(tensors["residual"], fake(tensors["x"]).shape)
    with editor.making_small_tensors():
        if region.factor != 1:
            if offset := options.pop("weight_offset", 0):
                tensors["weight"] = editor.add(aten.add.Tensor, tensors["weight"], offset)
            tensors["weight"] = editor.add(aten.mul.Tensor, tensors["weight"], region.factor)
    return tensors | options


def emit(editor: Editor, call: Call) -> None:
    """Puts the call in the region's place. After a NotFusable, the graph only has some unused nodes more."""
    region, replacements = call.region, {}
    with editor.working_at(call.place, like=max(node for node in region.replaced() if not is_alias(node))):
        arguments = _arguments(editor, call)
        for name, result in zip(
            _calls.output_names(region.kind, arguments), editor.run(region.kind, arguments), strict=True
        ):
            old = region.outputs[name]
            replacements[old.node] = editor.arranged(Value(result, call.axes_of(name)), old.axes)
        editor.replace(replacements)
