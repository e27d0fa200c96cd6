"""What each pointwise op of ATen computes, as a term: with PyTorch's type promotion, and its NaNs.

A result in f16 or bf16 is left in f32, since whether to round it depends on what reads it.
"""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.fx import Node

from fusejit.torch._compile.graph.nodes import (
    COPIES,
    arguments_of,
    bounds_of,
    fake,
    first,
    holds,
    is_number,
    is_tensor,
    name_of,
    operands_of,
)
from fusejit.torch._compile.graph.values import Value
from fusejit.torch._compile.patterns.terms import DTYPES, Operand, Term, cast, less, read, where


class _Unsupported(Exception):
    pass


def _is_code(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize == 1


def _times(x: Operand, factor: Operand) -> Operand:
    return x if is_number(factor) and factor == 1 else Term("mul", x, factor)


def _clamp(x: Term, low: Operand | None = None, high: Operand | None = None) -> Term:
    x = x if low is None else Term("maximum", x, low)
    return x if high is None else Term("minimum", x, high)


def _divide(x: Operand, y: Operand, rounding_mode: str | None = None) -> Term:
    """PyTorch's kernel multiplies by a number's reciprocal, and a later floor() can tell the difference."""
    if rounding_mode is not None:
        return Term(f"{rounding_mode}_div", x, y)
    return Term("div", x, y) if isinstance(y, Term) or y == 0 else Term("mul", x, 1 / y)


_SIMPLE_POWERS: dict[Any, Callable[[Term], Term]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: partial(Term, "sqrt"),
    -0.5: partial(Term, "rsqrt"),
    -1: partial(Term, "div", 1),
    -2: lambda x: Term("div", 1, x * x),
}


def _power(x: Term, exponent: Operand) -> Term:
    return _SIMPLE_POWERS[exponent](x) if exponent in _SIMPLE_POWERS else Term("pow", x, exponent)


def _softplus(x: Term, beta: float = 1, threshold: float = 20) -> Term:
    scaled = _times(x, beta)
    return where(less(threshold, scaled), x, _times(Term("log1p", Term("exp", scaled)), 1 / beta))


def _lerp(start: Term, end: Term, weight: Operand) -> Term:
    is_near_start = less(Term("abs", weight), 0.5)
    return where(is_near_start, start + (end - start) * weight, end - (end - start) * Term("sub", 1, weight))


def _hardsigmoid(x: Term) -> Term:
    return _clamp(x + 3, 0, 6) * (1 / 6)


_AS_THEY_ARE = (
    *("mul", "neg", "abs", "minimum", "maximum", "remainder", "fmod", "sqrt", "rsqrt", "exp", "exp2", "expm1", "erf"),
    *("log", "log2", "log10", "log1p", "sin", "cos", "tanh", "atan", "sigmoid", "silu"),
)
_TO_WHOLE = ("floor", "ceil", "round", "trunc")
# Each takes all of its op's arguments in the schema's order, with tensors and numbers in the result's dtype.
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{name: partial(Term, name) for name in _AS_THEY_ARE},
    **{name: partial(lambda name, x: Term(name, x), name) for name in _TO_WHOLE},
    **{f"bitwise_{name}": partial(Term, f"bit_{name}") for name in ("and", "or", "xor", "not")},
    "add": lambda x, y, alpha=1: Term("add", x, _times(y, alpha)),
    "sub": lambda x, y, alpha=1: Term("sub", x, _times(y, alpha)),
    "rsub": lambda x, y, alpha=1: Term("sub", y, _times(x, alpha)),
    "div": _divide,
    "floor_divide": partial(Term, "floor_div"),
    "reciprocal": partial(Term, "div", 1),
    "pow": _power,
    "addcmul": lambda x, a, b, value: x + _times(a * b, value),
    "addcdiv": lambda x, a, b, value: x + _times(Term("div", a, b), value),
    "fma": lambda a, b, c: Term("add", Term("mul", a, b), c),
    "lerp": _lerp,
    "sign": lambda x: Term("sub", less(0, x), less(x, 0)),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, high: _clamp(x, None, high),
    "hardtanh": _clamp,
    "relu": lambda x: _clamp(x, 0),
    "leaky_relu": lambda x, slope: where(less(0, x), x, x * slope),
    "_prelu_kernel": lambda x, slope: where(less(0, x), x, x * slope),
    "elu": lambda x, alpha, scale, inner: where(
        less(0, x), _times(x, scale), _times(Term("expm1", _times(x, inner)), alpha * scale)
    ),
    "gelu": lambda x, approximate: Term("gelu_tanh" if approximate == "tanh" else "gelu", x),
    "softplus": _softplus,
    "mish": lambda x: x * Term("tanh", Term("log1p", Term("exp", x))),
    "hardsigmoid": _hardsigmoid,
    "hardswish": lambda x: x * _hardsigmoid(x),
}
# These take their arguments in the common dtype, to which a number is rounded too.
_COMPARISONS: dict[str, Callable[..., Term]] = {
    **{name: partial(Term, name) for name in ("eq", "ne", "lt", "le")},
    "gt": lambda a, b: less(b, a),
    "ge": lambda a, b: Term("le", b, a),
    "isnan": lambda x: Term("ne", x, x),
    "isinf": lambda x: Term("eq", Term("abs", x), math.inf),
}
_LOGICAL = {f"logical_{name}": f"bit_{name}" for name in ("and", "or", "xor", "not")}
_FILLS = {"zeros": 0, "ones": 1, "full": None, "scalar_tensor": None}
_BATCH_NORMS = ("_native_batch_norm_legit_no_training", "cudnn_batch_norm", "native_batch_norm")


