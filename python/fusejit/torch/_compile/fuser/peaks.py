"""Spells a largest magnitude as `amax(abs(x), -1)`, which the call that makes x can work out on its way."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import Node

from fusejit.torch._compile.fuser.editor import Editor
from fusejit.torch._compile.graph.nodes import (
    FLOATS,
    arguments_of,
    both_ways,
    fake,
    first,
    is_tensor,
    name_of,
    same,
    sole_user,
)

aten = torch.ops.aten


def _magnitudes_under(node: Node) -> Node | None:
    """The abs() that only this amax() reads."""
    is_peak = name_of(node) == "amax" and name_of(first(node)) == "abs" and sole_user(first(node)) is node
    return first(node) if is_peak else None


def row_amax_of(node: Node) -> Node | None:
    """The tensor whose largest magnitude along its last axis the node is."""
    if (magnitude := _magnitudes_under(node)) is None:
        return None
    rank = fake(magnitude).ndim
    return first(magnitude) if [axis % max(rank, 1) for axis in arguments_of(node)["dim"]] == [rank - 1] else None


def _beside_zero(node: Any, name: str) -> Any:
    """The other argument of a minimum() or a maximum() with a tensor of zeros."""
    for other, zeros in both_ways(node.args if name_of(node) == name else None):
        is_zero = name_of(zeros) == "zeros_like" or (name_of(zeros) == "full" and zeros.args[1] == 0)
        if is_zero and is_tensor(other) and fake(other).dtype == fake(node).dtype:
            return other if same(fake(other).numel(), fake(node).numel()) else None
    return None


def from_both_bounds(editor: Editor, node: Node) -> None:
    """For torchao's `maximum(-minimum(amin(x), 0), maximum(amax(x), 0))`."""
    for negated, positive in both_ways(node.args):  # type: ignore[arg-type]
        low: Any = _beside_zero(first(negated), "minimum") if name_of(negated) == "neg" else None
        high = _beside_zero(positive, "maximum")
        if (name_of(low), name_of(high)) != ("amin", "amax") or arguments_of(low) != arguments_of(high):
            continue
        if fake(high).is_floating_point() and fake(high).shape == fake(node).shape:
            with editor.working_at(
                editor.effects.place_for([low, high, node], [first(high)], [node], [low, high, node]), like=node
            ):
                magnitude = editor.add(aten.abs.default, first(high))
                editor.replace({node: editor.add(aten.amax.default, magnitude, *high.args[1:], **high.kwargs)})
            return


def split_by_rows(editor: Editor, nodes: Iterable[Node]) -> list[Node]:
    """Has the largest magnitude of a whole tensor come from those of its rows. Returns the nodes for the rows."""
    splits = []
    for node in nodes:
        if (magnitude := _magnitudes_under(node)) is None:
            continue
        rank = fake(magnitude).ndim
        if rank > 1 and len(arguments_of(node)["dim"]) in (0, rank):
            with editor.working_at(magnitude, like=node):
                splits.append(editor.add(aten.amax.default, magnitude, [-1], True))
            node.replace_input_with(magnitude, splits[-1])
    return splits


def reduce_in_one_read(editor: Editor, node: Node) -> None:
    """For an amax(). PyTorch's own kernels would write the magnitudes, and read them again."""
    if (magnitude := _magnitudes_under(node)) is None:
        return
    given, x = arguments_of(node), first(magnitude)
    if fake(x).dtype in FLOATS:
        with editor.working_at(editor.effects.place_for([magnitude, node], [x], [node], [magnitude, node]), like=node):
            axes = given["dim"] or None
            editor.replace({node: editor.add(aten.linalg_vector_norm.default, x, math.inf, axes, given["keepdim"])})


def rejoin_rows(editor: Editor, splits: Iterable[Node]) -> None:
    """Undoes the split where no call took the rows."""
    for rows in [each for each in splits if not each._erased]:
        rows.replace_all_uses_with(first(rows))
        editor.erase([rows])
