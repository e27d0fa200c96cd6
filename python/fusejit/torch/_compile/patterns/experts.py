"""Finds the product of rows with their experts' weights, in both ways that transformers writes it.

The batched form gathers a matrix for each row and calls bmm. The grouped form takes rows that are sorted by expert.
"""

from typing import Any, NamedTuple

import torch
from torch.fx import Node

from fusejit.torch._compile.graph.indices import bare, gathered, is_never_true, range_of, result_of
from fusejit.torch._compile.graph.nodes import (
    COPIES,
    NotFusable,
    arguments_of,
    both_ways,
    fake,
    fill_of,
    first,
    is_tensor,
    name_of,
    operands_of,
    same,
    same_sizes,
    sole_user,
)
from fusejit.torch._compile.graph.values import Value, leaves, new_run, size_of
from fusejit.torch._compile.patterns.narrow_weights import NarrowWeight, before_gathering, narrow_weight

GROUPED_PRODUCTS = ("_grouped_mm", "transformers::grouped_mm_fallback")
MOST_CHOICES = 32  # the experts of a token that the ops take
_MOST_BINS = 2048  # up to which histc's arithmetic in f32 gives each whole number a bin of its own
_EXACT_IN_F32 = 1 << 24


class ExpertProduct(NamedTuple):
    """y[i] = x[i // repeats] @ matrices[experts[i]] + bias[experts[i]], where x and y are rows in any shape."""

    x: Node
    repeats: int
    matrices: Node
    is_transposed: bool  # a matrix is [inputs, outputs]
    experts: Node
    y: Node
    bias: Node | None = None
    narrow: NarrowWeight | None = None  # what the matrices are made of


def _with_codes(product: ExpertProduct) -> ExpertProduct:
    matrices = Value.of(product.matrices)
    experts, *axes = matrices.axes
    narrow = narrow_weight(matrices, (experts, *axes[:: -1 if product.is_transposed else 1]))
    return product._replace(narrow=narrow) if narrow and not narrow.zero_point else product


def gathered_bias(total: Any) -> tuple[Node, Node, Node] | None:
    """The rows, the table and the indices of `rows + table[indices]`."""
    for rows, other in both_ways(operands_of(total, "add")):
        if is_tensor(rows) and is_tensor(other) and (found := gathered(other)) and fake(other).ndim == 2:
            is_alike = fake(other).dtype == fake(rows).dtype and same_sizes(fake(other).shape, fake(rows).shape)
            if is_alike and isinstance(fake(found[0]).shape[0], int):
                return rows, *found
    return None


def _unrepeated(x: Value, rows: Any, width: Any) -> tuple[Node, int]:
    """The form before each row was repeated, if it was, and how often."""
    source = x.unexpanded()
    own = leaves(*source.axes)
    kept = leaves(rows)[: len(own) - len(leaves(width))]
    repeats = size_of(leaves(rows)[len(kept) :])
    is_repeat = own == leaves(kept, width) and isinstance(repeats, int) and repeats <= MOST_CHOICES
    return (source.node, repeats) if is_repeat and fake(source.node).dtype == fake(x.node).dtype else (x.node, 1)


def batched_product_at(bmm: Node) -> ExpertProduct | None:
    arguments: Any = bmm.args
    y, width = Value.of(bmm), new_run(fake(arguments[0]).shape[-1])
    pairs, rows, columns = y.axes
    if bmm.target is not torch.ops.aten.bmm.default or bool(rows) == bool(columns) or not width:
        return None
    left, right = Value(arguments[0], (pairs, rows, width)), Value(arguments[1], (pairs, width, columns))
    vectors, stack = (right, left.made()) if rows else (left, right.made())
    is_stack = stack.axes[:1] == (pairs,) and sorted(stack.axes[1:], key=width.__ne__) == [width, rows or columns]
    narrow = None
    if is_stack and (found := gathered(stack.node)) and fake(stack.node).dtype == fake(bmm).dtype:
        matrices, experts = found
    elif (codes := narrow_weight(stack, (pairs, rows or columns, width))) and (tables := before_gathering(codes)):
        narrow, experts = tables
        matrices = narrow.codes.node
    else:
        return None
    if not isinstance(count := fake(matrices).shape[0], int):
        return None
    if not range_of(experts).indexes(count):
        raise NotFusable("nothing shows that its experts' indices are in range")
    x, repeats = _unrepeated(vectors, pairs, width)
    product = ExpertProduct(x, repeats, matrices, stack.axes[1] == width, bare(experts), bmm, narrow=narrow)
    product = product if narrow else _with_codes(product)
    *_, last = y.later()
    is_plain = leaves(*last.axes) == leaves(*y.axes) and fake(last.node).dtype == fake(bmm).dtype
    if is_plain and (total := sole_user(last.node)) and (bias := gathered_bias(total)) and bias[0] is last.node:
        is_of_experts = bare(bias[2]) is product.experts and fake(bias[1]).shape[0] == count
        return product._replace(y=total, bias=bias[1]) if is_of_experts else product
    return product


