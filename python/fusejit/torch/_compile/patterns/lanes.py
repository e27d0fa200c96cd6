"""Follows one element of a tensor's last axes back through the ops that only move values.

A lane is that element's place on the last axes, such as (5,) in [..., 128] or (2, 1) in [..., 64, 2]. The axes before
those are the same at every step.
"""

import math
from collections.abc import Callable, Hashable
from typing import NamedTuple, TypeAlias

import torch
from torch.fx import Node

from fusejit.torch._compile.graph.nodes import (
    RESHAPES,
    arguments_of,
    fake,
    first,
    has_tag,
    is_copy,
    is_tensor,
    is_view,
    name_of,
    piece_of,
    same,
    same_sizes,
)

Lane: TypeAlias = tuple[int, ...]
_DEEPEST = 40


class Element(NamedTuple):
    node: Node
    lane: Lane
    sign: int = 1


_Move: TypeAlias = Callable[[Lane], Element]


def _with(lane: Lane, axis: int, place: int) -> Lane:
    changed = list(lane)
    changed[axis] = place
    return tuple(changed)


def in_operand(operand: Node, lane: Lane) -> Lane:
    """The lane of an elementwise op's argument, which may be broadcast."""
    pairs = zip(reversed(fake(operand).shape), reversed(lane), strict=False)
    return tuple(reversed([0 if same(size, 1) else place for size, place in pairs]))


