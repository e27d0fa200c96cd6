"""Recognizes an activation, however it is spelled.

A run of elementwise ops on one tensor is multiplied out into a sum of products of that tensor and of curves such as
tanh. It is an activation if it has the same terms as that one's formula, and no others.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import torch
from torch.fx import Node

from fusejit.torch._compile.graph.nodes import (
    arguments_of,
    fake,
    is_copy,
    is_number,
    is_read_whole,
    is_tensor,
    name_of,
    reachable,
)
from fusejit.torch._recognize.algebra import Curve, Expression, Product, Row, Unproven

_MOST_NODES = 16
_MOST_TERMS = 8
_X = Expression.of(Row())


def _curve(function: str) -> Callable[[Expression], Expression]:
    return lambda u: Expression.of(Curve(function, u))


_tanh, _erf, _exp, _relu = map(_curve, ("tanh", "erf", "exp", "relu"))


def _sigmoid(u: Expression) -> Expression:
    return (_tanh(u * 0.5) + 1) * 0.5


def _gelu(u: Expression, approximate: str = "none") -> Expression:
    if approximate == "tanh":
        return u * (_tanh((u + u**3 * 0.044715) * math.sqrt(2 / math.pi)) + 1) * 0.5
    return u * (_erf(u * math.sqrt(0.5)) + 1) * 0.5


def _sum(a: Expression, b: Expression) -> Expression:
    """Terms that cancel do not vanish in floating point: (x + 1e7) - 1e7 is a way to round x."""
    coefficients = dict(a.terms)
    if any(coefficients.get(product, 0) * coefficient < 0 for product, coefficient in b.terms):
        raise Unproven
    return a + b


def _product(a: Expression, b: Expression) -> Expression:
    if not a.terms or not b.terms:  # a factor of 0 makes an infinity NaN
        raise Unproven
    return a * b


def _reciprocal(u: Expression) -> Expression:
    """Of a number, or of c + c * exp(v), which gives sigmoid(-v) / c."""
    constant = u.coefficient()
    if constant and not u.factors():
        return Expression.of(1 / constant)
    for factor in u.factors():
        if isinstance(factor, Curve) and factor.function == "exp" and u == (_exp(factor.of) + 1) * constant:
            return _sigmoid(factor.of * -1) * (1 / constant)
    raise Unproven


def _power(u: Expression, exponent: Expression) -> Expression:
    if exponent.factors() or exponent.coefficient() not in (1, 2, 3):
        raise Unproven
    return u ** int(exponent.coefficient())


_ACTIVATIONS = {
    "silu": _X * _sigmoid(_X),
    "gelu": _gelu(_X),
    "gelu_tanh": _gelu(_X, "tanh"),
    "quick_gelu": _X * _sigmoid(_X * 1.702),
    "sigmoid": _sigmoid(_X),
    "relu": _relu(_X),
    "relu2": _relu(_X) ** 2,
}
_CURVES: dict[str, Callable[..., Expression]] = {
    "sigmoid": _sigmoid,
    "tanh": _tanh,
    "erf": _erf,
    "exp": _exp,
    "silu": lambda u: u * _sigmoid(u),
    "gelu": _gelu,
    "relu": _relu,
}
_OPS: dict[str, Callable[..., Expression]] = _CURVES | {
    "add": _sum,
    "sub": lambda a, b: _sum(a, b * -1),
    "mul": _product,
    "div": lambda a, b: _product(a, _reciprocal(b)),
    "pow": _power,
    "neg": lambda u: u * -1,
    "reciprocal": _reciprocal,
}


class Activation(NamedTuple):
    name: str
    source: Node
    result: Node


def _is_step(node: Node) -> bool:
    return is_copy(node) or (name_of(node) in _OPS and is_read_whole(node))


def _formula(node: Node, known: dict[Node, Expression]) -> Expression:
    if is_copy(node):
        return known[node.all_input_nodes[0]]
    if not all(isinstance(each, Node) or (is_number(each) and math.isfinite(each)) for each in node.args):  # type: ignore[arg-type]
        raise Unproven
    operands = [known[each] if isinstance(each, Node) else Expression.of(each) for each in node.args[:2]]  # type: ignore[arg-type]
    keys = {"approximate": arguments_of(node)["approximate"]} if name_of(node) == "gelu" else {}
    return _OPS[name_of(node)](*operands, **keys)


def _formulas_after(source: Node) -> dict[Node, Expression]:
    """The nodes that are functions of `source` alone."""
    formulas = {source: _X}
    nearby = reachable(source, lambda node: [user for user in node.users if _is_step(user)], 4 * _MOST_NODES)
    for node in sorted(nearby[1:]):
        if len(formulas) > _MOST_NODES or not all(each in formulas for each in node.all_input_nodes):
            continue
        try:
            formula = _formula(node, formulas)
        except Unproven:
            continue
        if len(formula.terms) <= _MOST_TERMS:
            formulas[node] = formula
    return formulas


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


def _name_of(formula: Expression, source: Node) -> str | None:
    """No program can write sqrt(2 / pi) exactly, so a constant need only be right to the digits of the dtype."""
    precision = Fraction(1, 10 ** (15 if fake(source).dtype == torch.float64 else 6))
    return next((name for name, each in _ACTIVATIONS.items() if _is_formula(formula, each, precision)), None)


def activation_of(source: Node) -> Activation | None:
    """The longest that starts at `source`: x * sigmoid(x), and not its sigmoid."""
    for node, formula in reversed(_formulas_after(source).items()):
        if not is_copy(node) and (name := _name_of(formula, source)):
            return Activation(name, source, node)
    return None


def _sources_of(result: Node) -> list[Node]:
    nearby = reachable(result, lambda node: node.all_input_nodes if _is_step(node) else (), _MOST_NODES)
    return list(filter(is_tensor, nearby[1:]))


def activation_giving(result: Node) -> Activation | None:
    for source in _sources_of(result):
        if (formula := _formulas_after(source).get(result)) and (name := _name_of(formula, source)):
            return Activation(name, source, result)
    return None


def activation_around(curve: Node) -> Activation | None:
    """The longest that holds this node, if it is a curve such as a tanh."""
    if name_of(curve) not in _CURVES or not _is_step(curve):
        return None
    found = [each for each in map(activation_of, _sources_of(curve)) if each and not each.result < curve]
    return max(found, key=lambda each: each.result, default=None)
