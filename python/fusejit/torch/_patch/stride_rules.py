"""The strides of a module's result. Callers may view() that result, so a kernel's result must have the same."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeAlias

import torch

from fusejit.torch._strides import packed_strides

Rule: TypeAlias = Literal["packed", "channels last", "as input", "unknown"]

UNKNOWN_STRIDES = "the strides of the module's result are not known for this input; make it contiguous"

_SAMPLE_SIZES = (2, 3, 5, 4, 2, 2, 2)
_MOST_PERMUTED_RANKS = 4


class StrideRules(NamedTuple):
    """By how the input lies in memory."""

    adjacent_rows: Rule  # where the normalized axis is the innermost
    scattered_rows: Rule
    in_order: Rule = "packed"  # where the axes have their own order, which comes before the two above

    def rule_for(self, adjacent: bool, broadcast: bool) -> Rule:
        """Each step of a norm may put a broadcast axis somewhere else, so no order follows from such an input's."""
        rule = self.adjacent_rows if adjacent else self.scattered_rows
        return "unknown" if broadcast and rule == "as input" else rule


def descends(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether the axes lie in memory in their own order, with or without gaps, and none is broadcast."""
    steps = [strides[axis] for axis in range(len(shape)) if shape[axis] != 1] + [0]
    return all([steps[i] > steps[i + 1] for i in range(len(steps) - 1)])


def with_axis_last(rank: int, axis: int) -> tuple[int, ...]:
    return (*(each for each in range(rank) if each != axis % rank), axis % rank)


def sample_shape(rank: int, axis: int, width: int) -> tuple[int, ...]:
    """With `width` on `axis`. The other sizes are small, above 1, and for up to five axes all different."""
    sizes = list(_SAMPLE_SIZES[: rank - 1])
    sizes.insert(axis % rank, width)
    return tuple(sizes)


def _sample_orders(rank: int, axis: int) -> set[tuple[int, ...]]:
    *others, axis = with_axis_last(rank, axis)
    return {
        (*others, axis),
        (*others[::-1], axis),
        (*others[:-2], *others[-2:][::-1], axis),
        (*others[:1], axis, *others[1:]),
        (*others[:-1], axis, *others[-1:]),
        (axis, *others),
    }


def observe_rules(
    norm: Callable[[torch.Tensor], torch.Tensor], like: torch.Tensor, ranks: Sequence[int], axis: int = -1
) -> StrideRules:
    """Runs `norm` on permuted inputs of the dtype, device and width of `like`."""
    possible: dict[str, list[Rule]] = {case: ["packed", "channels last", "as input"] for case in StrideRules._fields}
    for count, rank in enumerate(ranks):
        shape, natural = sample_shape(rank, axis, like.shape[-1]), tuple(range(rank))
        for order in {natural} | (_sample_orders(rank, axis) if count < _MOST_PERMUTED_RANKS else set()):
            x = like.new_empty_strided(shape, packed_strides(shape, order)).fill_(1)
            try:
                strides = norm(x).stride()
            except Exception:  # as a view() of such an input does
                strides = None
            orders = {"packed": natural, "channels last": with_axis_last(rank, axis), "as input": order}
            case = "in_order" if order == natural else "adjacent_rows" if order[-1] == axis % rank else "scattered_rows"
            possible[case] = [rule for rule in possible[case] if packed_strides(shape, orders[rule]) == strides]
    # With several rules left, the samples were too few to tell them apart, or they give the same order.
    return StrideRules(*(rules[0] if rules else "unknown" for rules in possible.values()))
