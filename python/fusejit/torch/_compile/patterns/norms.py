"""Recognizes a norm: one of PyTorch's, one of fusejit's, or one that is written out in arithmetic."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch.fx import Node

from fusejit._interop.torch_state import default_rms_eps
from fusejit.torch._compile.graph.nodes import (
    NotFusable,
    arguments_of,
    both_ways,
    call_of,
    fake,
    first,
    is_number,
    is_tensor,
    is_view,
    name_of,
    operands_of,
    original,
    reachable,
    same_sizes,
    sole_user,
)
from fusejit.torch._compile.graph.values import Value, leaves
from fusejit.torch._compile.patterns.statistic import Statistic

_NATIVE = {"native_layer_norm": "layer_norm", "_fused_rms_norm": "rms_norm", "native_group_norm": "group_norm"}
_OF_SQUARES = ("mean", "sum")
_OF_DEVIATIONS = ("var", "std", "var_mean", "std_mean")
# What a call of a patched module may have, and still grow here.
_PLAIN_ARGUMENTS = {"x", "weight", "bias", "eps", "weight_offset", "round_before_weight", "y_dtype", "name"}
_AXIS_ARGUMENTS = {"axis", "begin_axis", "groups", "layout", "eps_mode"}


class Norm(NamedTuple):
    kind: str
    source: Node
    result: Node  # of the source's shape
    axes: tuple[int, ...]  # those that it reduces, or a group norm's channels
    options: dict[str, Any]
    parameters: dict[str, Node]  # each has the shape of `axes`
    early_weight: Node | None = None  # multiplied in before the division, so it broadcasts against the source
    factor: float = 1  # by which the result exceeds the plain norm's


def norm_at(node: Node) -> Norm | None:
    """`node` is the norm's op, or else its reduction. It raises NotFusable for what is nearly a norm."""
    name = name_of(node)
    if name in _NATIVE:
        return _native(node)
    if name == "fusejit::run":
        return _ours(node)
    return _written_out(node) if name in (*_OF_SQUARES, *_OF_DEVIATIONS, "linalg_vector_norm") else None


def norm_giving(result: Node) -> Norm | None:
    """The norm whose result is this node."""
    for node in reachable(result, lambda each: sorted(each.all_input_nodes, reverse=True), 16):
        with contextlib.suppress(NotFusable):
            if (norm := norm_at(node)) and norm.result is result:
                return norm
    return None


def _items(node: Node) -> dict[Any, Node]:
    return {user.args[1]: user for user in node.users if name_of(user) == "getitem" and user.users}


def _parameters(arguments: dict[str, Any]) -> dict[str, Node]:
    return {name: arguments[name] for name in ("weight", "bias") if arguments.get(name) is not None}


def _native(node: Node) -> Norm:
    kind, arguments, items = _NATIVE[name_of(node)], arguments_of(node), _items(node)
    if set(items) != {0}:
        raise NotFusable("its statistics are also used elsewhere")
    source, eps = arguments["input"], arguments["eps"]
    rank, options = fake(source).ndim, {"eps": default_rms_eps(fake(source).dtype) if eps is None else eps}
    if not is_number(options["eps"]):
        raise NotFusable("its eps is not a constant")
    if kind != "group_norm":
        axes = tuple(range(rank - len(arguments["normalized_shape"]), rank))
    elif rank > 1 and same_sizes(fake(source).shape[:1], [_size(arguments["N"])]):
        axes, options["groups"] = (1,), arguments["group"]
    else:
        raise NotFusable("its samples are not its first axis")
    return Norm(kind, source, items[0], axes, options, _parameters(arguments))


def _size(size: Any) -> Any:
    return size.meta["val"] if isinstance(size, Node) else size


