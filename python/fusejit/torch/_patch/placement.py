"""Where the input's axes are in each tensor that a forward() makes, whatever it permutes, merges or splits.

The algebra describes one row. It holds for a tensor only if each step joins values of the same row and channel.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Final, Literal, TypeAlias

import torch

from fusejit.torch._recognize.algebra import Unproven

CHANNEL: Final = "channel"  # the place among the values that are normalized together
GROUP: Final = "group"  # which of several such runs on the normalized axis

Index: TypeAlias = int | Literal["channel", "group"]  # a number is one of the input's other axes
Axes: TypeAlias = list[tuple[Index, ...]]  # for each axis of a tensor, the indices that it runs over, outermost first
Placement: TypeAlias = dict[Index, int]  # the stride of each index in a storage


class OtherAxis(Unproven):
    def __init__(self, message: str = "works on another axis than the last, or the channels at axis 1") -> None:
        super().__init__(message)


class SplitsChannels(OtherAxis):
    """The run can be repeated with groups of this size."""

    def __init__(self, group_size: int) -> None:
        super().__init__()
        self.group_size = group_size


class Indices:
    """Those of an input that is normalized over `axis`. All its sizes are above 1, so a stride names one index."""

    def __init__(self, shape: Sequence[int], axis: int, group_size: int | None) -> None:
        self.channels: tuple[Index, ...] = (GROUP, CHANNEL) if group_size else (CHANNEL,)
        self.of_input: Axes = [(each,) for each in range(len(shape))]
        self.of_input[axis] = self.channels
        self.sizes: dict[Index, int] = {index: size for index, size in enumerate(shape)}
        self.sizes[CHANNEL] = group_size or shape[axis]
        self.sizes[GROUP] = shape[axis] // self.sizes[CHANNEL]

    def of_parameter(self, shape: Sequence[int]) -> Axes:
        return [self.channels if size > 1 else () for size in shape]

    def place(self, tensor: torch.Tensor, axes: Axes) -> Placement:
        """For a tensor that has its storage to itself."""
        if [math.prod(self.sizes[index] for index in run) for run in axes] != list(tensor.shape):
            raise OtherAxis
        placement: Placement = {}
        for run, stride in zip(axes, tensor.stride(), strict=True):
            for index in reversed(run):
                if index in placement:
                    raise OtherAxis
                placement[index] = stride
                stride *= self.sizes[index]
        return placement

    def find(self, view: torch.Tensor, placement: Placement) -> Axes:
        """The axes of a view, which must show all of its storage. One that only repeats values has no index."""
        unused = {stride: index for index, stride in placement.items()}
        axes: Axes = []
        for size, stride in zip(reversed(view.shape), reversed(view.stride()), strict=True):
            run: tuple[Index, ...] = ()
            while size > 1 and stride:
                index = unused.pop(stride, None)
                if index is None or size % self.sizes[index]:
                    splits = index == CHANNEL and self.sizes[CHANNEL] % size == 0
                    raise SplitsChannels(size) if splits else OtherAxis()
                run, size, stride = (index, *run), size // self.sizes[index], stride * self.sizes[index]
            axes.insert(0, run)
        if unused:
            raise OtherAxis
        return axes


def broadcast(operands: Iterable[Axes]) -> Axes:
    """The axes of an elementwise op's result."""
    result: Axes = []
    for axes in operands:
        rank = max(len(result), len(axes))
        pairs = list(zip(*([()] * (rank - len(each)) + each for each in (result, axes)), strict=True))
        if any(first and second and first != second for first, second in pairs):
            raise OtherAxis
        result = [first or second for first, second in pairs]
    return result


def reduced(axes: Axes, shape: Sequence[int], over: Sequence[int], keepdim: bool) -> Axes:
    """The axes of a reduction's result. It must cover the channels once, and nothing else."""
    over = [axis % len(axes) for axis in over]
    if [axes[axis] for axis in over if shape[axis] > 1] != [(CHANNEL,)]:
        raise OtherAxis
    return [() if axis in over else run for axis, run in enumerate(axes) if keepdim or axis not in over]
