"""Finds a norm: one of PyTorch's, one of fusejit's, or one that is written out in arithmetic."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch.fx import Node

from fusejit._interop.torch_state import default_rms_eps
from fusejit.torch._compile.graph.formulas import Formulas, is_step
from fusejit.torch._compile.graph.nodes import (
    NotFusable,
    arguments_of,
    call_of,
    fake,
    first,
    is_number,
    is_tensor,
    name_of,
    original,
    reachable,
    same_sizes,
)
from fusejit.torch._compile.graph.values import Value, leaves
from fusejit.torch._recognize.algebra import Unproven
from fusejit.torch._recognize.norms import Match, match, sums_squares
from fusejit.torch._recognize.operations import REDUCTIONS, reduced_axes

_NATIVE = {"native_layer_norm": "layer_norm", "_fused_rms_norm": "rms_norm", "native_group_norm": "group_norm"}
_WITH_ROOTS = ("sqrt", "rsqrt", "pow", "std", "std_mean", "linalg_vector_norm")
_MOST_STEPS = 32
# What a call of a patched module may have, and still grow here.
_PLAIN_ARGUMENTS = {"x", "weight", "bias", "eps", "weight_offset", "round_before_weight", "y_dtype", "name"}
_AXIS_ARGUMENTS = {"axis", "begin_axis", "groups", "layout", "eps_mode"}


class FoundNorm(NamedTuple):
    kind: str
    source: Node
    result: Node  # of the source's shape
    axes: tuple[int, ...]  # the reduced axes, or a group norm's channels
    options: dict[str, Any]
    parameters: dict[str, Node]  # each has the shape of `axes`
    inner_parameters: Mapping[str, Node] = {}  # those inside a written-out formula, which broadcast against the source
    factor: float = 1  # by which the result exceeds the plain norm's


def norm_at(node: Node) -> FoundNorm | None:
    """`node` is the norm's op, or else its reduction. Raises NotFusable for what is nearly a norm."""
    name = name_of(node)
    if name in _NATIVE:
        return _native(node)
    if name == "fusejit::run":
        return _ours(node)
    return _written_out(node) if name in REDUCTIONS and is_step(node) else None


def norm_giving(result: Node) -> FoundNorm | None:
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


def _native(node: Node) -> FoundNorm:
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
    return FoundNorm(kind, source, items[0], axes, options, _parameters(arguments))


def _size(size: Any) -> Any:
    return size.meta["val"] if isinstance(size, Node) else size


def _ours(node: Node) -> FoundNorm | None:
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
    return FoundNorm(kind, arguments["x"], _items(node)[0], tuple(axes), options, _parameters(arguments))


def _sources_of(reduction: Node) -> list[Node]:
    """What may be normalized. The inputs of earlier reductions come first, since a layer norm subtracts their mean."""
    earlier = reachable(reduction, lambda node: node.all_input_nodes if is_step(node) else (), _MOST_STEPS // 2)
    averaged = [first(node) for node in earlier[1:] if name_of(node) in REDUCTIONS]
    sources = (original(node) for node in (*averaged, *earlier[1:7]) if is_tensor(node))
    return [node for node in dict.fromkeys(sources) if same_sizes(fake(node).shape, fake(first(reduction)).shape)]


def _followed(formulas: Formulas, source: Node, end: Node) -> Formulas:
    def earlier(node: Node) -> list[Node]:
        return [each for each in node.all_input_nodes if source < each and is_step(each) and each not in formulas.known]

    return formulas.follow(reachable(end, earlier, _MOST_STEPS))


def _found(source: Node, result: Node, axes: list[int], found: Match) -> FoundNorm:
    norm, options = found.norm, dict[str, Any](eps=found.eps)
    options |= {"eps_mode": "clamp"} if norm.clamps else {}
    options |= {"weight_offset": norm.weight_offset / norm.scale} if norm.weight_offset else {}
    inner = _parameters({"weight": norm.weight_name, "bias": norm.bias_name})
    return FoundNorm(norm.kind, source, result, tuple(axes), options, {}, inner, norm.scale)


def _written_out(reduction: Node) -> FoundNorm | None:
    """Ends at the first node that is a norm of a tensor whose squares this reduction sums."""
    reduced, statistic = fake(first(reduction)), _items(reduction).get(0, reduction)
    later = sorted(reachable(statistic, lambda node: [*filter(is_step, node.users)], _MOST_STEPS))
    has_root = any(name_of(node) in _WITH_ROOTS for node in (reduction, *later))
    results = [node for node in later[1:] if is_tensor(node) and same_sizes(fake(node).shape, reduced.shape)]
    if not (has_root and results and reduced.is_floating_point()):
        return None
    axes = reduced_axes(arguments_of(reduction), reduced.ndim)
    if not isinstance(width := math.prod(reduced.shape[axis] for axis in axes), int):
        raise NotFusable("the size that it reduces is not fixed")
    reason = None
    for source in _sources_of(reduction):
        x = Value.of(source)
        formulas = _followed(Formulas(x, leaves(*(x.axes[axis] for axis in axes))), source, statistic)
        if statistic not in formulas.known or not sums_squares(formulas.known[statistic][1]):
            continue
        for result in results:
            try:
                if formula := _followed(formulas, source, result).of(result):
                    return _found(source, result, axes, match(formula, width))
            except Unproven as failure:
                reason = reason or failure
        reason = reason or next(iter(formulas.failures.values()), None)
    if reason:
        raise NotFusable(f"it {reason}")
    return None