def _ours(node: Node) -> Norm | None:
    kind, arguments = call_of(node)
    if not kind.endswith("_norm") or not arguments.keys() <= _PLAIN_ARGUMENTS | _AXIS_ARGUMENTS or not _items(node):
        return None
    rank = fake(arguments["x"]).ndim
    if kind == "group_norm":
        axes: Sequence[int] = (rank - 1 if arguments["layout"] == "channels_last" else 1,)
    elif arguments.get("axis", -1) != -1:
        axes = (arguments["axis"] % rank,)
    else:
        axes = range(arguments.get("begin_axis", -1) % rank, rank)
    kept = ("eps", "eps_mode", "groups", "weight_offset", "round_before_weight")
    options = {name: arguments[name] for name in kept if arguments.get(name, False) is not False}
    if not options.get("weight_offset") or arguments.get("weight") is None:
        options.pop("weight_offset", None)
    return Norm(kind, arguments["x"], _items(node)[0], tuple(axes), options, _parameters(arguments))


def _reduced_axes(reduction: Node) -> tuple[int, ...]:
    rank, axes = fake(first(reduction)).ndim, arguments_of(reduction).get("dim")
    return tuple(sorted(axis % rank for axis in axes)) if axes and rank else tuple(range(rank))


def _squared(node: Node) -> Node | None:
    node = original(node)
    if (pair := operands_of(node, "pow")) and is_number(pair[1]) and pair[1] == 2:
        return original(pair[0])
    pair = operands_of(node, "mul")
    return original(pair[0]) if pair and all(map(is_tensor, pair)) and original(pair[0]) is original(pair[1]) else None


def _centered(node: Node, axes: tuple[int, ...]) -> Node | None:
    """x, if the node is x less its mean over these axes."""
    pair = operands_of(original(node), "sub")
    if pair is None or not all(map(is_tensor, pair)):
        return None
    x, mean = original(pair[0]), Value.of(original(node)).operand(pair[1]).made(exact=False).node
    is_pair = name_of(mean) == "getitem" and mean.args[1] == 1 and name_of(first(mean)) in ("var_mean", "std_mean")
    reduction = first(mean) if is_pair else mean
    if not (is_pair or name_of(mean) == "mean") or original(first(reduction)) is not x:
        return None
    fits = _reduced_axes(reduction) == axes and _lines_up(Value.of(original(node)), pair[1], reduction)
    return x if fits else None


def _lines_up(full: Value, operand: Node, reduction: Node) -> bool:
    """Whether each row meets its own statistic. `x / x.norm(dim=1)` of a square x gives it another row's."""
    axes, keeps = _reduced_axes(reduction), arguments_of(reduction).get("keepdim")
    wanted = tuple(() if axis in axes else run for axis, run in enumerate(full.axes) if keeps or axis not in axes)
    value = full.operand(operand)
    while value.node is not reduction and not (name_of(value.node) == "getitem" and first(value.node) is reduction):
        if (earlier := value.before_view()) is None and is_view(value.node):
            return False
        value = earlier or value.operand(next(filter(is_tensor, value.node.all_input_nodes)))
    return [*map(leaves, value.axes)] == [*map(leaves, wanted)]


def _sum_of_squares(reduction: Node) -> tuple[Node, Node, Statistic] | None:
    """What is squared, the node with the reduction's result, and that result in terms of the sum."""
    name, arguments, source = name_of(reduction), arguments_of(reduction), original(first(reduction))
    if not fake(source).is_floating_point():
        return None
    count = math.prod(fake(source).shape[axis] for axis in _reduced_axes(reduction))
    if name in _OF_SQUARES and (source := _squared(source)) is None:  # type: ignore[assignment]
        return None
    if not isinstance(count, int):
        raise NotFusable("the size that it reduces is not fixed")
    if name in _OF_DEVIATIONS:
        correction = arguments.get("correction", arguments.get("unbiased"))
        if not (correction is None or is_number(correction)):
            raise NotFusable("its correction is not a constant")
        count -= 1 if correction is None else correction
        result = _items(reduction).get(0) if name.endswith("_mean") else reduction
        power = 0.5 if name.startswith("std") else 1
        return (source, result, Statistic(count**-power, power)) if result and count > 0 else None
    if name == "linalg_vector_norm":
        return (source, reduction, Statistic(power=0.5)) if arguments["ord"] == 2 else None
    return (source, reduction, Statistic(1 / count if name == "mean" else 1)) if count else None


