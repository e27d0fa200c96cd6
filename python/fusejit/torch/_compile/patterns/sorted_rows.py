"""Finds rows that are sorted by expert, worked on one by one, and put back in their first order."""

from typing import Any

import torch
from torch.fx import Node

from fusejit.torch._compile.graph.indices import gathered, result_of, sort_of
from fusejit.torch._compile.graph.nodes import (
    COPIES,
    SPLITS,
    NotFusable,
    arguments_of,
    fake,
    first,
    has_tag,
    is_tensor,
    name_of,
    reachable,
    same,
)
from fusejit.torch._compile.patterns.experts import MOST_CHOICES, ExpertProduct, grouped_product_ending_in

_ELEMENTWISE = (*COPIES, "silu", "gelu", "masked_fill")  # beside those that PyTorch marks as such
_ALONG_AN_AXIS = ("slice", "unsqueeze", "squeeze", "mean", "sum", *SPLITS)


def _works_by_row(node: Node) -> bool:
    """Whether row i of the result follows from row i of each argument that has rows."""
    if name_of(node) == "getitem":
        return name_of(first(node)) in SPLITS
    if name_of(node) in _ALONG_AN_AXIS:
        axes: Any = arguments_of(node).get("dim")
        rank = fake(first(node)).ndim + (name_of(node) == "unsqueeze")
        return bool(axes) and all(axis % rank for axis in (axes if isinstance(axes, list) else [axes]))
    is_random = has_tag(node, torch.Tag.nondeterministic_seeded)
    return name_of(node) in _ELEMENTWISE or (has_tag(node, torch.Tag.pointwise) and not is_random)


def _arguments_with_rows(node: Node) -> list[Node]:
    if name_of(node) in ("getitem", *_ALONG_AN_AXIS):
        return [first(node)]
    tensors = [each for each in node.all_input_nodes if is_tensor(each) and fake(each).ndim == fake(node).ndim]
    return [each for each in tensors if same(fake(each).shape[0], fake(node).shape[0])]


class SortedRows:
    """All from a sort to `end`, which puts the rows back. Raises NotFusable unless the order makes no difference."""

    def __init__(self, end: Node, rows: Node, sort: Node, after_sort: list[Node]) -> None:
        """`after_sort` is the sort and all that follows from it, but not through `end`."""
        self.rows, self.sort = rows, sort
        self.products: list[ExpertProduct] = []
        self.entries: dict[Node, tuple[Node, int]] = {}  # each is a tensor's rows, repeated so often and then sorted
        self._after_sort = set(after_sort)
        reachable(rows, self._follow)
        needed = set(reachable(end, lambda node: [each for each in node.all_input_nodes if each in self._after_sort]))
        if any(node.users or node.op == "output" for node in self._after_sort - needed):
            raise NotFusable("its sorted rows are also used elsewhere")

    @property
    def most_repeats(self) -> int:
        """The sorted rows of one token."""
        return max([1, *(product.repeats for product in self.products), *(each for _, each in self.entries.values())])

    def _entry(self, node: Node) -> tuple[Node, int] | None:
        if result_of(node, "sort", 0) is self.sort:
            return first(self.sort), 1
        if (found := gathered(node)) is None:
            return None
        table, order = found
        repeats: Any = 1
        is_floored = name_of(order) == "div" and arguments_of(order).get("rounding_mode") in ("floor", "trunc")
        if is_floored or name_of(order) == "floor_divide":
            order, repeats = first(order), order.args[1]
        is_sorted = sort_of(order) is self.sort and isinstance(repeats, int) and 0 < repeats <= MOST_CHOICES
        return (table, repeats) if is_sorted and same(fake(table).shape[0] * repeats, fake(node).shape[0]) else None

    def _follow(self, node: Node) -> list[Node]:
        """Returns the sorted tensors that the node is made from."""
        if (entry := self._entry(node)) and entry[0] not in self._after_sort:
            self.entries[node] = entry
            return []
        if is_tensor(node) and (product := grouped_product_ending_in(node, self.sort)):
            if self._after_sort.isdisjoint((product.matrices, product.bias)):
                if (entry := self._entry(product.x)) and entry[0] not in self._after_sort:
                    self.products.append(product._replace(x=entry[0], repeats=entry[1]))
                    return []
                self.products.append(product)
                return [product.x]
        elif node in self._after_sort and _works_by_row(node):
            with_rows = _arguments_with_rows(node)
            if self._after_sort.isdisjoint({*node.all_input_nodes} - {*with_rows}):
                return with_rows
        raise NotFusable(f"its {name_of(node) or 'input'} may depend on the order of the sorted rows")