def _ends_each_group(offsets: Any, sort: Node, count: int) -> bool:
    """Whether the offsets are the running count of the sorted rows of each of `count` experts."""
    if name_of(offsets) != "cumsum" or name_of(counts := first(offsets)) != "histc" or not 2 <= count <= _MOST_BINS:
        return False
    given, counted = arguments_of(counts), first(counts)
    if name_of(counted) in COPIES and fake(counted).dtype in (torch.int32, torch.float32):
        counted = first(counted)
    is_of_sort = result_of(counted, "sort", 0) is sort or bare(counted) is bare(first(sort))
    return is_of_sort and (given["bins"], given["min"], given["max"]) == (count, 0, count - 1)


def _unmasked(node: Node, sort: Node) -> tuple[Node, int | None]:
    """Reads past zeros for the sorted rows whose experts reach a bound. Returns that too, unless no row can."""
    if (fill := fill_of(node)) is None or fill[1] != 0 or not same(fake(fill[0]).shape[-1], 1):
        return node, None
    test: Any = bare(fill[0])
    if is_never_true(fill[0]):
        return fill[2], None
    is_of_sort = name_of(test) == "ge" and result_of(first(test), "sort", 0) is sort and isinstance(test.args[1], int)
    return (fill[2], test.args[1]) if is_of_sort else (node, None)


def _are_sorted_experts(indices: Node, sort: Node, count: int, *, may_be_clamped: bool) -> bool:
    indices = bare(indices)
    while (
        may_be_clamped and name_of(indices) in ("clamp", "clamp_max") and fake(indices).dtype == fake(first(sort)).dtype
    ):
        if (arguments_of(indices).get("min") or 0, arguments_of(indices)["max"]) != (0, count - 1):
            return False
        indices = bare(first(indices))
    return result_of(indices, "sort", 0) is sort and (may_be_clamped or range_of(indices).indexes(count))


def grouped_product_ending_in(y: Node, sort: Node) -> ExpertProduct | None:
    """x and y are in the order of the sort, and `experts` is what it sorts.

    The rows of experts past the last come last, and the product leaves those out. So masks on them change nothing.
    """
    node, masked_from = _unmasked(y, sort)
    bias = gathered_bias(node)
    if name_of(node := bias[0] if bias else node) not in GROUPED_PRODUCTS:
        return None
    x, matrices, offsets, *more = arguments_of(node).values()
    count, experts = fake(matrices).shape[0], range_of(first(sort))
    if any(more) or (fake(x).ndim, fake(matrices).ndim) != (2, 3) or not isinstance(count, int):
        raise NotFusable("its grouped product has an argument that no op takes")
    if not _ends_each_group(offsets, sort, count):
        raise NotFusable("nothing shows that its groups are those of its sort")
    if not experts.indexes(_EXACT_IN_F32):
        raise NotFusable("nothing shows that its experts' indices are in range")
    if masked_from not in (None, count):
        return None
    if bias and not (
        fake(bias[1]).shape[0] == count and _are_sorted_experts(bias[2], sort, count, may_be_clamped=bool(masked_from))
    ):
        return None
    unmasked, masked_from = _unmasked(x, sort)
    x = unmasked if masked_from in (None, count) else x
    return _with_codes(ExpertProduct(x, 1, matrices, True, bare(first(sort)), y, bias[1] if bias else None))
