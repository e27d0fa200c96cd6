"""Recognizes an activation, however it is spelled.

A run of smooth elementwise ops on one tensor is a function of one number. Two such functions that agree at a dozen
points over many magnitudes are the same, so the run is evaluated, and no formula is matched. Ops with a kink could
hide a difference between the points. The only one allowed is a relu of the input itself.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from torch.fx import Node

from fusejit.torch._fuser.nodes import is_copy, is_number, is_tensor, name_of, reachable

_MOST_NODES = 16
_POINTS = (-3e4, -90.0, -9.0, -3.1, -1.7, -0.6, -0.01, 0.02, 0.4, 1.1, 2.3, 4.0, 11.0, 70.0, 6e4)
_TOLERANCE = 2e-6  # models give their constants to 6 digits or more


def _exp(v: float) -> float:
    return math.exp(min(v, 700))


def _sigmoid(v: float) -> float:
    return 1 / (1 + _exp(-v))


_ACTIVATIONS: dict[str, Callable[[float], float]] = {
    "silu": lambda v: v * _sigmoid(v),
    "gelu": lambda v: v * (1 + math.erf(v / 2**0.5)) / 2,
    "gelu_tanh": lambda v: v * (1 + math.tanh((2 / math.pi) ** 0.5 * (v + 0.044715 * v**3))) / 2,
    "quick_gelu": lambda v: v * _sigmoid(1.702 * v),
    "sigmoid": _sigmoid,
    "relu": lambda v: max(v, 0),
    "relu2": lambda v: max(v, 0) ** 2,
}
_CURVES: dict[str, Callable[..., float]] = {
    "sigmoid": _sigmoid,
    "tanh": math.tanh,
    "erf": math.erf,
    "exp": _exp,
    "silu": _ACTIVATIONS["silu"],
    "gelu": lambda v, approximate="none": _ACTIVATIONS["gelu_tanh" if approximate == "tanh" else "gelu"](v),
    "relu": _ACTIVATIONS["relu"],
}
_OPS: dict[str, Callable[..., float]] = _CURVES | {
    "add": lambda a, b, alpha=1: a + b * alpha,
    "sub": lambda a, b, alpha=1: a - b * alpha,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "pow": math.pow,
    "neg": lambda a: -a,
    "reciprocal": lambda a: 1 / a,
}


class Activation(NamedTuple):
    name: str
    source: Node
    result: Node


def _is_step(node: Node) -> bool:
    if is_copy(node):
        return True
    has_operands = all(is_tensor(each) or is_number(each) for each in node.args)
    return name_of(node) in _OPS and has_operands and "rounding_mode" not in node.kwargs


def _values_after(source: Node) -> dict[Node, tuple[float, ...]]:
    """The nodes that are functions of `source` alone, at the points."""
    values: dict[Node, tuple[float, ...]] = {source: _POINTS}
    nearby = reachable(source, lambda node: [user for user in node.users if _is_step(user)], 4 * _MOST_NODES)
    for node in sorted(nearby[1:]):
        if len(values) > _MOST_NODES or not all(each in values for each in node.all_input_nodes):
            continue
        columns = [values[each] if isinstance(each, Node) else (each,) * len(_POINTS) for each in node.args]
        if is_copy(node):
            values[node] = columns[0]  # type: ignore[assignment]
        elif name_of(node) != "relu" or columns[0] == _POINTS:
            try:
                values[node] = tuple(_OPS[name_of(node)](*row, **node.kwargs) for row in zip(*columns, strict=True))
            except (ArithmeticError, TypeError, ValueError):
                continue
    return values


def _name_of(values: tuple[float, ...]) -> str | None:
    for name, function in _ACTIVATIONS.items():
        pairs = zip(values, map(function, _POINTS), strict=True)
        if all(math.isclose(got, want, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE) for got, want in pairs):
            return name
    return None


def activation_of(source: Node) -> Activation | None:
    """The longest that starts at `source`: x * sigmoid(x), and not its sigmoid."""
    for node, values in reversed(_values_after(source).items()):
        if not is_copy(node) and (name := _name_of(values)):
            return Activation(name, source, node)
    return None


def activation_giving(result: Node) -> Activation | None:
    for source in reachable(result, lambda node: node.all_input_nodes if _is_step(node) else (), _MOST_NODES)[1:]:
        if (values := _values_after(source).get(result)) and (name := _name_of(values)):
            return Activation(name, source, result)
    return None


def activation_around(curve: Node) -> Activation | None:
    """The longest that holds this node, if it is a curve such as a tanh."""
    if name_of(curve) not in _CURVES or not _is_step(curve):
        return None
    sources = reachable(curve, lambda node: node.all_input_nodes if _is_step(node) else (), _MOST_NODES)[1:]
    found = [
        each for source in sources if (each := activation_of(source)) and source < curve and not each.result < curve
    ]
    return max(found, key=lambda each: each.result, default=None)
