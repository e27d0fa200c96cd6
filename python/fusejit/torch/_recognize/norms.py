"""Which of the kernels' norms an expression is."""

import itertools
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from fusejit.torch._patch.symbolic import Run
from fusejit.torch._recognize.algebra import ACTIVATED_GATES, AtLeast, Base, Expression, Gate, Row, Unproven, normalized

_NO_NORM = "computes something else than a layer, RMS or L2 norm with a weight, a bias and a gate"
_ONE = Expression.of(1)


class Steps(NamedTuple):
    """Named as in Formula."""

    kind: str
    weight_name: str | None
    bias_name: str | None
    weight_offset: float
    scale: float
    activation: str | None = None
    gate_before_norm: bool = False


class Norm(NamedTuple):
    """What one run computed."""

    steps: Steps
    eps: float
    round_before_weight: bool


def _gatings(result: Expression, run: Run) -> Iterator[tuple[str | None, bool, Expression, Expression]]:
    """Each activation and gate_before_norm that may fit, with the factors before and after the norm."""
    if run.gate is None:
        yield None, False, _ONE, _ONE
    gates = {factor for factor in result.factors() if isinstance(factor, Gate)}
    for activation, gate in ACTIVATED_GATES.items():
        if gate.factors() == gates:
            yield activation, False, _ONE, gate
            yield activation, True, gate, _ONE


def match(result: Expression, run: Run) -> Norm:
    factors = result.factors()
    divisors = [factor.of for factor in factors if isinstance(factor, Base)]
    names = [factor.parameter for factor in factors if isinstance(factor, Row) and factor.parameter]
    if len(divisors) != 1:
        raise Unproven(_NO_NORM)
    clamp = next((factor for factor in divisors[0].factors() if isinstance(factor, AtLeast)), None)
    if (eps := clamp.bound if clamp else float(divisors[0].coefficient())) < 0:
        raise Unproven(_NO_NORM)
    inverse = divisors[0] ** (-1 if clamp else -0.5)

    for (activation, gate_before_norm, before, after), kind, (weight, bias) in itertools.product(
        _gatings(result, run),
        ("l2_norm",) if clamp else ("rms_norm", "layer_norm"),
        itertools.permutations([*names, None, None], 2),
    ):
        h = Expression.of(Row()) * before
        plain = normalized(h, kind, eps, run.channels)
        # This term comes with the weight's factor and its offset, and no other term does.
        leading = h * inverse * after
        offset, scale, gain = Fraction(0), Fraction(1), _ONE
        if weight:
            offset = result.coefficient(leading)
            if clamp:
                scale = result.coefficient(leading * Expression.of(Row(weight)))
            gain = Expression.of(Row(weight)) * scale + offset
        if result == (plain * gain + (Expression.of(Row(bias)) if bias else 0)) * after:
            rounds = bool(names) and any(value == plain and tensor.dtype == run.x.dtype for tensor, value in run.steps)
            steps = Steps(kind, weight, bias, float(offset), float(scale), activation, gate_before_norm)
            return Norm(steps, eps, rounds)
    raise Unproven(_NO_NORM)
