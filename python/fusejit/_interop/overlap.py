"""Whether tensors of any strides share memory. The launch checks this itself, but only for strides that it takes."""

import itertools
from collections.abc import Collection, Mapping
from typing import NamedTuple

from fusejit._names import IN_PLACE
from fusejit._native import ArgumentError

_MOST_TRIES = 100_000

Term = tuple[int, int, int]  # a stride in bytes, and the least and the most times that it may be taken


class Extent(NamedTuple):
    address: int
    element_bytes: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements

    def axes(self) -> list[tuple[int, int]]:
        """The stride in bytes and the last index of each axis that has several."""
        pairs = zip(self.shape, self.strides, strict=True)
        return [(stride * self.element_bytes, size - 1) for size, stride in pairs if size > 1]


def _can_sum_to(target: int, terms: list[Term]) -> bool:
    """Also true if a search cannot soon tell, which takes strides that no slice or permutation gives."""
    ranges: dict[int, tuple[int, int]] = {}
    for stride, *counts in terms:
        least, most = sorted(count if stride > 0 else -count for count in counts)
        before = ranges.get(abs(stride), (0, 0))
        ranges[abs(stride)] = (before[0] + least, before[1] + most)
    ordered = [(stride, *ranges[stride]) for stride in sorted(ranges, reverse=True) if stride != 0]
    tries = itertools.count()

    def search(rest: int, remaining: list[Term]) -> bool:
        if not remaining or next(tries) > _MOST_TRIES:
            return rest == 0 or bool(remaining)
        (stride, least, most), *smaller = remaining
        # Only these counts leave a rest that the smaller strides can reach.
        first = -((sum(step * high for step, _, high in smaller) - rest) // stride)
        last = (rest - sum(step * low for step, low, _ in smaller)) // stride
        return any(search(rest - count * stride, smaller) for count in range(max(first, least), min(last, most) + 1))

    return search(target, ordered)


def overlaps(a: Extent, b: Extent) -> bool:
    if 0 in a.shape or 0 in b.shape:
        return False
    terms = [(stride, 0, last) for stride, last in a.axes()] + [(stride, -last, 0) for stride, last in b.axes()]
    return _can_sum_to(b.address - a.address, [*terms, (1, 1 - b.element_bytes, a.element_bytes - 1)])


def overlaps_itself(extent: Extent) -> bool:
    # Two different elements first differ on some axis, and then in any way on the later ones.
    axes = [] if 0 in extent.shape else extent.axes()
    return any(
        _can_sum_to(0, [(stride, 1, last), *((step, -most, most) for step, most in axes[axis + 1 :])])
        for axis, (stride, last) in enumerate(axes)
    )


def refuse_overlaps(extents: Mapping[str, Extent], outputs: Collection[str]) -> None:
    for name in outputs:
        written = extents[name]
        if overlaps_itself(written):
            raise ArgumentError(f"{name} has strides {list(written.strides)}, so its elements overlap one another")
        for other, extent in extents.items():
            same_view = extent[:3] == written[:3] and extent.axes() == written.axes()
            if other != name and not (same_view and IN_PLACE.get(name) == other) and overlaps(written, extent):
                pairs = ", ".join(f"{output} may be {source}" for output, source in IN_PLACE.items())
                raise ArgumentError(f"{name} overlaps {other}; only {pairs}, each with the same strides")
