"""Finds a router's choice: a topk of scores, with the groups before it and the weights after it."""

import math
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from fusejit.torch._compile.graph.indices import bare, result_of
from fusejit.torch._compile.graph.nodes import (
    COPIES,
    NotFusable,
    arguments_of,
    both_ways,
    fake,
    fill_of,
    first,
    is_copy,
    is_tensor,
    name_of,
    operands_of,
    original,
    reachable,
    same_sizes,
    sole_user,
    with_number,
)
from fusejit.torch._compile.graph.values import Value, leaves
from fusejit.torch._compile.patterns.softmax import before_softmax, reduces_last_axis

_SOFTMAX_STEPS = 8  # the most nodes from a tensor to its softmax


class Routing(NamedTuple):
    logits: Node
    weights: Node
    indices: Node | None  # None if nothing reads them
    arguments: dict[str, Any]  # of route, beside x and y_dtype


def _uncast(node: Node) -> Node:
    while is_copy(node):
        node = first(node)
    return node


def _count_of(topk: Node | None) -> int | None:
    """How many of the largest along the last axis the topk takes."""
    if topk is None or (rank := fake(first(topk)).ndim) == 0:
        return None
    given = arguments_of(topk)
    return given["k"] if given["largest"] and given["dim"] in (-1, rank - 1) and isinstance(given["k"], int) else None


def _scores_per_group(group_scores: Node) -> tuple[Node, int] | None:
    """The scores by group and expert, and how many of a group's best are summed."""
    if (largest := result_of(group_scores, "max", 0)) and not (given := arguments_of(largest))["keepdim"]:
        return (first(largest), 1) if given["dim"] in (-1, fake(group_scores).ndim) else None
    if name_of(group_scores) not in ("amax", "sum"):
        return None
    source = first(group_scores)
    if reduces_last_axis(group_scores, "amax", source, keeps_it=False):
        return source, 1
    topk = result_of(source, "topk", 0)
    count = _count_of(topk) if reduces_last_axis(group_scores, "sum", source, keeps_it=False) else None
    return (first(topk), count) if topk and count else None


def _chosen_groups(marks: Node) -> Node | None:
    """The topk, if `marks` is 0 but at its indices."""
    given = arguments_of(marks) if marks.target is torch.ops.aten.scatter.value else {}
    if not given or given["value"] != 1 or given["dim"] not in (-1, fake(marks).ndim - 1):
        return None
    blank, topk = first(marks), result_of(given["index"], "topk", 1)
    is_zero = name_of(blank) in ("zeros", "zeros_like") or (name_of(blank) == "full" and blank.args[1] == 0)
    return topk if topk and is_zero and same_sizes(fake(first(topk)).shape, fake(marks).shape) else None


def _groups_of(is_dropped: Node, ranked: Node) -> dict[str, int] | None:
    """The keys of route, if the mask is true outside the best groups of `ranked`."""
    if name_of(is_dropped) not in ("bitwise_not", "logical_not") or fake(is_dropped).dtype != torch.bool:
        return None
    is_kept, experts = first(is_dropped), Value.of(ranked)
    is_cast = name_of(is_kept) in COPIES and fake(is_kept).device == fake(first(is_kept)).device
    marks = experts.operand(first(is_kept) if is_cast else is_kept).made()
    topk = _chosen_groups(marks.node)
    top_groups, found = _count_of(topk), topk and _scores_per_group(first(topk))
    if not (top_groups and found) or bare(found[0]) is not bare(ranked):
        return None
    *rows, groups, _ = fake(found[0]).shape
    of_groups = leaves(marks.axes[-1])
    are_runs = leaves(experts.axes[-1])[: len(of_groups)] == of_groups
    has_all_rows = leaves(*marks.axes[:-1]) == leaves(*experts.axes[:-1]) and same_sizes(rows, fake(ranked).shape[:-1])
    if not (are_runs and has_all_rows and isinstance(groups, int)):
        return None
    return {} if top_groups == groups else {"groups": groups, "top_groups": top_groups, "scores_per_group": found[1]}


