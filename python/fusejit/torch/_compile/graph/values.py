"""Follows a tensor's axes through views, so that the steps of one call may each see it in another shape.

An Index is a loop variable, and an axis is a run of them, outermost first. If [B, T, W] is (b, t, w), then a view of
it as [B * T, W] is (b t, w). A view as [B, T, H, D] splits w into h and d, for every tensor that has w. An axis of size
1 has no index, so a tensor is broadcast over the indices that it lacks.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from torch.fx import Node

from fusejit._interop.torch_state import size_seen
from fusejit.torch._compile.graph.nodes import (
    PERMUTES,
    RESHAPES,
    Size,
    arguments_of,
    fake,
    first,
    is_copy,
    is_exact_copy,
    is_view,
    name_of,
    same,
    sole_user,
)


class Index:
    def __init__(self, size: Size) -> None:
        self.size = size
        self.parts: Run = ()  # once a view has split the index


Run: TypeAlias = tuple[Index, ...]
Axes: TypeAlias = tuple[Run, ...]


def leaves(*runs: Run) -> Run:
    """The indices in order, with each that was split replaced by its parts. Compare runs only in this form."""
    return tuple(leaf for run in runs for index in run for leaf in (leaves(index.parts) if index.parts else (index,)))


def size_of(run: Run) -> Size:
    return math.prod(index.size for index in run)


def new_run(size: Size) -> Run:
    return () if same(size, 1) else (Index(size),)


def regrouped(axes: Axes, shape: Sequence[Size]) -> Axes | None:
    """The axes of a reshape. None where the new axes cut across the indices, as [6, 4] does for [4, 6]."""
    waiting, result = list(leaves(*axes)), []
    for size in shape:
        run = []
        while not same(size, 1):
            if not waiting or same(size, 0):
                return None
            if same(size % waiting[0].size, 0):
                size //= waiting[0].size
                run.append(waiting.pop(0))
            elif same(waiting[0].size % size, 0):
                waiting[0].parts = (Index(size), Index(waiting[0].size // size))
                waiting[:1] = waiting[0].parts
            else:
                return None
        result.append(tuple(run))
    return None if waiting else tuple(result)


def _order_of(permute: Node) -> list[int]:
    rank, arguments = fake(permute).ndim, arguments_of(permute)
    if "dims" in arguments:
        return [axis % rank for axis in arguments["dims"]]
    order = list(range(rank))
    if rank > 1:
        a, b = arguments.get("dim0", 0), arguments.get("dim1", 1)
        order[a], order[b] = order[b], order[a]
    return order


class Value(NamedTuple):
    """A node's tensor, with the indices of each axis."""

    node: Node
    axes: Axes

    @classmethod
    def of(cls, node: Node) -> "Value":
        return cls(node, tuple(new_run(size) for size in fake(node).shape))

    @property
    def indices(self) -> frozenset[Index]:
        return frozenset(leaves(*self.axes))

    def operand(self, node: Node) -> "Value":
        """An argument of this value's elementwise op. The argument may be broadcast."""
        shape = fake(node).shape
        runs = self.axes[len(self.axes) - len(shape) :]
        return Value(node, tuple(() if same(size, 1) else run for size, run in zip(shape, runs, strict=True)))

    def result(self, node: Node) -> "Value":
        """An elementwise op of this value. An axis along which the op broadcasts gets a new index."""
        shape = fake(node).shape
        runs = ((),) * (len(shape) - len(self.axes)) + self.axes
        return Value(node, tuple(run or new_run(size) for size, run in zip(shape, runs, strict=True)))

    def before_view(self) -> "Value | None":
        """What this is a reshape, a permutation or a broadcast of."""
        name = name_of(self.node) if is_view(self.node) else ""
        if name == "expand":
            return self.operand(first(self.node))
        if name in PERMUTES:
            order = _order_of(self.node)
            return Value(first(self.node), tuple(self.axes[order.index(axis)] for axis in range(len(order))))
        axes = regrouped(self.axes, fake(first(self.node)).shape) if name in RESHAPES else None
        return None if axes is None else Value(first(self.node), axes)

    def after_view(self, view: Node) -> "Value | None":
        """For a user that reshapes or permutes this value."""
        name = name_of(view) if is_view(view) else ""
        if name in PERMUTES:
            return Value(view, tuple(self.axes[axis] for axis in _order_of(view)))
        axes = regrouped(self.axes, fake(view).shape) if name in RESHAPES else None
        return None if axes is None else Value(view, axes)

    def earlier(self, *, exact: bool = True) -> Iterator["Value"]:
        """This value and its earlier forms, back through views and copies. Unless `exact`, a copy may round."""
        value: Value | None = self
        while value is not None:
            yield value
            is_form = is_exact_copy(value.node) if exact else is_copy(value.node)
            value = Value(first(value.node), value.axes) if is_form else value.before_view()

    def later(self) -> Iterator["Value"]:
        """This value and its later forms, for as long as a view or a copy is the only user."""
        value: Value | None = self
        while value is not None:
            yield value
            if (user := sole_user(value.node)) is None:
                return
            value = Value(user, value.axes) if is_copy(user) else value.after_view(user)

    def made(self, *, exact: bool = True) -> "Value":
        """The earliest form, whose node does the arithmetic."""
        return list(self.earlier(exact=exact))[-1]

    def unexpanded(self) -> "Value":
        """The form before any expand(), without the indices along which values only repeat."""
        forms = list(self.earlier())  # all first, since a view on the way may split an index
        return min(forms, key=lambda value: len(value.indices))

    def uncopied(self) -> "Value":
        """The form to read: the one before all exact copies, with any views that precede them."""
        result = self
        for value in self.earlier():
            if is_exact_copy(value.node):
                result = Value(first(value.node), value.axes)
        return result

    def strides(self, of_axes: Sequence[Size] | None = None) -> dict[Index, int]:
        """Each index's stride, at the sizes that are being traced."""
        result = {}
        for run, symbolic in zip(self.axes, of_axes or fake(self.node).stride(), strict=True):
            stride = size_seen(symbolic)
            for index in reversed(leaves(run)):
                result[index] = stride
                stride *= size_seen(index.size)
        return result
