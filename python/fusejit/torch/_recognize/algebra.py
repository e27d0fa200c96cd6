"""Exact algebra on one row, so that any spelling of a norm comes out as the same expression.

An expression is a sum of products, multiplied out. So mean((x - mean(x))²) and mean(x²) - mean(x)² are equal.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

_HIGHEST_POWER = 4


class Unproven(Exception):
    """The module may compute something else than a norm. The message follows the name of its class."""


@dataclass(frozen=True)
class Row:
    """Values along the normalized axis: the input's, or a parameter's."""

    parameter: str | None = None


@dataclass(frozen=True)
class Gate:
    """The values of the second input, or a function of them that is no product."""

    function: str | None = None


@dataclass(frozen=True)
class Mean:
    of: "Product"


@dataclass(frozen=True)
class Base:
    """One number for the row, which stays whole because it is under a root or divides."""

    of: "Expression"


@dataclass(frozen=True)
class AtLeast:
    """One number for the row, clamped from below."""

    of: "Expression"
    bound: float


@dataclass(frozen=True)
class Curve:
    """A function such as tanh, of each value."""

    function: str
    of: "Expression"


Factor: TypeAlias = Row | Gate | Curve | Mean | Base | AtLeast
Operand: TypeAlias = "Expression | Fraction | float"
Product: TypeAlias = frozenset[tuple[Factor, Fraction]]  # each factor with its power


def _exact(number: Fraction | float) -> Fraction:
    """1.0 / 24 stands for a twenty-fourth."""
    simple = Fraction(number).limit_denominator(2**31)
    return simple if float(simple) == number else Fraction(number)


def _multiply(*products: Iterable[tuple[Factor, Fraction]]) -> Product:
    powers: dict[Factor, Fraction] = defaultdict(Fraction)
    for product in products:
        for factor, power in product:
            powers[factor] += power
    return frozenset(item for item in powers.items() if item[1])


@dataclass(frozen=True)
class Expression:
    terms: frozenset[tuple[Product, Fraction]]  # each product with its coefficient

    @staticmethod
    def sum_of(terms: Iterable[tuple[Product, Fraction]]) -> "Expression":
        totals: dict[Product, Fraction] = defaultdict(Fraction)
        for product, coefficient in terms:
            totals[product] += coefficient
        return Expression(frozenset(item for item in totals.items() if item[1]))

    @staticmethod
    def of(value: "Operand | Factor") -> "Expression":
        if isinstance(value, Expression):
            return value
        if isinstance(value, Factor):
            return Expression.sum_of([(frozenset([(value, Fraction(1))]), Fraction(1))])
        return Expression.sum_of([(frozenset(), _exact(value))])

    def __add__(self, other: Operand) -> "Expression":
        return Expression.sum_of([*self.terms, *Expression.of(other).terms])

    def __sub__(self, other: Operand) -> "Expression":
        return self + Expression.of(other) * -1

    def __mul__(self, other: Operand) -> "Expression":
        terms = Expression.of(other).terms
        return Expression.sum_of((_multiply(a, b), m * n) for a, m in self.terms for b, n in terms)

    def __pow__(self, exponent: float) -> "Expression":
        if exponent in range(1, _HIGHEST_POWER + 1):
            return self if exponent == 1 else self * self ** (exponent - 1)
        if self.varies():
            raise Unproven(f"takes single values to the power {exponent:g}")
        if exponent == -1 and self.terms and not self.factors():
            return Expression.sum_of([(frozenset(), 1 / self.coefficient())])
        base = next(iter(self.factors()), None)
        powers = [power for product, scale in self.terms if scale == 1 for _, power in product]
        if not (isinstance(base, Base) and len(self.terms) == len(powers) == 1):
            base, powers = Base(self), [Fraction(1)]
        return Expression.sum_of([(_multiply([(base, powers[0] * _exact(exponent))]), Fraction(1))])

    def mean(self) -> "Expression":
        terms = []
        for product, coefficient in self.terms:
            varying = frozenset(item for item in product if isinstance(item[0], Row | Gate | Curve))
            means = [(Mean(varying), Fraction(1))] if varying else []
            terms.append((_multiply(product - varying, means), coefficient))
        return Expression.sum_of(terms)

    def variance(self) -> "Expression":
        return (self**2).mean() - self.mean() ** 2

    def length(self, channels: int) -> "Expression":
        return ((self**2).mean() * channels) ** 0.5

    def factors(self) -> set[Factor]:
        return {factor for product, _ in self.terms for factor, _ in product}

    def varies(self) -> bool:
        """Whether it differs along the normalized axis."""
        return any(isinstance(factor, Row | Gate | Curve) for factor in self.factors())

    def coefficient(self, of: "Expression | None" = None) -> Fraction:
        """That of the one product in `of`, or else the constant term."""
        ((product, _),) = (of or Expression.of(1)).terms
        return dict(self.terms).get(product, Fraction(0))


# By the kernels' name of the activation.
ACTIVATED_GATES = {name: Expression.of(Gate(name)) for name in ("sigmoid", "gelu", "gelu_tanh")}
ACTIVATED_GATES["silu"] = Expression.of(Gate()) * ACTIVATED_GATES["sigmoid"]


def normalized(x: Expression, kind: str, eps: float, channels: int) -> Expression:
    """The op's value before its weight and bias. An L2 norm clamps, as PyTorch's normalize() does."""
    if kind == "l2_norm":
        return x * Expression.of(AtLeast(x.length(channels), eps)) ** -1
    if kind == "layer_norm":
        return (x - x.mean()) * (x.variance() + eps) ** -0.5
    return x * ((x**2).mean() + eps) ** -0.5