def _division(node: Node, statistic: Statistic) -> tuple[Node, Node, Node, Statistic] | None:
    """Follows the statistic to the op that scales by it: that op, its two operands, and the statistic as a factor."""
    while user := sole_user(node):
        if name_of(user) == "add" and statistic.power == 1 and len(user.all_input_nodes) > 1:
            _refuse_if_rooted(user, "its eps is not a constant")
            return None
        if len([each for each in user.all_input_nodes if is_tensor(each)]) == 1:
            later = statistic if name_of(user) in ("unsqueeze", "view", "reshape", "expand") else statistic.after(user)
            if later is None:
                if name_of(user) == "add" and statistic.power == 0.5:
                    raise NotFusable("its eps is added after the square root")
                return None
            node, statistic = user, later
            continue
        if (pair := operands_of(user, "div")) and pair[1] is node:
            return user, pair[0], node, statistic._replace(factor=1 / statistic.factor, power=-statistic.power)
        scaled = next((a for a, b in both_ways(operands_of(user, "mul")) if b is node), None)
        return scaled and (user, scaled, node, statistic)
    if node.users and statistic.power != 1:
        raise NotFusable("its statistic is also used elsewhere")
    _refuse_if_rooted(node, "its statistic is also used elsewhere")
    return None


def _refuse_if_rooted(node: Node, reason: str) -> None:
    """A sum of squares is only worth a mention if its root is taken soon after."""
    nearby = reachable(node, lambda each: [user for user in each.users if is_tensor(user)], 4)
    if any(name_of(each) in ("sqrt", "rsqrt") for each in nearby):
        raise NotFusable(reason)


def _written_out(reduction: Node) -> Norm | None:
    squares = _sum_of_squares(reduction)
    if squares is None or (division := _division(*squares[1:])) is None:
        return None
    (source, _, _), (result, scaled, operand, statistic) = squares, division
    if statistic.power != -0.5 or not is_tensor(scaled) or not same_sizes(fake(result).shape, fake(source).shape):
        return None
    axes, of_deviations = _reduced_axes(reduction), name_of(reduction) in _OF_DEVIATIONS
    if not _lines_up(Value.of(result), operand, reduction):
        raise NotFusable("it divides each row by the statistic of another")

    for numerator, weight in [(scaled, None), *both_ways(operands_of(original(scaled), "mul"))]:
        if not is_tensor(numerator) or not (weight is None or is_tensor(weight)):
            continue
        x = _centered(numerator, axes)
        if original(numerator) is source and not (of_deviations and x is None):
            break
        if of_deviations and x is source:
            break
    else:
        raise NotFusable("it divides another tensor than the one that it reduces")

    count = math.prod(fake(source).shape[axis] for axis in axes)
    is_sum = x is None and (statistic.floor > 0 or math.isclose(statistic.factor, 1))
    if statistic.floor > 0 and (statistic.addend != 0 or not is_sum):
        raise NotFusable("it clamps its statistic in a way that no op does")
    if is_sum:
        options: dict[str, Any] = {"eps": _tidied(statistic.floor**0.5 or statistic.addend)}
        options |= {"eps_mode": "clamp"} if statistic.floor else {}
        return Norm("l2_norm", source, result, axes, options, {}, weight, _tidied(statistic.factor))
    kind, options = "rms_norm" if x is None else "layer_norm", {"eps": _tidied(statistic.addend / count)}
    return Norm(kind, x or source, result, axes, options, {}, weight, _tidied(statistic.factor / count**0.5))


def _tidied(number: float) -> float:
    """Undoes the last bits that the algebra has changed, so that numbers which the model has as equal stay so."""
    return float(f"{number:.14g}")
