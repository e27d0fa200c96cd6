"""The steps before the norm. Each offers larger regions, the best first, that start one step earlier."""

import dataclasses
from collections.abc import Iterator

from fusejit.torch._compile.fuser.region import Region
from fusejit.torch._compile.graph.nodes import both_ways, fake, is_copy, is_tensor, operands_of, with_number
from fusejit.torch._compile.graph.values import Value, leaves
from fusejit.torch._compile.patterns.activations import activation_giving
from fusejit.torch._compile.patterns.norms import FoundNorm, norm_giving


def operands(value: Value, op: str) -> list[tuple[Value, Value]]:
    """Of the "add" or the "mul" of two tensors that made the value, in both orders. The first has the value's size."""
    made = value.made(exact=False)
    pairs = [pair for pair in both_ways(operands_of(made.node, op)) if all(map(is_tensor, pair))]
    values = [(made.operand(a), made.operand(b).unexpanded()) for a, b in pairs]
    return [(a, b) for a, b in values if a.indices == value.indices]


def less_offset(value: Value) -> tuple[Value, float]:
    """`1 + w` as w and 1."""
    made = value.made(exact=False)
    found = with_number(made.node, "add")
    return (made.operand(found[0]), found[1]) if found else (value, 0)


def gate_in(value: Value) -> tuple[Value, str] | None:
    """What the value is an activation of, and which."""
    made = value.made(exact=False)
    activation = activation_giving(made.node)
    return activation and (made.operand(activation.source), activation.name)


def _with_sum_kept(region: Region, total: Value) -> Iterator[Region]:
    """A sum that other nodes read becomes `residual_out`: after its cast, if they all read one, or else as it is."""
    gone = region.absorbed()
    if total.node in gone:
        yield region
        return
    others = [user for user in total.node.users if user not in gone]
    if len(others) == 1 and is_copy(others[0]) and fake(others[0]).dtype == fake(region.inputs["residual"].node).dtype:
        yield region.writing(residual_out=Value(others[0], total.axes))
    yield region.writing(residual_out=total)


def residual(region: Region) -> Iterator[Region]:
    total = region.x.made(exact=False)
    for x, added in () if region.pairs else operands(region.x, "add"):
        summed = dataclasses.replace(region.reading(x=x, residual=added), sum_dtype=fake(total.node).dtype)
        made = added.made(exact=False)
        for grown in _with_sum_kept(summed.rounding("residual", list(region.x.earlier(exact=False))), total):
            if scaled := with_number(made.node, "mul"):
                yield grown.reading(residual=made.operand(scaled[0])).given(residual_alpha=scaled[1])
            yield grown


def _weighted_norms(value: Value) -> Iterator[tuple[FoundNorm, Value, Value, float]]:
    """The norms that the value may be, each with its source, its weight and that one's offset."""
    made = value.made(exact=False)
    if (norm := norm_giving(made.node)) and set(norm.parameters) == {"weight"}:
        weight = Value(norm.parameters["weight"], tuple(made.axes[axis] for axis in norm.axes))
        yield norm, Value(norm.source, made.axes), weight, norm.options.get("weight_offset", 0)
    for normalized, factor in operands(value, "mul"):
        plain = normalized.made(exact=False)
        if (norm := norm_giving(plain.node)) and not norm.parameters:
            yield norm, Value(norm.source, plain.axes), *less_offset(factor)


def first_norm(region: Region) -> Iterator[Region]:
    """Absorbs a norm before the add. Both norms share eps and offset, so the second must have its weight by now."""
    if region.kind != "rms_norm" or not region.has("residual") or not region.has("weight") or region.factor != 1:
        return
    for norm, source, weight, offset in _weighted_norms(region.x):
        is_plain = norm.kind == "rms_norm" and not norm.inner_parameters and norm.factor == 1
        is_alike = (norm.options.get("eps"), offset) == (
            region.options.get("eps"),
            region.options.get("weight_offset", 0),
        )
        if is_plain and is_alike and leaves(*(source.axes[axis] for axis in norm.axes)) == leaves(region.channels):
            grown = region.reading(x=source, input_norm_weight=weight)
            yield grown.rounding("first norm", list(region.x.earlier(exact=False)))


def input_bias(region: Region) -> Iterator[Region]:
    for x, bias in operands(region.x, "add"):
        # With one row, a residual has a bias's indices too, but only a residual has as many axes as x.
        is_residual = bias.indices == x.indices and len(bias.axes) >= len(x.axes)
        if bias.indices == frozenset(leaves(region.x_channels)) and (
            not is_residual or region.has("residual", "gated")
        ):
            yield region.reading(x=x, input_bias=bias)
