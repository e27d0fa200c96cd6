"""Finds the weighted sum of each token's rows, with the steps that bring those rows into the tokens' order."""

from typing import NamedTuple

from torch.fx import Node

from fusejit.torch._compile.graph.indices import gathered, is_never_true, range_of, unsorted
from fusejit.torch._compile.graph.nodes import (
    RESHAPES,
    arguments_of,
    both_ways,
    fake,
    fill_of,
    first,
    is_copy,
    is_exact_copy,
    is_tensor,
    is_view,
    name_of,
    operands_of,
    same,
)
from fusejit.torch._compile.patterns.experts import MOST_CHOICES, gathered_bias


class WeightedSum(NamedTuple):
    """The sum over j of weights[t, j] * rows[t, j]. Each tensor has a row or a value for each (t, j), in any shape."""

    rows: Node
    weights: Node
    order: Node | None = None  # of the sort that `rows` and the tensors below have been through
    inverse: Node | None = None  # of that order, if the graph has it
    are_weights_sorted: bool = False
    is_dropped: Node | None = None  # where the rows count as zeros
    bias: tuple[Node, Node] | None = None  # a table, and which of its rows is added to each row


def same_rows(node: Node, *, exact: bool = True) -> Node:
    """The earliest tensor with these rows in this order. Unless `exact`, a cast on the way may round."""
    while True:
        is_reshape = is_view(node) and name_of(node) in RESHAPES and fake(first(node)).ndim > 0
        keeps_rows = is_reshape and same(fake(first(node)).shape[-1], fake(node).shape[-1])
        if not keeps_rows and not (is_exact_copy(node) if exact else is_copy(node)):
            return node
        node = first(node)


def _before_unsorting(node: Node) -> tuple[Node, Node | None, Node | None]:
    """The rows, with the order and its inverse if they were sorted."""
    if fake(node).ndim == 2 and (found := unsorted(node)):
        return found[0], found[1], (gathered(node) or (None, None))[1]
    return node, None, None


def _has_one_for_each_row(values: object, rows: Node) -> bool:
    if not isinstance(values, Node) or not is_tensor(values) or fake(values).ndim != fake(rows).ndim:
        return False
    return all(map(same, fake(values).shape, (*fake(rows).shape[:-1], 1)))


def _with_plain_rows(found: WeightedSum) -> WeightedSum:
    """Reads past a mask of zeros and then past a bias, where the rows were sorted."""
    if found.order is None:
        return found
    if (fill := fill_of(found.rows)) and fill[1] == 0 and _has_one_for_each_row(fill[0], found.rows):
        found = found._replace(rows=same_rows(fill[2]), is_dropped=None if is_never_true(fill[0]) else fill[0])
    if (bias := gathered_bias(found.rows)) and range_of(bias[2]).indexes(fake(bias[1]).shape[0]):
        found = found._replace(rows=same_rows(bias[0]), bias=bias[1:])
    return found


def weighted_sum_at(total: Node) -> WeightedSum | None:
    """For a sum()."""
    given, terms = arguments_of(total), fake(first(total))
    if terms.ndim < 3 or given.get("dim") not in ([-2], [terms.ndim - 2]) or given["keepdim"] or given["dtype"]:
        return None
    if not all(isinstance(size, int) for size in terms.shape[-2:]) or terms.shape[-2] > MOST_CHOICES:
        return None
    product, order, inverse = _before_unsorting(same_rows(first(total), exact=False))
    product = same_rows(product, exact=False)
    for rows, weights in both_ways(operands_of(product, "mul")):
        if not (is_tensor(rows) and _has_one_for_each_row(weights, product)):
            continue
        if same(fake(rows).numel(), terms.numel()) and terms.shape[-1] > 1:
            found = WeightedSum(same_rows(rows), weights, order, inverse, order is not None)
            if order is None:
                rows, order, inverse = _before_unsorting(found.rows)
                found = WeightedSum(same_rows(rows), weights, order, inverse)
            return _with_plain_rows(found)
    return None
