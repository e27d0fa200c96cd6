"""Finds attention: one of PyTorch's kernels for it, or two products around a softmax."""

import math
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from fusejit.torch._compile.graph.nodes import (
    NotFusable,
    arguments_of,
    both_ways,
    constant_of,
    fake,
    first,
    is_number,
    is_tensor,
    name_of,
    operands_of,
    same,
    same_sizes,
    with_number,
)
from fusejit.torch._compile.graph.values import Run, Value, leaves, new_run, regrouped
from fusejit.torch._compile.patterns.softmax import before_softmax

KERNELS = tuple(
    f"_scaled_dot_product_{name}"
    for name in ("flash_attention", "efficient_attention", "cudnn_attention", "flash_attention_for_cpu")
)
_ARGUMENTS_READ = {"query", "key", "value", "attn_bias", "attn_mask", "is_causal", "scale", "compute_log_sumexp"}


class Mask(NamedTuple):
    """An additive mask, or else a boolean one with what a score becomes, and where."""

    value: Value
    fill: float | None = None  # -inf, or the lowest number of `dtype`
    fills_where_true: bool = False
    dtype: torch.dtype | None = None


class Attention(NamedTuple):
    """softmax(cap(scale * q k) + mask) v. The keys and values lack the indices along which they only repeat."""

    q: Value
    k: Value
    v: Value
    y: Value
    sequences: Run
    heads: Run
    queries: Run
    keys: Run
    width: Run  # of q and k
    scale: float
    mask: Mask | None = None
    softcap: float = 0
    is_causal: bool = False  # query i sees the first i + 1 keys


def _less_factor(value: Value) -> tuple[Value, float] | None:
    """What the value is a constant multiple of, and the constant."""
    made = value.made(exact=False)
    pair = operands_of(made.node, "div")
    found = (pair[0], 1 / pair[1]) if pair and is_number(pair[1]) and pair[1] else with_number(made.node, "mul")
    is_scaling = found and 0 < found[1] < math.inf and fake(found[0]).is_floating_point()
    return (made.operand(found[0]), found[1]) if found and is_scaling else None


def _with_plain_operands(found: Attention) -> Attention:
    """Reads past the scalings of q and k, and past the copies that widen them or repeat their heads."""
    while scaled := _less_factor(found.q):
        found = found._replace(q=scaled[0], scale=found.scale * scaled[1])
    while scaled := _less_factor(found.k):
        found = found._replace(k=scaled[0], scale=found.scale * scaled[1])
    return found._replace(q=found.q.uncopied(), k=found.k.unexpanded().uncopied(), v=found.v.unexpanded().uncopied())


def _is_part_of_sdpa(node: Node) -> bool:
    return any("scaled_dot_product_attention" in str(call) for _, call in node.meta.get("source_fn_stack", ())[-1:])


def _choice(made: Value) -> tuple[Any, Mask] | None:
    """For a where() or a masked_fill() that shuts out some places: what the others get, and the mask."""
    node: Any = made.node
    if name_of(node) not in ("where", "masked_fill") or len(node.args) != 3 or not fake(node).is_floating_point():
        return None
    condition, *branches = node.args if name_of(node) == "where" else (node.args[1], node.args[2], node.args[0])
    dtype = fake(node).dtype
    for fills_where_true, (filled, kept) in zip((True, False), both_ways(tuple(branches)), strict=True):
        fill = constant_of(filled)
        if fill is not None and fill < 0 and _is_part_of_sdpa(node):  # for cuDNN it spells False as -65504
            fill = -math.inf
        if fill in (-math.inf, torch.finfo(dtype).min):
            mask = Mask(made.operand(condition).unexpanded(), fill, fills_where_true, dtype)
            if name_of((negation := mask.value.made()).node) in ("logical_not", "bitwise_not"):
                plain = negation.operand(first(negation.node)).unexpanded()
                is_boolean = fake(plain.node).dtype == torch.bool
                mask = mask._replace(value=plain, fills_where_true=not fills_where_true) if is_boolean else mask
            return kept, mask
    return None


def _unpadded(mask: Value) -> Value:
    """PyTorch aligns a mask's rows by padding them, and then slices the padding off."""
    made = mask.made()
    if name_of(made.node) == "slice" and name_of(padded := first(made.node)) == "constant_pad_nd":
        cut, (before, *_) = arguments_of(made.node), arguments_of(padded)["pad"]
        is_whole = before == 0 and not cut["start"] and cut["step"] == 1 and len(arguments_of(padded)["pad"]) == 2
        is_last = cut["dim"] in (-1, fake(padded).ndim - 1)
        if is_whole and is_last and same_sizes(fake(first(padded)).shape, fake(made.node).shape):
            return Value(first(padded), made.axes)
    return mask