def _is_whole(operand: Any, depth: int = 4) -> bool:
    """Whether the graph shows that a real has no fraction."""
    if is_number(operand):
        return float(operand).is_integer()
    if not is_tensor(operand) or not fake(operand).is_floating_point():
        return is_tensor(operand)
    name = name_of(operand)
    if name in _TO_WHOLE or name in ("zeros_like", "full", "full_like"):
        return not operand.kwargs.get("decimals") and all(map(_is_whole, operand.args[1:]))
    keeps_it = operands_of(operand, "add") or name in (*COPIES, "view", "clamp", "clamp_min", "clamp_max")
    sources = [each for each in operand.args if is_tensor(each) or is_number(each)]
    return bool(keeps_it) and depth > 0 and all(_is_whole(each, depth - (name == "add")) for each in sources)


def _converted(result: Value, operand: Any, dtype: torch.dtype, *, rounds_numbers: bool = False) -> Any:
    """An argument of the result's op, as PyTorch's kernel gets it."""
    if operand is None or isinstance(operand, str):
        return operand
    if is_number(operand):
        if not dtype.is_floating_point:
            low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
            if not (low <= operand <= high and operand == int(operand)):
                raise _Unsupported
        number = float(operand) if dtype.is_floating_point else int(operand)
        return cast(number, dtype) if rounds_numbers else number
    if not is_tensor(operand):
        raise _Unsupported
    term, own = read(result.operand(operand)), fake(operand).dtype
    if own.is_floating_point and not dtype.is_floating_point and dtype != torch.bool and not _is_whole(operand):
        term = Term("trunc", term)
    return term if holds(dtype, own) else cast(term, dtype)


def _copy(result: Value) -> Term:
    source, dtype = first(result.node), fake(result.node).dtype
    if _is_code(dtype) and fake(source).dtype != dtype:
        # The kernels saturate. Whether PyTorch's cast does depends on its release and the device.
        _, low, high = bounds_of(source)
        if low is None or high is None or max(abs(low), abs(high)) > torch.finfo(dtype).max:
            raise _Unsupported
    if holds(torch.float32, dtype) and holds(torch.float32, fake(source).dtype):
        return read(result.operand(source))
    return _converted(result, source, dtype)  # type: ignore[no-any-return]


def _nan_to_num(result: Value, x: Node, *replacements: float | None) -> Term:
    dtype = fake(x).dtype
    term = value = read(result.operand(x))
    if not dtype.is_floating_point:
        return term
    largest = torch.finfo(dtype).max
    tests = (Term("ne", value, value), Term("eq", value, math.inf), Term("eq", value, -math.inf))
    for test, given, usual in zip(tests, replacements, (0.0, largest, -largest), strict=True):
        term = where(test, _converted(result, usual if given is None else given, dtype, rounds_numbers=True), term)
    return term


