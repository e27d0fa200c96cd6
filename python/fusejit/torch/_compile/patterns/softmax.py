"""Finds a softmax over the last axis: PyTorch's, or as Inductor spells that."""

from typing import Any

from torch.fx import Node

from fusejit.torch._compile.graph.nodes import arguments_of, fake, first, name_of, operands_of


def reduces_last_axis(node: Any, name: str, source: Node, *, keeps_it: bool = True) -> bool:
    if name_of(node) != name or first(node) is not source:
        return False
    given = arguments_of(node)
    is_last = given.get("dim") in ([-1], [fake(source).ndim - 1])
    return is_last and bool(given["keepdim"]) == keeps_it and not given.get("dtype")


def before_softmax(node: Node, ops: tuple[str, ...] = ("_softmax",)) -> Node | None:
    if name_of(node) in ops:
        return first(node) if node.args[1] in (-1, fake(node).ndim - 1) else None
    powers: Any
    powers, total = operands_of(node, "div") or (None, None)
    if name_of(powers) != "exp" or not reduces_last_axis(total, "sum", powers):
        return None
    scores: Any
    scores, peak = operands_of(first(powers), "sub") or (None, None)
    return scores if reduces_last_axis(peak, "amax", scores) else None