def _added_mask(added: Value) -> Mask:
    added = _unpadded(added)
    if (choice := _choice(added.made())) and constant_of(choice[0]) == 0:
        return choice[1]
    return Mask(added.unexpanded().uncopied())


def _of_kernel(node: Node) -> Attention:
    given = arguments_of(node)
    if unread := [name for name, value in given.items() if value and name not in _ARGUMENTS_READ]:
        raise NotFusable(f"no op takes its {unread[0]}")
    if [item.args[1] for item in node.users if item.users] != [0]:
        raise NotFusable("its sums are also used elsewhere")
    q, cached = Value.of(given["query"]), fake(given["key"]).shape
    sequences, heads, queries, width = q.axes
    groups = regrouped((heads,), [cached[1], fake(q.node).shape[1] // cached[1]])
    is_alike = same_sizes(cached, fake(given["value"]).shape) and same(cached[0], fake(q.node).shape[0])
    if groups is None or not is_alike or not isinstance(cached[3], int) or isinstance(given["scale"], Node):
        raise NotFusable("its keys and values differ in shape, or its heads' width or its scale varies")
    keys = new_run(cached[2])
    k, v = (Value(given[name], (sequences, groups[0], keys, width)) for name in ("key", "value"))
    y = Value(next(item for item in node.users if item.users), q.axes)
    scale = cached[3] ** -0.5 if given["scale"] is None else given["scale"]
    added = given.get("attn_bias") or given.get("attn_mask")
    mask = added and _added_mask(Value(node, (sequences, heads, queries, keys)).operand(added))
    return Attention(q, k, v, y, sequences, heads, queries, keys, width, scale, mask, is_causal=given["is_causal"])


def _before_softmax(weights: Value) -> Value | None:
    made = weights.made(exact=False)
    scores = before_softmax(made.node, ("_softmax", "_safe_softmax"))
    return Value(scores, made.axes) if scores else None


class _Scores(NamedTuple):
    product: Value
    scale: float = 1
    softcap: float = 0
    mask: Mask | None = None


def _before_masks(scores: Value) -> _Scores | None:
    found = _Scores(scores)
    while name_of((made := found.product.made(exact=False)).node) != "bmm":
        if scaled := _less_factor(made):
            found = found._replace(product=scaled[0], scale=found.scale * scaled[1])
        elif name_of(made.node) == "tanh" and not found.softcap:
            found = found._replace(product=made.operand(first(made.node)), softcap=found.scale)
        else:
            return None
    return found._replace(product=made) if made.indices == scores.indices else None


def _scores_of(scores: Value) -> _Scores | None:
    """Follows the scores back to their product, through one mask, any scalings and a soft cap."""
    made, ways = scores.made(exact=False), list[tuple[Any, Mask | None]]()
    for own, added in both_ways(operands_of(made.node, "add")):
        ways += [(own, _added_mask(made.operand(added)))] if is_tensor(added) else []
    # The lowest f16 does not absorb a score, so filling with it is not adding it.
    if (choice := _choice(made)) and choice[1].fill != torch.finfo(torch.float16).min:
        ways.append(choice)
    for own, mask in ways:
        if is_tensor(own) and made.operand(own).indices == made.indices and (found := _before_masks(made.operand(own))):
            return found._replace(mask=mask)
    return _before_masks(scores)


def _written_out(node: Node) -> Attention | None:
    y, keys = Value.of(node), new_run(fake(first(node)).shape[-1])
    batch, rows, values_width = y.axes
    scores = _before_softmax(Value(first(node), (batch, rows, keys)))
    if scores is None or len(scores.axes) < 3 or (found := _scores_of(scores)) is None:
        return None
    left: Any
    right: Any
    left, right = found.product.node.args
    own_batch, own_rows, own_keys = found.product.axes
    if not leaves(scores.axes[-1]) == leaves(own_keys) == leaves(keys):
        return None
    if not same(fake(left).shape[-1], fake(node).shape[-1]):
        raise NotFusable("its keys and values differ in width")
    q, k = Value(left, (own_batch, own_rows, values_width)), Value(right, (own_batch, values_width, keys))
    v = Value(node.args[1], (batch, keys, values_width))  # type: ignore[arg-type]
    sequences, *heads, queries, _ = scores.axes
    return Attention(
        q, k, v, y, sequences, leaves(*heads), queries, keys, values_width, found.scale, found.mask, found.softcap
    )


def attention_ending_in(node: Node) -> Attention | None:
    """For one of KERNELS, or a bmm. Raises NotFusable for attention that the op does not compute."""
    found = _of_kernel(node) if name_of(node) in KERNELS else _written_out(node)
    return found and _with_plain_operands(found)
