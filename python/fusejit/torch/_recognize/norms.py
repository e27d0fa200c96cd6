"""Which of the kernels' norms an expression is."""

import itertools
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

from fusejit.torch._recognize.activations import ACTIVATIONS
from fusejit.torch._recognize.algebra import Base, Curve, Expression, Row, Unproven, X, power_of

_GATE_ROW = Row(object())
GATE = Expression.of(_GATE_ROW)
NO_NORM = "computes something else than a layer, RMS or L2 norm with a weight, a bias and a gate"
_GATES = {name: formula(GATE) for name, formula in ACTIVATIONS.items()}
_ONE, _MEAN_SQUARE = Expression.of(1), (X**2).mean()


class Norm(NamedTuple):
    """normalized * (weight * scale + weight_offset) + bias, or without a weight, normalized * scale + bias."""

    kind: str  # the op
    clamps: bool  # an L2 norm's length to at least eps
    weight_name: Any  # that of its Row, or None
    bias_name: Any
    scale: float
    weight_offset: float
    activation: str | None  # of the gate
    gate_before_norm: bool


class Match(NamedTuple):
    norm: Norm
    eps: float
    normalized: Expression


def _tidied(number: Fraction | float) -> float:
    """Undoes the last bits that a root has changed, so that numbers which the model has as equal stay so."""
    return float(f"{float(number):.14g}")


def _gatings(result: Expression) -> Iterator[tuple[str | None, bool, Expression, Expression]]:
    """Each activation and gate_before_norm that may fit, with the factors before and after the norm."""
    if not (gates := {factor for factor in result.factors() if isinstance(factor, Curve) or factor == _GATE_ROW}):
        yield None, False, _ONE, _ONE
    for activation, gate in _GATES.items():
        if gate.factors() == gates:
            yield activation, False, _ONE, gate
            yield activation, True, gate, _ONE


def _statistic_in(divisor: Base) -> tuple[Expression, Fraction]:
    """The divisor as max(statistic + addend, its floor)."""
    addend = divisor.of.coefficient()
    factor, inner, power = (divisor.of - addend).as_power()
    if power == 0.5:
        raise Unproven("adds its eps after the square root")
    if power != 1 or inner.floor > 0 or addend < 0 or (divisor.floor > 0 and addend):
        raise Unproven(NO_NORM)
    return inner.of * factor, addend


def sums_squares(statistic: Expression) -> bool:
    """Whether mean(X²) is among its terms, or among those under its root."""
    return statistic.as_power()[1].of.coefficient(_MEAN_SQUARE) != 0


def match(result: Expression, width: int) -> Match:
    """Raises Unproven unless the result is a norm of X, over rows of this many values."""
    divisors = [factor for factor in result.factors() if isinstance(factor, Base)]
    names = [each.name for each in result.factors() - {Row(), _GATE_ROW} if isinstance(each, Row)]
    if len(divisors) != 1 or len(names) > 2:
        raise Unproven(NO_NORM)
    (statistic, addend), floor = _statistic_in(divisors[0]), divisors[0].floor
    inverse = power_of(divisors[0], Fraction(-1, 2))

    for (activation, gate_before_norm, before, after), centers in itertools.product(_gatings(result), (False, True)):
        h = X * before
        deviation = h - h.mean() if centers else h
        spread = (deviation**2).mean()
        if (share := statistic.coefficient(spread)) <= 0 or statistic != spread * share or (centers and floor > 0):
            continue
        # This term comes with the weight's factor and its offset, and no other term does.
        leading = h * inverse * after
        offset = result.coefficient(leading)
        for weight, bias in itertools.permutations([*names, None, None], 2):
            scale = result.coefficient(leading * Expression.of(Row(weight))) if weight else offset
            gain = Expression.of(Row(weight)) * scale + offset if weight else offset
            if not scale or result != (deviation * inverse * gain + (Expression.of(Row(bias)) if bias else 0)) * after:
                continue
            # An L2 norm divides by the root of a sum, and the others by that of a mean.
            is_sum = floor > 0 or (not centers and math.isclose(scale**2, share / width) and scale > 0)
            share /= width if is_sum else 1
            kind, unit = "l2_norm" if is_sum else "layer_norm" if centers else "rms_norm", math.sqrt(share)
            gains = _tidied(scale / unit), _tidied(offset / unit) if weight else 0
            eps = _tidied(math.sqrt(floor / share)) if floor > 0 else float(addend / share)
            norm = Norm(kind, floor > 0, weight, bias, *gains, activation, gate_before_norm)
            return Match(norm, eps, deviation * inverse * unit)
    raise Unproven(NO_NORM)
