"""Drops steps that change nothing, and does once what the model does twice, such as casting a norm's result."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import Node, map_arg

from fusejit.torch._compile.fuser.editor import IS_SHARED, Editor, takes_any_strides
from fusejit.torch._compile.fuser.memory import Footprint
from fusejit.torch._compile.graph.aliases import is_alias, is_new_memory, is_plain, is_whole, memory_of, readers_of
from fusejit.torch._compile.graph.effects import context_of
from fusejit.torch._compile.graph.nodes import (
    COPIES,
    FUSED_CALLS,
    fake,
    first,
    has_tag,
    is_number,
    is_tensor,
    name_of,
    operands_of,
    same_sizes,
    same_strides,
    with_number,
)

# What the graph may need before it is fused, which lowers its peak. All layers can then share an attention mask.
_SHARE_OF_PEAK = 17 / 16
_CONSTANTS = ("arange", "iota", "scalar_tensor", "full", "full_like")
# Two norms that share their squares could not both be fused. Inductor has patterns of its own around products.
_NOT_SHARED = ("mm", "addmm", "bmm", "baddbmm", "convolution", "pow", "var", "linalg_vector_norm", *FUSED_CALLS)


def _unchanged_argument(node: Node) -> Node | None:
    """As of an idle dropout, or of a division by a scale of 1."""
    source = None
    if (found := with_number(node, "mul")) and found[1] == 1:
        source = found[0]
    if (pair := operands_of(node, "div")) and is_number(pair[1]) and pair[1] == 1:
        source = pair[0]
    if name_of(node) in (*COPIES, "alias", "detach", "slice", "expand"):
        source = first(node)
    if source is None or not is_tensor(source) or fake(source).layout != torch.strided:
        return None
    before, after = fake(source), fake(node)
    kinds = [(each.dtype, each.device, each.layout, each.is_conj(), each.is_neg()) for each in (before, after)]
    alike = kinds[0] == kinds[1] and same_sizes(before.shape, after.shape) and same_strides(before, after)
    return source if alike and not node.kwargs.get("pin_memory") else None


def _serves_as_its_copy(source: Node, copy: Node) -> bool:
    """A copy has memory of its own: aligned, in its stream's pool, and safe from writes into the source."""
    memory = memory_of(source)
    is_own = is_new_memory(memory) and is_whole(source) and set(readers_of(memory)) == {copy}
    return is_own and context_of(memory) == context_of(copy)


def drop_idle_steps(editor: Editor, nodes: Iterable[Node]) -> None:
    for node in nodes:
        if (source := _unchanged_argument(node)) is None:
            continue
        # A product keeps the views that Inductor's patterns expect, and an output stays a tensor of its own.
        is_idle_view = is_alias(node) and _is_read_elementwise(node)
        if is_idle_view or (not is_alias(node) and _serves_as_its_copy(source, node)):
            node.replace_all_uses_with(source)
            editor.graph.erase_node(node)


def _is_read_elementwise(view: Node) -> bool:
    names = (*COPIES, *FUSED_CALLS, "cat", "stack")
    return all(has_tag(reader, torch.Tag.pointwise) or name_of(reader) in names for reader in readers_of(view))


def _repeats(editor: Editor, nodes: Iterable[Node]) -> dict[Node, Node]:
    """Each node that computes what an earlier one in its span does, with the first such."""
    repeats: dict[Node, Node] = {}
    known: dict[tuple[Any, ...], Node] = {}
    for node in nodes:
        is_pure = (takes_any_strides(node) or name_of(node) in _CONSTANTS) and name_of(node) not in _NOT_SHARED
        if is_pure and (is_tensor(node) or is_alias(node)) and not editor.effects.is_write(node):
            arguments = repr(map_arg((node.args, node.kwargs), lambda each: repeats.get(each, each)))
            earlier = known.setdefault((node.target, arguments, editor.effects.span_of(node)), node)
            if earlier is not node:
                repeats[node] = earlier
    return repeats


def share_repeats(editor: Editor, nodes: Iterable[Node]) -> None:
    """An earlier result is kept for a later use only where the graph has the memory for it."""
    repeats, footprint = _repeats(editor, nodes), Footprint(editor.graph)
    limit = footprint.peak * _SHARE_OF_PEAK
    sizes_vary = any(isinstance(node.meta.get("val"), torch.SymInt) for node in editor.graph.nodes)
    for node in repeats:
        if not is_alias(node):
            footprint.forget(node)
    kept: set[Node] = set()  # with all that they are computed from, so that a formula is shared whole or not at all
    for node, earlier in reversed(repeats.items()):
        if node._erased or earlier._erased or is_alias(node):
            continue
        # The peak is known for the traced sizes alone. At smaller ones, a kept weight could be most of the peak.
        may_dominate = sizes_vary and isinstance(size := fake(node).numel(), int) and size > 1
        is_written = editor.effects.is_written(node) or editor.effects.is_written(earlier)
        if node in kept or may_dominate or is_written or not footprint.keep_for(earlier, node, repeats, limit):
            kept.update(map(memory_of, node.all_input_nodes))
            continue
        earlier.meta[IS_SHARED] = True
        if all(map(is_plain, readers_of(node))):
            editor.replace({node: earlier})
        elif any(memory_of(each) in repeats for each in node.all_input_nodes):
            with editor.working_at(node, like=node):  # an output, or what a custom op gets, has memory of its own
                editor.replace({node: editor.add(torch.ops.aten.clone.default, earlier)})


def share_views(editor: Editor, nodes: Iterable[Node]) -> None:
    """So that all layers' calls read one form of a table."""
    for node, earlier in _repeats(editor, filter(is_alias, nodes)).items():
        if not node._erased and not earlier._erased and is_tensor(node) and _is_read_elementwise(node):
            editor.replace({node: earlier})
