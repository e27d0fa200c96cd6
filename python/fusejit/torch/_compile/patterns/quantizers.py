"""Recognizes fp8 quantization that is written in PyTorch's ops."""

import math
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from fusejit.torch._compile.graph.aliases import readers_of
from fusejit.torch._compile.graph.formulas import Formulas, is_pointwise_step
from fusejit.torch._compile.graph.nodes import (
    COPIES,
    NotFusable,
    arguments_of,
    both_ways,
    bounds_of,
    fake,
    first,
    is_copy,
    is_exact_copy,
    is_number,
    is_tensor,
    is_view,
    name_of,
    operands_of,
    original,
    reachable,
    same,
)
from fusejit.torch._compile.graph.values import Run, Value, leaves
from fusejit.torch._recognize.algebra import Base, Expression, X

_CODES = {torch.float8_e4m3fn: "fp8_e4m3", torch.float8_e5m2: "fp8_e5m2"}
_LEAST_AMAX = 1e-10  # the kernels' floor under a row's largest value
_LARGEST = Base(X.mean())  # any one number for the row can stand for its largest value


class Quantizer(NamedTuple):
    source: Value
    codes: Value
    dtype: str
    multiplier: float | None = None
    divisor: Node | None = None  # a static scale of one element
    run: Run = ()  # the indices that share a dynamic scale
    scale: Value | None = None


def gives_codes(node: Node) -> bool:
    return name_of(node) in COPIES and fake(node).dtype in _CODES and fake(first(node)).dtype not in _CODES


def _scaling(codes: Value) -> tuple[Value, bool]:
    """The product or quotient that is cast, and whether it is clamped to the format's range."""
    value, clamped = codes.operand(first(codes.node)).made(exact=False), False
    before, low, high = bounds_of(value.node)
    if low is not None or high is not None:
        limit = torch.finfo(fake(codes.node).dtype).max
        if (low, high) != (-limit, limit):
            raise NotFusable("it clamps to another range than its format's")
        value, clamped = value.operand(before).made(exact=False), True
    return value, clamped


def quantizer_giving(codes: Value) -> Quantizer:
    """For a node that gives_codes()."""
    product, clamped = _scaling(codes)
    dtype, quotient = _CODES[fake(codes.node).dtype], operands_of(product.node, "div")
    for x, scale in [quotient] if quotient else both_ways(operands_of(product.node, "mul")):
        if not is_tensor(x) or product.operand(x).indices != product.indices:
            continue
        found = Quantizer(product.operand(x), codes, dtype)
        if is_tensor(scale) and (dynamic := _dynamic(found, product.operand(scale), divides=bool(quotient))):
            return dynamic
        if is_number(scale) and scale > 0:
            return _saturating(found._replace(multiplier=1 / scale if quotient else scale), clamped)
        if quotient and is_tensor(scale) and same(fake(scale).numel(), 1):
            return _saturating(found._replace(divisor=scale), clamped)
    return _saturating(Quantizer(product, codes, dtype), clamped)


def _saturating(quantizer: Quantizer, clamped: bool) -> Quantizer:
    if not clamped:
        raise NotFusable("it does not clamp, and PyTorch's cast need not saturate as the kernel does")
    return quantizer


def _largest(scale: Value) -> Value | None:
    """The maximum that the scale is made from."""
    while name_of(scale.node) not in ("amax", "getitem"):
        tensors = [each for each in scale.node.all_input_nodes if is_tensor(each)]
        earlier = scale.before_view()
        if earlier is None and (len(tensors) != 1 or not is_pointwise_step(scale.node)):
            return None
        scale = earlier or scale.operand(tensors[0])
    is_max = name_of(scale.node) == "amax" or (name_of(first(scale.node)) == "max" and scale.node.args[1] == 0)
    return scale if is_max else None


class _Statistic(NamedTuple):
    """factor * max(largest, floor) ** power"""

    factor: float
    floor: float
    power: float


