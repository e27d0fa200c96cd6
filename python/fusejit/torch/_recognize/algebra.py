"""Exact algebra on one row, so that any spelling of a norm comes out as the same expression.

An expression is a sum of products, multiplied out. So mean((x - mean(x))²) and mean(x²) - mean(x)² are equal.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

_HIGHEST_POWER = 4


class Unproven(Exception):
    """The code may compute something else than an op of ours. The message is a predicate, as "calls erfc"."""


@dataclass(frozen=True)
class Row:
    """Values along the normalized axis: the input's, or those of a named tensor."""

    name: Hashable = None


@dataclass(frozen=True)
class Curve:
    """A function such as tanh, of each value."""

    function: str
    of: "Expression"


@dataclass(frozen=True)
class Mean:
    of: "Product"


@dataclass(frozen=True)
class Base:
    """max(of, floor): one number for the row, which stays whole because it is clamped, divides or is under a root."""

    of: "Expression"
    floor: float = -math.inf


Factor: TypeAlias = Row | Curve | Mean | Base
Operand: TypeAlias = "Expression | Fraction | float"
Product: TypeAlias = frozenset[tuple[Factor, Fraction]]  # each factor with its power


def _exact(number: Fraction | float) -> Fraction:
    """1.0 / 24 stands for a twenty-fourth."""
    if isinstance(number, Fraction | int):
        return Fraction(number)
    if not isinstance(number, float) or not math.isfinite(number):
        raise Unproven("uses a number that is not a finite constant")
    simple = Fraction(number).limit_denominator(2**31)
    return simple if float(simple) == number else Fraction(number)


def _multiply(*products: Iterable[tuple[Factor, Fraction]]) -> Product:
    powers: dict[Factor, Fraction] = defaultdict(Fraction)
    for product in products:
        for factor, power in product:
            powers[factor] += power
    if not all(powers.values()):  # sqrt(a) / sqrt(a) is not 1 where a is negative or 0
        raise Unproven("divides a value by itself")
    return frozenset(powers.items())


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
        if self.varies() or abs(exponent) > _HIGHEST_POWER:
            raise Unproven(f"takes {'single values' if self.varies() else 'a statistic'} to the power {exponent:g}")
        if exponent == -1 and self.terms and not self.factors():
            return Expression.of(1 / self.coefficient())
        factor, base, power = self.as_power()
        return power_of(base, power * _exact(exponent)) * factor ** _exact(exponent)

    def as_power(self) -> tuple[Fraction, Base, Fraction]:
        """As factor * base ** power, with a positive factor."""
        for product, factor in self.terms if len(self.terms) == 1 else ():
            for base, power in product if len(product) == 1 else ():
                if factor > 0 and isinstance(base, Base):
                    return factor, base, power
        return Fraction(1), Base(self), Fraction(1)

    def at_least(self, bound: float) -> "Expression":
        """The bound moves under a root or a factor, which holds for a base that is never negative."""
        factor, base, power = self.as_power()
        if self.varies() or power < 0 or bound < 0:
            raise Unproven("calls clamp, which is no step of a plain norm")
        return power_of(Base(base.of, max(base.floor, float(bound / factor) ** float(1 / power))), power) * factor

    def mean(self) -> "Expression":
        terms = []
        for product, coefficient in self.terms:
            varying = frozenset(item for item in product if isinstance(item[0], Row | Curve))
            means = [(Mean(varying), Fraction(1))] if varying else []
            terms.append((_multiply(product - varying, means), coefficient))
        return Expression.sum_of(terms)

    def variance(self) -> "Expression":
        return (self**2).mean() - self.mean() ** 2

    def factors(self) -> set[Factor]:
        return {factor for product, _ in self.terms for factor, _ in product}

    def varies(self) -> bool:
        """Whether the value differs along the normalized axis."""
        return any(isinstance(factor, Row | Curve) for factor in self.factors())

    def coefficient(self, of: "Expression | None" = None) -> Fraction:
        """The constant term, or the multiple of `of` that the expression holds, judged by one term of `of`."""
        product, unit = next(iter(of.terms)) if of else (frozenset(), 1)
        return dict(self.terms).get(product, Fraction(0)) / unit


def power_of(base: Base, power: Fraction) -> Expression:
    return Expression.sum_of([(_multiply([(base, power)]), Fraction(1))])


X = Expression.of(Row())
