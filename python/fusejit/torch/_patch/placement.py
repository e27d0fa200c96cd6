"""Where the input's axes are in each tensor that a forward() makes, whatever that permutes, merges or splits."""

import math
from collections.abc import Hashable, Sequence
from typing import Final, TypeAlias

import torch

from fusejit.torch._recognize.operations import Axes, OtherAxis

# These are indices, and so is the number of each of the input's other axes.
CHANNEL: Final = "channel"  # the place among the values that are normalized together
GROUP: Final = "group"  # which of several such runs on the normalized axis

Placement: TypeAlias = dict[Hashable, int]  # the stride of each index in a storage


class SplitsChannels(OtherAxis):
    """The proof can be tried again with groups of this size."""

    def __init__(self, group_size: int) -> None:
        super().__init__()
        self.group_size = group_size


class Indices:
    """Those of an input that is normalized over `axis`. All its sizes are above 1, so a stride names one index."""

    def __init__(self, shape: Sequence[int], axis: int, group_size: int | None) -> None:
        self.channels: tuple[Hashable, ...] = (GROUP, CHANNEL) if group_size else (CHANNEL,)
        self.of_input: list[tuple[Hashable, ...]] = [(each,) for each in range(len(shape))]
        self.of_input[axis] = self.channels
        self.sizes: dict[Hashable, int] = {index: size for index, size in enumerate(shape)}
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
        axes: list[tuple[Hashable, ...]] = []
        for size, stride in zip(reversed(view.shape), reversed(view.stride()), strict=True):
            run: tuple[Hashable, ...] = ()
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