def _scoring_of(scores: Node) -> tuple[Node, str] | None:
    made = _uncast(scores)
    if name_of(made) == "sigmoid":
        return first(made), "sigmoid"
    return (logits, "softmax") if (logits := before_softmax(made)) else None


def _less_bias(ranked: Node) -> tuple[Node, Node | None]:
    for scores, bias in both_ways(operands_of(ranked, "add")):
        is_bias = is_tensor(bias) and is_tensor(scores) and same_sizes(fake(bias).shape, fake(ranked).shape[-1:])
        if is_bias and same_sizes(fake(scores).shape, fake(ranked).shape) and _scoring_of(scores):
            return scores, bias
    return ranked, None


def _gathers(node: Node, scores: Node, indices: Node) -> bool:
    given = arguments_of(node) if name_of(node) == "gather" else {}
    is_along_last = given.get("dim") in (-1, fake(scores).ndim - 1)
    return is_along_last and given["index"] is indices and _uncast(first(node)) is _uncast(scores)


def _renormalized(weights: Node) -> tuple[Node, float] | None:
    """The quotient and the eps of `weights / (sum(weights) + eps)`, if nothing else reads the weights."""
    divisor: Any
    for quotient in weights.users:
        dividend, divisor = operands_of(quotient, "div") or (None, None)
        total, eps = (is_tensor(divisor) and with_number(divisor, "add")) or (divisor, 0)
        if dividend is weights and reduces_last_axis(total, "sum", weights) and set(weights.users) == {quotient, total}:
            is_only_for_it = all(len(each.users) == 1 for each in (total, divisor))
            return (quotient, eps) if is_only_for_it and eps >= 0 else None
    return None


def _finished(weights: Node, arguments: dict[str, Any]) -> tuple[Node, dict[str, Any]]:
    """Follows the chosen scores through casts, a renormalizing and a factor."""
    while True:
        user = sole_user(weights)
        if user and is_copy(user):
            weights = user
        elif not arguments.keys() & {"renormalize", "factor"} and (found := _renormalized(weights)):
            weights, arguments = found[0], arguments | {"renormalize": True, "eps": found[1]}
        elif user and "factor" not in arguments and (scaled := with_number(user, "mul")):
            weights, arguments = user, arguments | {"factor": scaled[1]}
        else:
            return weights, arguments


def _softmax_after(values: Node) -> Node | None:
    for node in reachable(values, lambda each: list(each.users), _SOFTMAX_STEPS)[1:]:
        if is_tensor(node) and (source := before_softmax(node)) and original(source) is values:
            return node
    return None


def routing_at(topk: Node) -> Routing | None:
    """None for a topk that is no router's."""
    if (count := _count_of(topk)) is None:
        return None
    values, indices = (next((each for each in topk.users if each.args[1] == i and each.users), None) for i in (0, 1))
    arguments: dict[str, Any] = {"experts_per_token": count}
    if values and (weights := _softmax_after(values)):
        weights, arguments = _finished(weights, arguments | {"renormalize": True})
        return Routing(original(first(topk)), weights, indices, arguments)

    ranked, fill = first(topk), fill_of(first(topk))
    groups = _groups_of(fill[0], ranked := fill[2]) if fill else {}
    scores, bias = _less_bias(ranked)
    if groups is None or (scoring := _scoring_of(scores)) is None:
        return None
    # A score is never below 0, but with its bias it may be.
    if fill and groups and fill[1] != -math.inf and (bias or fill[1] > 0):
        raise NotFusable(f"it gives the experts of the other groups {fill[1]}, with which they may still be chosen")
    gathers = [user for user in indices.users if _gathers(user, scores, indices)] if indices else []
    if (weights := next(iter(gathers), None) or (None if bias else values)) is None:
        return None
    arguments |= groups | {"scoring": scoring[1]} | ({"choice_bias": original(bias)} if bias else {})
    weights, arguments = _finished(weights, arguments)
    return Routing(original(scoring[0]), weights, indices, arguments)
