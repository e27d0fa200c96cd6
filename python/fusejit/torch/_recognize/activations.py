"""The kernels' activations as sums of products of x and of curves such as tanh, and which of them an expression is."""

import math
from collections.abc import Callable
from fractions import Fraction

from fusejit.torch._recognize.algebra import Curve, Expression, Product, X


def _curve(function: str) -> Callable[[Expression], Expression]:
    return lambda u: Expression.of(Curve(function, u))


_tanh, _erf, _exp, _relu = map(_curve, ("tanh", "erf", "exp", "relu"))


def _sigmoid(u: Expression) -> Expression:
    return (_tanh(u * 0.5) + 1) * 0.5


def _gelu(u: Expression, approximate: str = "none") -> Expression:
    if approximate == "tanh":
        return u * (_tanh((u + u**3 * 0.044715) * math.sqrt(2 / math.pi)) + 1) * 0.5
    return u * (_erf(u * math.sqrt(0.5)) + 1) * 0.5


ACTIVATIONS: dict[str, Callable[[Expression], Expression]] = {
    "silu": lambda u: u * _sigmoid(u),
    "gelu": _gelu,
    "gelu_tanh": lambda u: _gelu(u, "tanh"),
    "quick_gelu": lambda u: u * _sigmoid(u * 1.702),
    "sigmoid": _sigmoid,
    "relu": _relu,
    "relu2": lambda u: _relu(u) ** 2,
}
_OF_X = {name: formula(X) for name, formula in ACTIVATIONS.items()}
# By the names of ATen's ops.
CURVES: dict[str, Callable[..., Expression]] = {"tanh": _tanh, "erf": _erf, "exp": _exp} | {
    name: ACTIVATIONS[name] for name in ("sigmoid", "silu", "gelu", "relu")
}


def reciprocal(u: Expression) -> Expression:
    """Knows that 1 / (c + c * exp(v)) is sigmoid(-v) / c."""
    constant = u.coefficient()
    for factor in u.factors():
        if isinstance(factor, Curve) and factor.function == "exp" and u == (_exp(factor.of) + 1) * constant:
            return _sigmoid(factor.of * -1) * (1 / constant)
    return u**-1


def _is_formula(a: Expression, b: Expression, precision: Fraction, *, in_curve: bool = False) -> bool:
    """Only a constant inside a curve may be off, by this share. Outside, a changed one would hide an added term."""

    def same_factor(f: object, g: object) -> bool:
        if isinstance(f, Curve) and isinstance(g, Curve):
            return f.function == g.function and _is_formula(f.of, g.of, precision, in_curve=True)
        return f == g

    def same_product(p: Product, q: Product) -> bool:
        return len(p) == len(q) and all(any(m == n and same_factor(f, g) for f, m in p) for g, n in q)

    return len(a.terms) == len(b.terms) and all(
        any(abs(m - n) <= in_curve * precision * abs(n) and same_product(p, q) for p, m in a.terms) for q, n in b.terms
    )


def activation_in(formula: Expression, digits: int) -> str | None:
    """No program can write sqrt(2 / pi) exactly, so a constant need only be right to this many digits."""
    return next((name for name, each in _OF_X.items() if _is_formula(formula, each, Fraction(1, 10**digits))), None)