def _batch_norm(result: Value) -> Term:
    """For the first result of one that uses its running statistics."""
    given = arguments_of(first(result.node))
    eps: Any = given.get("eps", given.get("epsilon"))
    if result.node.args[1] != 0 or given.get("training") or not is_number(eps):
        raise _Unsupported

    def by_channel(name: str) -> Term:
        return read(Value(given[name], (result.axes[1],)))

    centered = read(result.operand(given["input"])) - by_channel("running_mean")
    term = centered * Term("rsqrt", by_channel("running_var") + eps)
    term = term * by_channel("weight") if given["weight"] else term
    return term + by_channel("bias") if given["bias"] else term


def _filled(result: Value, name: str, given: dict[str, Any]) -> Term:
    number = given.get("fill_value", given.get("s", _FILLS[name]))
    if not is_number(number):
        raise _Unsupported
    return _converted(result, number, fake(result.node).dtype, rounds_numbers=True)  # type: ignore[no-any-return]


def _term(result: Value) -> Term | None:
    node, name, dtype = result.node, name_of(result.node), fake(result.node).dtype
    if name == "getitem":
        return _batch_norm(result) if name_of(first(node)) in _BATCH_NORMS else None
    if name in COPIES:
        return _copy(result)
    if any(_is_code(fake(each).dtype) for each in (node, *node.all_input_nodes) if is_tensor(each)):
        return None
    given = arguments_of(node)
    arguments, convert = list(given.values()), partial(_converted, result)
    if (plain := name.removeprefix("new_").removesuffix("_like")) in _FILLS:
        return _filled(result, plain, given)
    if name in _COMPARISONS:
        values = [each.meta["val"] if is_tensor(each) else each for each in arguments]
        if not all(isinstance(each, torch.Tensor | int | float) for each in values):
            return None
        common = torch.result_type(values[0], values[-1])
        return _COMPARISONS[name](*(convert(each, common, rounds_numbers=True) for each in arguments))
    if name in _LOGICAL:
        return Term(_LOGICAL[name], *(convert(each, torch.bool) for each in arguments))
    if name in ("where", "masked_fill") and len(arguments) == 3:
        condition, *choices = arguments if name == "where" else (*arguments[1:], arguments[0])
        return where(convert(condition, torch.bool), *(convert(each, dtype, rounds_numbers=True) for each in choices))
    if name == "nan_to_num":
        return _nan_to_num(result, *arguments)
    # PyTorch's other kernels keep a number in f32.
    rounds = name in ("remainder", "fmod") or (
        name == "pow" and not (is_number(arguments[1]) and arguments[1] in _SIMPLE_POWERS)
    )
    return _arithmetic(_ARITHMETIC[name], [convert(each, dtype, rounds_numbers=rounds) for each in arguments], dtype)


def _arithmetic(formula: Callable[..., Term], operands: list[Any], dtype: torch.dtype) -> Term | None:
    try:
        inspect.signature(formula).bind(*operands)
    except TypeError:  # another overload, such as round() with decimals
        return None
    term = formula(*operands)
    functions = {part.function for part in term.parts()}
    if dtype.is_floating_point:
        is_untyped = term.function == "sub" and "lt" in functions  # sign() counts in integers
        return None if functions & {"floor_div", "trunc_div"} else (cast(term, dtype) if is_untyped else term)
    if term.function in _TO_WHOLE:
        return operands[0]  # type: ignore[no-any-return]
    return None if functions & {"pow", "div"} else cast(term, dtype)


_NAMES = {
    *COPIES,
    *_ARITHMETIC,
    *_COMPARISONS,
    *_LOGICAL,
    *("where", "masked_fill", "nan_to_num", "getitem"),
    *(form.format(name) for name in _FILLS for form in ("{}", "new_{}", "{}_like")),
}


def pointwise_term(result: Value) -> Term | None:
    """None unless the result's op is a pointwise one, with arguments that an expression can take."""
    try:
        return _term(result) if name_of(result.node) in _NAMES and fake(result.node).dtype in DTYPES else None
    except _Unsupported:
        return None
