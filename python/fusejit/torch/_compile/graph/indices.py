"""What is certain about a tensor of indices: the range of its values, and whether it orders a sort's rows."""

import math
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from fusejit.torch._compile.graph.nodes import (
    COPIES,
    RESHAPES,
    arguments_of,
    call_of,
    constant_of,
    fake,
    fill_of,
    first,
    is_count,
    is_number,
    is_view,
    kind_of,
    name_of,
    same,
)

_CLAMPS = ("clamp", "clamp_min", "clamp_max")
_INDEX_DTYPES = (torch.int32, torch.int64)


class Range(NamedTuple):
    """Both ends are included."""

    low: float = -math.inf
    high: float = math.inf

    def indexes(self, size: int) -> bool:
        return self.low >= 0 and self.high < size


def result_of(node: Any, name: str, place: int) -> Node | None:
    """The op called `name`, if the node is that result of it."""
    return (
        first(node) if name_of(node) == "getitem" and node.args[1] == place and name_of(first(node)) == name else None
    )


def _range_of_choice(node: Node) -> Range:
    if topk := result_of(node, "topk", 1):
        size = fake(first(topk)).shape[arguments_of(topk)["dim"]] if fake(first(topk)).ndim else 1
        return Range(0, size - 1 if isinstance(size, int) else math.inf)
    if (call := result_of(node, "fusejit::run", 1)) and kind_of(call) == "route":
        return Range(0, fake(call_of(call)[1]["x"]).shape[-1] - 1)
    return range_of(first(sort)) if (sort := result_of(node, "sort", 0)) else Range()


def _range_of_fill(condition: Node, filled: float, kept: Node) -> Range:
    low, high = range_of(kept)
    if name_of(condition) == "eq" and first(condition) is kept and condition.args[1] == low:
        low += 1
    return Range(min(low, filled), max(high, filled))


def range_of(node: Node) -> Range:
    if fake(node).dtype not in _INDEX_DTYPES:
        return Range()
    if is_view(node) or name_of(node) in ("clone", "index"):
        return range_of(first(first(node)) if name_of(node) == "getitem" else first(node))
    if name_of(node) in COPIES and (before := range_of(first(node))).indexes(torch.iinfo(torch.int32).max):
        return before
    if name_of(node) in _CLAMPS:
        least, most = arguments_of(node).get("min"), arguments_of(node).get("max")
        if all(each is None or is_number(each) for each in (least, most)):
            ends = [end if least is None else max(end, least) for end in range_of(first(node))]
            return Range(*(end if most is None else min(end, most) for end in ends))
    if name_of(node) in ("remainder", "fmod") and isinstance(divisor := node.args[1], int) and divisor > 0:
        low, high = range_of(first(node)) if name_of(node) == "fmod" else Range(low=0)
        return Range(max(min(low, 0), 1 - divisor), min(max(high, 0), divisor - 1))
    return _range_of_fill(*fill) if (fill := fill_of(node)) else _range_of_choice(node)


def _changes_nothing(clamp: Node) -> bool:
    before, given = range_of(first(clamp)), arguments_of(clamp)
    least, most = (
        default if given.get(end) is None else given[end] for end, default in (("min", -math.inf), ("max", math.inf))
    )
    is_plain = is_number(least) and is_number(most) and fake(clamp).dtype == fake(first(clamp)).dtype
    return is_plain and least <= before.low and before.high <= most


def bare(node: Node) -> Node:
    """The earliest tensor with the same values in the same order, whatever its shape."""
    while (
        (is_view(node) and name_of(node) in RESHAPES)
        or name_of(node) == "clone"
        or (name_of(node) in _CLAMPS and _changes_nothing(node))
    ):
        node = first(node)
    return node


def is_never_true(mask: Node) -> bool:
    test = bare(mask)
    bound = constant_of(test.args[1]) if name_of(test) == "ge" else None
    return bound is not None and range_of(first(test)).high < bound


def gathered(node: Node) -> tuple[Node, Node] | None:
    """The table and the indices of `table[indices]`, for a vector of integers."""
    arguments: Any = node.args
    if name_of(node) == "index" and len(arguments[1]) == 1:
        (rows,) = arguments[1]
    elif name_of(node) == "index_select" and node.args[1] in (0, -fake(node).ndim):
        rows = arguments[2]
    else:
        return None
    return (first(node), rows) if fake(rows).ndim == 1 and fake(rows).dtype in _INDEX_DTYPES else None


def sort_of(order: Any) -> Node | None:
    """The sort of a vector, from least to most, if the node is the order that it gives."""
    sort = result_of(order, "sort", 1)
    return sort if sort and fake(order).ndim == 1 and not arguments_of(sort)["descending"] else None


def scattered(node: Node) -> tuple[Node, Node] | None:
    """The rows and the order of `result[order] = rows`, for a sort's order. So nothing else is left in the result."""
    given = arguments_of(node) if name_of(node) in ("index_put", "index_copy") else {}
    if "indices" in given and len(given["indices"]) == 1 and not given["accumulate"]:
        rows, order = given["values"], given["indices"][0]
    elif "index" in given and given["dim"] == 0:
        rows, order = given["source"], given["index"]
    else:
        return None
    if sort_of(order) is None or fake(rows).dtype != fake(node).dtype or fake(rows).ndim != fake(node).ndim:
        return None
    is_whole = same(fake(order).shape[0], fake(node).shape[0]) and same(fake(rows).numel(), fake(node).numel())
    return (rows, order) if is_whole else None


def unsorted(node: Node) -> tuple[Node, Node] | None:
    """As scattered(), and also for `rows[inverse]`, where `inverse[order] = 0, 1, 2` and so on."""
    if (found := gathered(node)) is None:
        return scattered(node)
    rows, inverse = found[0], scattered(found[1])
    is_inverse = inverse and is_count(inverse[0]) and same(fake(rows).shape[0], fake(node).shape[0])
    return (rows, inverse[1]) if inverse and is_inverse else None
