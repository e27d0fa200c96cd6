"""The strides of a module's result. Its callers may view() it, so a kernel's result must have the same."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeAlias

import torch

Rule: TypeAlias = Literal["packed", "as input", "unknown"]

UNKNOWN_STRIDES = "the strides of the module's result are not known for this input; make it contiguous"

# Each is a shape without its last axis, and the axes in memory order.
_SAMPLES = (
    ((2, 3), (1, 0, 2)),
    ((2, 3, 5), (0, 2, 1, 3)),
    ((2, 3, 5), (2, 1, 0, 3)),
    ((2,), (1, 0)),
    ((2, 3), (0, 2, 1)),
    ((2, 3, 5), (0, 2, 3, 1)),
    ((2, 3, 5), (0, 3, 1, 2)),
)


class StrideRules(NamedTuple):
    """For an input that is not packed."""

    adjacent_rows: Rule  # where the last axis is the innermost in memory
    scattered_rows: Rule

    def rule_for(self, adjacent: bool, broadcast: bool) -> Rule:
        """Each step of a norm may put a broadcast axis somewhere else, so no order follows from such an input's."""
        rule = self.adjacent_rows if adjacent else self.scattered_rows
        return "unknown" if broadcast and rule == "as input" else rule


def packed_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> tuple[int, ...]:
    """Of a tensor without gaps, whose axes lie in memory in this order, outermost first."""
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        strides[axis] = stride
        stride *= shape[axis]
    return tuple(strides)


def memory_order(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """The axes, outermost first, as PyTorch's elementwise ops order their result's."""
    return tuple(sorted(range(len(shape)), key=lambda axis: (-strides[axis], -shape[axis])))


def same_memory_layout(shape: Sequence[int], a: Sequence[int], b: Sequence[int]) -> bool:
    return all(size == 1 or first == second for size, first, second in zip(shape, a, b, strict=True))


def observe_rules(norm: Callable[[torch.Tensor], torch.Tensor], like: torch.Tensor) -> StrideRules:
    """Runs `norm` on permuted inputs of the dtype, device and width of `like`."""
    possible: dict[bool, list[Rule]] = {True: ["packed", "as input"], False: ["packed", "as input"]}
    for leading, order in _SAMPLES:
        shape = (*leading, like.shape[-1])
        x = like.new_empty_strided(shape, packed_strides(shape, order)).fill_(1)
        try:
            strides = norm(x).stride()
        except Exception:  # as a view() of such an input does
            strides = None
        expected = {"packed": packed_strides(shape), "as input": x.stride()}
        adjacent = order[-1] == len(leading)
        possible[adjacent] = [rule for rule in possible[adjacent] if expected[rule] == strides]
    for rules in possible.values():
        rules.append("unknown")
    return StrideRules(possible[True][0], possible[False][0])
