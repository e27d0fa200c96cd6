"""Drops the copies into another layout that their readers do not need, and makes one early that saves many."""

from collections.abc import Iterable

import torch
from torch.fx import Node

from fusejit._interop.torch_state import SHARES_HEADS_IN_ATTENTION
from fusejit.torch._compile.fuser.editor import Editor
from fusejit.torch._compile.graph.aliases import is_new_memory, is_whole, memory_of, readers_of
from fusejit.torch._compile.graph.nodes import (
    LEFT_OUT,
    arguments_of,
    fake,
    first,
    has_tag,
    is_copy,
    is_tensor,
    name_of,
    original,
    same,
)
from fusejit.torch._compile.graph.values import Value, leaves
from fusejit.torch._compile.patterns.attention import KERNELS

_ALIGNMENT = 16  # bytes, which attention's kernels take for granted
_NORMS_OF_ROWS = ("native_layer_norm", "_fused_rms_norm")


def _may_read(editor: Editor, source: Node, copy: Node) -> bool:
    """Whether the readers of a copy could read its source instead."""
    effects = editor.effects
    is_in_span = all(effects.span_of(each) == effects.span_of(copy) for each in readers_of(copy))
    return is_in_span and is_new_memory(memory_of(source)) and not any(map(effects.is_written, (source, copy)))


def _channels_last(node: Node) -> bool:
    return is_tensor(node) and fake(node).ndim == 4 and isinstance(stride := fake(node).stride(1), int) and stride == 1


def drop_for_convolutions(editor: Editor, nodes: Iterable[Node]) -> None:
    """A convolution with channels-last weights would copy its contiguous input back."""
    for node in nodes:
        if name_of(node) != "clone" or not _channels_last(source := first(node)) or not is_whole(source):
            continue
        is_for_convolutions = all(name_of(user) == "convolution" and _channels_last(user) for user in node.users)
        if is_for_convolutions and _may_read(editor, source, node):
            node.replace_all_uses_with(source)
            editor.graph.erase_node(node)


def _suits_attention(editor: Editor, source: Node, copy: Node) -> bool:
    """Attention's kernels read aligned heads in any order."""
    heads = fake(source)
    steps = (heads.storage_offset(), *heads.stride()[:-1])
    is_aligned = same(heads.stride(-1), 1) and all(same(each * heads.itemsize % _ALIGNMENT, 0) for each in steps)
    is_plain = heads.dtype == fake(copy).dtype and not any(same(each, 0) for each in heads.stride())
    return is_aligned and is_plain and _may_read(editor, source, copy)


def drop_for_attention(editor: Editor, copy: Node) -> None:
    """For a clone() of queries, keys or values."""
    others = [each for user in copy.users for each in (*user.args[3:], *user.kwargs.values())]
    is_for_attention = copy.users and all(name_of(each) in KERNELS for each in copy.users) and copy not in others
    if is_for_attention and is_copy(copy) and _suits_attention(editor, first(copy), copy):
        with editor.working_at(copy, like=copy):
            editor.replace({copy: first(copy)})


def _unrepeated(editor: Editor, heads: Node) -> Node:
    """The tensor before the copy that has each of its heads several times in a row, or else the same."""
    value = Value.of(heads)
    plain = value.unexpanded()
    sequences, groups, *others = value.axes
    own = leaves(groups)[: len(plain.indices.intersection(leaves(groups)))]
    if plain.indices == value.indices or plain.indices != frozenset(leaves(sequences, own, *others)):
        return heads
    source = editor.arranged(plain, (sequences, own, *others))
    is_view_of_plain = memory_of(source) is memory_of(plain.node) is not memory_of(heads)
    return source if is_view_of_plain and _suits_attention(editor, source, memory_of(heads)) else heads


def drop_repeated_heads(editor: Editor, attention: Node) -> None:
    """Given a mask, transformers repeats keys and values for the query heads. Most kernels can do without."""
    if not SHARES_HEADS_IN_ATTENTION or "efficient" in name_of(attention):
        return
    query, *cached = (arguments_of(attention)[name] for name in ("query", "key", "value"))
    with editor.working_at(attention.prev, like=attention):
        key, value = (_unrepeated(editor, each) for each in cached)
    if same(fake(key).shape[1], fake(value).shape[1]):
        attention.args = (query, key, value, *attention.args[3:])
        editor.erase(cached)


def straighten_stream(editor: Editor, norm: Node) -> None:
    """For a norm over the last axis of a transposed sum that later sums go on from, as in Whisper's encoder.

    Each of those would be transposed too, and need a copy for its norm. One copy here puts them all in rows.
    """
    if name_of(norm) not in _NORMS_OF_ROWS or not has_tag(total := original(first(norm)), torch.Tag.pointwise):
        return
    value = fake(total)
    goes_on = any(name_of(each) == "add" for form in Value.of(first(norm)).earlier() for each in form.node.users)
    if goes_on and value.ndim > 1 and not same(value.stride(-1), 1) and not editor.effects.is_written(total):
        with editor.working_at(total, like=total):
            editor.replace_by_copy(total).meta[LEFT_OUT] = True