def _across_reshape(node: Node, rank: int) -> _Move | None:
    shape, source = fake(node).shape, first(node)
    leading = len(shape) - rank
    before, after = fake(source).shape[leading:], shape[leading:]
    if not same_sizes(fake(source).shape[:leading], shape[:leading]) or not before:
        return None
    if not all(isinstance(size, int) for size in (*before, *after)):
        return None
    strides = [[math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))] for sizes in (before, after)]

    def move(lane: Lane) -> Element:
        flat = sum(place * stride for place, stride in zip(lane, strides[1], strict=True))
        return Element(source, tuple(flat // stride % size for size, stride in zip(before, strides[0], strict=True)))

    return move


def _across_piece(node: Node, rank: int) -> _Move | None:
    if (piece := piece_of(node)) is None or -piece.axis > rank + piece.drops_axis:
        return None
    whole, axis, start, step, drops_axis = piece
    if drops_axis:
        before = rank + 1 + axis
        return lambda lane: Element(whole, (*lane[:before], start, *lane[before:]))
    return lambda lane: Element(whole, _with(lane, axis, start + lane[axis] * step))


def _across_cat(node: Node, rank: int) -> _Move | None:
    arguments, full_rank = arguments_of(node), fake(node).ndim
    axis, parts = arguments["dim"] % full_rank - full_rank, arguments["tensors"]
    if -axis > rank or not isinstance(fake(node).shape[axis], int):
        return None
    if name_of(node) == "stack":
        before = rank + axis
        return (lambda lane: Element(parts[lane[axis]], lane[:before] + lane[before + 1 :])) if rank > 1 else None
    places = [(part, i) for part in parts if fake(part).ndim == full_rank for i in range(fake(part).shape[axis])]
    return lambda lane: Element(places[lane[axis]][0], _with(lane, axis, places[lane[axis]][1]))


def _across_scatter(node: Node, rank: int) -> _Move | None:
    arguments, full_rank = arguments_of(node), fake(node).ndim
    axis = arguments["dim"] % full_rank - full_rank
    if -axis > rank or not isinstance(size := fake(node).shape[axis], int) or len(node.all_input_nodes) > 2:
        return None
    written = range(size)[arguments["start"] : arguments["end"] : arguments["step"]]
    return lambda lane: (
        Element(arguments["src"], _with(lane, axis, written.index(lane[axis])))
        if lane[axis] in written
        else Element(first(node), lane)
    )


def _move_of(node: Node, rank: int) -> _Move | None:
    name = name_of(node)
    if not name or not node.all_input_nodes or not is_tensor(node):
        return None
    source, shape = node.all_input_nodes[-1 if name == "copy" else 0], fake(node).shape
    if is_copy(node) or name == "neg":
        return lambda lane: Element(source, lane, -1 if name == "neg" else 1)
    if name == "copy" and fake(source).is_floating_point() and same_sizes(fake(source).shape, shape):
        return (lambda lane: Element(source, lane)) if fake(node).is_floating_point() else None
    if name in ("expand", "repeat") and same_sizes(fake(source).shape[:-rank], shape[:-rank]):
        sizes = fake(source).shape[-rank:]
        if len(sizes) == rank and all(isinstance(size, int) for size in sizes):
            return lambda lane: Element(source, tuple(place % size for place, size in zip(lane, sizes, strict=True)))
    if name in RESHAPES and is_view(node):
        return _across_reshape(node, rank)
    if name in ("cat", "stack"):
        return _across_cat(node, rank)
    return _across_scatter(node, rank) if name == "slice_scatter" else _across_piece(node, rank)


def _alike_in_lanes(node: Node, rank: int) -> list[Node] | None:
    """The tensors that a node reads lane for lane, if it does the same in every lane. Its other axes may change."""
    name, tensors = name_of(node), [each for each in node.all_input_nodes if is_tensor(each)]
    if name in ("_to_copy", "convert_element_type") or has_tag(node, torch.Tag.pointwise):
        return None if has_tag(node, torch.Tag.nondeterministic_seeded) else tensors
    if not tensors or not is_tensor(tensors[0]) or fake(tensors[0]).ndim < rank:
        return None
    source_rank = fake(tensors[0]).ndim
    if not same_sizes(fake(tensors[0]).shape[-rank:], fake(node).shape[-rank:]):
        return None
    if name in (*RESHAPES, "expand"):
        return tensors[:1] if is_view(node) else None
    arguments = arguments_of(node) if name not in ("", "getitem") else {}
    if name in ("slice", "select", "index_select", "cat"):
        touched = [arguments["dim"]]
    elif name == "transpose":
        touched = [arguments["dim0"], arguments["dim1"]]
    elif name == "permute":
        touched = [axis for place, axis in enumerate(arguments["dims"]) if axis % source_rank != place]
    elif name == "embedding" or (name == "index" and all(_holds_places(each) for each in arguments["indices"])):
        touched = [len(arguments["indices"]) - 1 if name == "index" else 0]
    else:
        return None
    leaves_lanes = all(axis % source_rank < source_rank - rank for axis in touched)
    return (tensors if name == "cat" else tensors[:1]) if leaves_lanes else None


def _holds_places(index: Node | None) -> bool:
    """A mask may stand for several axes."""
    return index is None or fake(index).dtype in (torch.int32, torch.int64)


class Lanes:
    """Caches facts about each node, and so must not outlive a change to the graph."""

    def __init__(self) -> None:
        self._moves: dict[tuple[Node, int], _Move | None] = {}
        self._alike: dict[tuple[Node, int], list[Node] | None] = {}
        self._origins: dict[Element, Hashable] = {}

    def path(self, element: Element) -> list[Element]:
        """The element, and each earlier one that holds the same value but for the sign."""
        path = [element]
        while len(path) < _DEEPEST:
            node, lane, sign = path[-1]
            if (key := (node, len(lane))) not in self._moves:
                self._moves[key] = _move_of(*key) if lane else None
            if (move := self._moves[key]) is None:
                break
            earlier = move(lane)
            path.append(Element(earlier.node, earlier.lane, earlier.sign * sign))
        return path

    def origin(self, element: Element, depth: int = 0) -> Hashable:
        """How the element is computed. Two with equal origins are equal in every row, whatever the inputs."""
        element = self.path(element)[-1]
        if element not in self._origins:
            node, lane, sign = element
            if (key := (node, len(lane))) not in self._alike:
                self._alike[key] = _alike_in_lanes(*key) if lane and depth < _DEEPEST else None
            sources = self._alike[key]
            self._origins[element] = (
                element
                if sources is None
                else (node, sign, *(self.origin(Element(each, in_operand(each, lane)), depth + 1) for each in sources))
            )
        return self._origins[element]
