"""Finds a weight that is codes of int8 or fp8, widened and scaled in PyTorch's ops."""

from typing import Any, NamedTuple

import torch
from torch.fx import Node

from fusejit.torch._compile.graph.indices import bare, gathered
from fusejit.torch._compile.graph.nodes import (
    COPIES,
    both_ways,
    fake,
    first,
    holds,
    is_number,
    is_tensor,
    name_of,
    operands_of,
    piece_of,
)
from fusejit.torch._compile.graph.values import Axes, Run, Value, leaves, new_run

CODES = (torch.int8, torch.float8_e4m3fn, torch.float8_e5m2)
_BYTE_SCALES = ("torch.float8_e4m3fn", "torch.float8_e8m0fnu")  # by name, since PyTorch 2.6 lacks the second


class Factor(NamedTuple):
    value: Value | float  # without the indices along which it only repeats
    axes: Axes  # the weight's. They are longer where the graph repeats the factor past the weight's edge, and cuts it
    divides: bool = False


class NarrowWeight(NamedTuple):
    """(codes - zero_point) times the factors."""

    axes: Axes  # any experts, the outputs and the inputs
    codes: Value
    steps: tuple[Node, ...]  # that read the tensors
    factors: tuple[Factor, ...] = ()
    zero_point: Value | None = None

    @property
    def tensors(self) -> list[Node]:
        values = (self.codes, self.zero_point, *(factor.value for factor in self.factors))
        return [value.node for value in values if isinstance(value, Value)]

    def times(self, operand: Value | float, step: Node) -> "NarrowWeight":
        """With the factor of one of scalings_of(step)."""
        value, axes, steps = _unrepeated(operand, self.axes) if isinstance(operand, Value) else (operand, self.axes, [])
        factor = Factor(value, axes, divides=name_of(step) == "div")
        return self._replace(factors=(*self.factors, factor), steps=(*self.steps, step, *steps))


def scalings_of(step: Node) -> list[tuple[Any, Any]]:
    """Each way to read the step as a value, and a factor that multiplies or divides it."""
    division = operands_of(step, "div")
    return [division] if division else both_ways(operands_of(step, "mul"))


def _is_cast_of(node: Node, dtypes: tuple[Any, ...]) -> bool:
    if name_of(node) not in COPIES or fake(node).device != fake(first(node)).device:
        return False
    source = fake(first(node)).dtype
    return holds(torch.float32, fake(node).dtype) and (source in dtypes or str(source) in dtypes)


def _unrepeated(value: Value, axes: Axes) -> tuple[Value, Axes, list[Node]]:
    """The earliest of the smallest forms, the weight's axes as that form sees them, and the nodes in between."""
    forms = list(value.earlier(exact=False))
    last, steps = forms[-1], [form.node for form in forms[:-1]]
    # Only bf16 and f32 have the range of every such scale.
    if _is_cast_of(last.node, _BYTE_SCALES) and all(fake(form.node).dtype != torch.float16 for form in forms):
        value, axes, earlier = _unrepeated(Value(first(last.node), last.axes), axes)
        return value, axes, [*steps, last.node, *earlier]
    piece = piece_of(last.node) if name_of(last.node) == "slice" else None
    if piece and (piece.start, piece.step) == (0, 1) and leaves(cut := last.axes[piece.axis]):
        whole = new_run(fake(piece.whole).shape[piece.axis])

        def lengthened(runs: Axes) -> Axes:
            return tuple(whole if leaves(run) == leaves(cut) else run for run in runs)

        if whole in lengthened(axes):
            source, longer, earlier = _unrepeated(Value(piece.whole, lengthened(last.axes)), lengthened(axes))
            if fake(source.node).numel() < fake(last.node).numel():
                return source, longer, [*steps, last.node, *earlier]
    return min(reversed(forms), key=lambda form: len(form.indices)), axes, steps


def narrow_weight(matrix: Value, axes: Axes) -> NarrowWeight | None:
    """`axes` are the matrix's own, in the order of NarrowWeight."""
    forms = list(matrix.earlier(exact=False))
    made, steps = forms[-1], tuple(form.node for form in forms)
    if fake(made.node).dtype in CODES:
        return NarrowWeight(axes, made, steps[:-1]) if made.indices == frozenset(leaves(*axes)) else None
    if not holds(torch.float32, fake(made.node).dtype):
        return None

    def inner(node: Any) -> NarrowWeight | None:
        found = narrow_weight(made.operand(node), axes) if is_tensor(node) else None
        return found and found._replace(steps=(*found.steps, *steps))

    if _is_cast_of(made.node, CODES):
        return inner(first(made.node))
    for scaled, factor in scalings_of(made.node):
        if (is_tensor(factor) or is_number(factor)) and (found := inner(scaled)):
            return found.times(made.operand(factor) if is_tensor(factor) else factor, made.node)
    codes, zero_point = operands_of(made.node, "sub") or (None, None)
    if is_tensor(zero_point) and (found := inner(codes)) and not found.factors and not found.zero_point:
        value = made.operand(zero_point).unexpanded()  # type: ignore[arg-type]
        return found._replace(zero_point=value)
    return None


def before_gathering(weight: NarrowWeight) -> tuple[NarrowWeight, Node] | None:
    """For a weight whose first axis has a matrix for each row: the tables that those come from, and the indices."""
    rows: Run = leaves(weight.axes[0])
    if (of_codes := gathered(weight.codes.node)) is None or weight.zero_point:
        return None
    experts, indices = new_run(fake(of_codes[0]).shape[0]), bare(of_codes[1])

    def table_of(value: Value | float) -> Value | float | None:
        if not isinstance(value, Value) or value.indices.isdisjoint(rows):
            return value
        found = gathered(value.node)
        if found is None or bare(found[1]) is not indices or leaves(value.axes[0]) != rows:
            return None
        return Value(found[0], (experts, *value.axes[1:])) if len(fake(found[0])) == len(fake(of_codes[0])) else None

    codes, *values = tables = [table_of(each) for each in (weight.codes, *(each.value for each in weight.factors))]
    if any(each is None for each in tables) or not isinstance(codes, Value) or codes is weight.codes:
        return None
    factors = [
        factor._replace(value=value, axes=(experts, *factor.axes[1:]))  # type: ignore[arg-type]
        for factor, value in zip(weight.factors, values, strict=True)
    ]
    steps = (*weight.steps, *weight.tensors)
    return NarrowWeight((experts, *weight.axes[1:]), codes, steps, tuple(factors)), of_codes[1]
