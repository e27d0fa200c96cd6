"""What each ATen op computes, as algebra on one row.

The algebra holds for a whole tensor only if each op joins values of the same row and channel, so axes are followed too.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from fusejit.torch._recognize.activations import CURVES, reciprocal
from fusejit.torch._recognize.algebra import Expression, Unproven

# For each axis of a tensor, the indices of the input that the axis runs over, outermost first. An axis of size 1, or
# one that only repeats values, has none.
Axes: TypeAlias = Sequence[tuple[Hashable, ...]]


class OtherAxis(Unproven):
    def __init__(self, message: str = "mixes rows, or works on another axis") -> None:
        super().__init__(message)


class Contents(NamedTuple):
    """What a tensor holds."""

    value: Expression
    axes: Axes
    shape: Sequence[Any]


def _sum(a: Expression, b: Expression) -> Expression:
    """Terms that cancel do not vanish in floating point: (x + 1e7) - 1e7 is a way to round x."""
    coefficients = dict(a.terms)
    if any(coefficients.get(product, 0) * coefficient < 0 for product, coefficient in b.terms):
        raise Unproven("subtracts a term that it has added")
    return a + b


def _product(a: Expression, b: Expression | float) -> Expression:
    if not (product := a * b).terms:  # a factor of 0 makes an infinity NaN
        raise Unproven("multiplies by 0")
    return product


def _scaled(a: Expression, factor: Expression | int) -> Expression:
    return _product(a, factor) if a.terms else a


def _quotient(a: Expression, b: Expression, rounding_mode: str | None = None) -> Expression:
    if rounding_mode is not None:
        raise Unproven("calls div with a rounding mode, which is no step of a plain norm")
    return _product(a, reciprocal(b))


def _power(a: Expression, exponent: Expression) -> Expression:
    if exponent.factors():
        raise Unproven("calls pow with a tensor as the exponent")
    return reciprocal(a) if exponent.coefficient() == -1 else a ** float(exponent.coefficient())


def _clamp(a: Expression, low: Expression | None = None, high: Expression | None = None) -> Expression:
    if low is None or low.factors() or high is not None:
        raise Unproven("calls clamp, which is no step of a plain norm")
    return a.at_least(float(low.coefficient()))


# Each takes the op's arguments in the order of its schema.
ELEMENTWISE: dict[str, Callable[..., Expression]] = CURVES | {
    "add": lambda a, b, alpha=1: _sum(a, _scaled(b, alpha)),
    "sub": lambda a, b, alpha=1: _sum(a, _scaled(b, alpha) * -1),
    "rsub": lambda a, b, alpha=1: _sum(b, _scaled(a, alpha) * -1),
    "addcmul": lambda a, b, c, value=1: _sum(a, _product(_product(b, c), value)),
    "mul": _product,
    "div": _quotient,
    "pow": _power,
    "neg": lambda a: a * -1,
    "reciprocal": reciprocal,
    "sqrt": lambda a: a**0.5,
    "rsqrt": lambda a: a**-0.5,
    "clamp": _clamp,
    "clamp_min": _clamp,
}
REDUCTIONS = ("mean", "sum", "var", "std", "var_mean", "std_mean", "norm", "linalg_vector_norm")
_NORMS = ("native_layer_norm", "_fused_rms_norm")


def _broadcast(operands: Iterable[Axes]) -> Axes:
    result: Axes = []
    for axes in operands:
        rank = max(len(result), len(axes))
        pairs = list(zip(*([*[()] * (rank - len(each)), *each] for each in (result, axes)), strict=True))
        if any(first and second and first != second for first, second in pairs):
            raise OtherAxis
        result = [first or second for first, second in pairs]
    return result


def reduced_axes(arguments: Mapping[str, Any], rank: int) -> list[int]:
    return sorted({axis % rank for axis in arguments.get("dim") or range(rank)}) if rank else []


def _width(x: Contents, over: Sequence[int], channels: tuple[Hashable, ...]) -> int:
    """Of a reduction, which must cover each channel once, and nothing else."""
    if not isinstance(width := math.prod(x.shape[axis] for axis in over), int):
        raise Unproven("reduces a size that is not fixed")
    repeats = any(x.shape[axis] != 1 and not x.axes[axis] for axis in over)
    if repeats or not x.value.varies() or tuple(index for axis in over for index in x.axes[axis]) != channels:
        raise OtherAxis
    return width


def _reduction(name: str, arguments: Mapping[str, Any], width: int) -> list[Expression]:
    value = arguments["self"].value
    if name in ("mean", "sum"):
        return [value.mean() * (width if name == "sum" else 1)]
    if name.endswith("norm"):
        return [((value**2).mean() * width) ** 0.5]
    correction = arguments.get("correction", arguments.get("unbiased"))
    count = Expression.of(width) - (1 if correction is None else correction)
    spread = value.variance() * width * count**-1
    return [spread**0.5 if name.startswith("std") else spread, value.mean()]


def _norm(name: str, arguments: Mapping[str, Any]) -> Expression:
    x: Expression = arguments["input"].value
    weight, bias = (_operand(arguments.get(each)) for each in ("weight", "bias"))
    h = x - x.mean() if name == "native_layer_norm" else x
    normalized: Expression = h * ((h**2).mean() + arguments["eps"]) ** -0.5 * (weight or 1) + (bias or 0)
    return normalized


def _operand(argument: Any) -> Any:
    if isinstance(argument, Contents):
        return argument.value
    return argument if argument is None or isinstance(argument, str) else Expression.of(argument)


def evaluate(name: str, arguments: Mapping[str, Any], channels: tuple[Hashable, ...]) -> list[tuple[Expression, Axes]]:
    """The values and axes of the op's first results. `arguments` has Contents for each tensor. Raises Unproven."""
    axes = _broadcast(each.axes for each in arguments.values() if isinstance(each, Contents))
    if name in ELEMENTWISE:
        return [(ELEMENTWISE[name](*map(_operand, arguments.values())), axes)]
    if name in REDUCTIONS and arguments.get("ord", arguments.get("p", 2)) == 2:
        over = reduced_axes(arguments, len(axes))
        values = _reduction(name, arguments, _width(arguments["self"], over, channels))
        left = [() if i in over else run for i, run in enumerate(axes) if arguments.get("keepdim") or i not in over]
        return [(value, left) for value in values]
    if name in _NORMS and arguments.get("eps") is not None:
        if len(arguments["normalized_shape"]) != 1:
            raise Unproven("normalizes over several axes")
        _width(arguments["input"], [-1], channels)
        return [(_norm(name, arguments), axes)]
    raise Unproven(f"calls {name}, which is no step of a plain norm")
