"""What a graph does to a row's sum of squares or its largest value before it divides by that."""

import math
from typing import NamedTuple

from torch.fx import Node

from fusejit.torch._compile.graph.nodes import arguments_of, is_copy, is_number, name_of, operands_of, with_number

_POWERS = {"sqrt": 0.5, "rsqrt": -0.5, "reciprocal": -1.0}


class Statistic(NamedTuple):
    """The value `factor * (max(S, floor) + addend) ** power`, for some S that is not negative."""

    factor: float = 1
    power: float = 1
    addend: float = 0
    floor: float = 0

    def after(self, node: Node) -> "Statistic | None":
        """For a node whose only tensor is this value. None if the result has no such form."""
        try:
            result = self._after(node)
        except (OverflowError, ZeroDivisionError):
            return None
        return result if result and result.factor > 0 and all(map(math.isfinite, result)) else None

    def _after(self, node: Node) -> "Statistic | None":
        name = name_of(node)
        if is_copy(node):
            return self
        if name in _POWERS:
            return self._raised(_POWERS[name])
        if (pair := operands_of(node, "pow")) and is_number(pair[1]):
            return self._raised(pair[1])
        if (pair := operands_of(node, "div")) and is_number(pair[1]):
            return self._replace(factor=self.factor / pair[1])
        if found := with_number(node, "mul"):
            return self._replace(factor=self.factor * found[1])
        if (found := with_number(node, "add")) and self.power == 1 and found[1] >= 0:  # so that no terms cancel
            return self._replace(addend=self.addend + found[1] / self.factor)
        if name in ("clamp", "clamp_min") and self.power > 0 and self.addend == 0:
            arguments = arguments_of(node)
            if is_number(low := arguments["min"]) and low >= 0 and arguments.get("max") is None:
                return self._replace(floor=max(self.floor, (low / self.factor) ** (1 / self.power)))
        return None

    def _raised(self, exponent: float) -> "Statistic":
        return self._replace(factor=self.factor**exponent, power=self.power * exponent)