def _statistics(largest: Value) -> dict[Node, tuple[Value, _Statistic]]:
    """Every node that has such a form."""
    formulas, found = Formulas(largest, formula=Expression.of(_LARGEST)), {}

    def later(node: Node) -> list[Node]:
        value, formula = formulas.known[node]
        factor, base, power = formula.as_power()
        if base.of != _LARGEST.of or name_of(node) == "expand":
            return []
        found[node] = value, _Statistic(float(factor), max(base.floor, 0), float(power))
        return [user for user in node.users if user in formulas.follow([user]).known]

    reachable(largest.node, later)
    return found


def _dynamic(quantizer: Quantizer, scale: Value, *, divides: bool) -> Quantizer | None:
    if (largest := _largest(scale)) is None:
        return None
    reduction = largest.node if name_of(largest.node) == "amax" else first(largest.node)
    magnitude, axes = original(first(reduction)), arguments_of(reduction)["dim"]
    source = next((each for each in quantizer.source.earlier() if _is_magnitude(magnitude, each.node)), None)
    if source is None or [axis % len(source.axes) for axis in _as_list(axes)] != [len(source.axes) - 1]:
        return None
    statistics, limit = _statistics(largest), torch.finfo(fake(quantizer.codes.node).dtype).max
    if leaves(*largest.axes) != leaves(*source.axes[:-1]) or scale.node not in statistics:
        return None
    if not _is_scale(statistics[scale.node][1], limit, 1 if divides else -1):
        raise NotFusable("its scale is not the largest value over the format's limit")

    scaling = _scaling(quantizer.codes)[0].node
    used = [node for node in statistics if any(user not in statistics and user is not scaling for user in node.users)]
    shared = [node for node in statistics if all(node in _views_before(each) for each in used)]
    floor = statistics[scale.node][1].floor
    if not used or not shared or not _is_scale((result := statistics[max(shared)])[1], limit, 1):
        raise NotFusable("its scale is used in another form than that of the op, or not at all")
    if fake(result[0].node).dtype != torch.float32 or not math.isclose(result[1].floor, floor):
        raise NotFusable("its scale is not kept in f32, or is not the one that it divides by")
    _check_floor(floor, [quantizer.codes.node, result[0].node], statistics.keys() | {scaling})
    return quantizer._replace(source=source, run=source.axes[-1], scale=result[0])


def _check_floor(floor: float, outputs: list[Node], inside: set[Node]) -> None:
    """Under another floor, a row of tiny values gets other codes and another scale, whose product is the same."""
    readers = [reader for output in outputs for reader in _readers_through_copies(output) if reader not in inside]
    if not math.isclose(floor, _LEAST_AMAX) and not all(name_of(each).startswith("_scaled_") for each in readers):
        raise NotFusable("its least scale is not the op's, and its results go elsewhere than into _scaled_mm")


def _readers_through_copies(node: Node) -> list[Node]:
    nearby = reachable(node, lambda each: list(readers_of(each)) if each is node or is_exact_copy(each) else [])
    return [each for each in nearby[1:] if not is_exact_copy(each)]


def _views_before(node: Node) -> list[Node]:
    return reachable(node, lambda each: [first(each)] if is_view(each) or name_of(each) == "clone" else [])


def _as_list(axes: Any) -> list[int]:
    return [axes] if isinstance(axes, int) else list(axes)


def _is_magnitude(node: Node, source: Node) -> bool:
    while is_copy(node):  # a magnitude fits the dtype of its source
        if not is_exact_copy(node) and fake(node).dtype != fake(original(source)).dtype:
            return False
        node = first(node)
    return name_of(node) == "abs" and original(first(node)) is original(source)


def _is_scale(statistic: _Statistic, limit: float, power: int) -> bool:
    return statistic.power == power and math.isclose(statistic.factor, limit**-power)


def codes_after(value: Value) -> list[Value]:
    """The casts to fp8 that may quantize this value."""
    found = {value.node: value}

    def later(node: Node) -> list[Node]:
        for user in () if gives_codes(node) and node is not value.node else node.users:
            if is_copy(user) or gives_codes(user) or name_of(user) in ("mul", "div", "clamp", "clamp_min", "clamp_max"):
                found[user] = found[node].result(user)
            elif view := found[node].after_view(user):
                found[user] = view
        return [user for user in node.users if user in found]

    return [found[node] for node in reachable(value.node, later, 24)[1:] if gives_codes(node)]
