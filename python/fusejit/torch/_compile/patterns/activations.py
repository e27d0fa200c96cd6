"""Finds an activation: pointwise ops on one tensor whose formula has that activation's terms, and no others."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch.fx import Node

from fusejit.torch._compile.graph.formulas import Formulas, is_pointwise_step
from fusejit.torch._compile.graph.nodes import fake, is_copy, is_tensor, name_of, reachable
from fusejit.torch._compile.graph.values import Value
from fusejit.torch._recognize.activations import CURVES, activation_in

_MOST_NODES = 16


class Activation(NamedTuple):
    name: str
    source: Node
    result: Node


def _activations_of(source: Node) -> Iterator[Activation]:
    """The longest first."""
    nearby = reachable(source, lambda node: [*filter(is_pointwise_step, node.users)], 4 * _MOST_NODES)
    known = Formulas(Value.of(source)).follow(nearby).known if any(name_of(each) in CURVES for each in nearby) else {}
    for node, (_, formula) in reversed(known.items()):
        if name := activation_in(formula, 15 if fake(source).dtype == torch.float64 else 6):
            yield Activation(name, source, node)


def activation_of(source: Node) -> Activation | None:
    """The longest that starts at `source`: x * sigmoid(x), and not its sigmoid."""
    return next((each for each in _activations_of(source) if not is_copy(each.result)), None)


def _sources_of(result: Node) -> list[Node]:
    nearby = reachable(result, lambda node: node.all_input_nodes if is_pointwise_step(node) else (), _MOST_NODES)
    return list(filter(is_tensor, nearby[1:]))


def activation_giving(result: Node) -> Activation | None:
    return next(
        (each for source in _sources_of(result) for each in _activations_of(source) if each.result is result), None
    )


def activation_around(curve: Node) -> Activation | None:
    """The longest that holds this node, if the node is a curve such as a tanh."""
    if name_of(curve) not in CURVES or not is_pointwise_step(curve):
        return None
    found = [each for each in map(activation_of, _sources_of(curve)) if each and not each.result < curve]
    return max(found, key=lambda each: each.result, default=None)
