"""The expressions of docs/pointwise.md. Reals stay as wide as the tensors that are passed, and at least f32."""

import ast
import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.nn import functional

from torch_reference.dtypes import DTYPES


def _by_integers(divide: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    return lambda a, b: divide(a, b) if a.is_floating_point() else divide(a, b + (b == 0)) * (b != 0)


_OF_REALS: dict[str, Callable[..., torch.Tensor]] = {
    **{name: getattr(torch, name) for name in ("div", "pow", "sqrt", "rsqrt", "exp", "exp2", "expm1", "erf", "sin")},
    **{name: getattr(torch, name) for name in ("log", "log2", "log10", "log1p", "cos", "tanh", "atan", "sigmoid")},
    **{name: getattr(torch, name) for name in ("floor", "ceil", "round", "trunc")},
    "silu": functional.silu,
    "gelu": lambda x: x * torch.erfc(-x * 0.5**0.5) / 2,
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
}
_OF_NUMBERS: dict[str, Callable[..., torch.Tensor]] = {
    **{name: getattr(torch, name) for name in ("add", "sub", "mul", "neg", "abs", "minimum", "maximum")},
    **{name: _by_integers(getattr(torch, name)) for name in ("remainder", "fmod")},
    **{f"{mode}_div": _by_integers(functools.partial(torch.div, rounding_mode=mode)) for mode in ("floor", "trunc")},
}
_OF_ANY: dict[str, Callable[..., torch.Tensor]] = {
    **{name: getattr(torch, name) for name in ("eq", "ne", "lt", "le")},
    **{f"bit_{name}": getattr(torch, f"bitwise_{name}") for name in ("and", "or", "xor", "not")},
}


def _wide(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_floating_point:
        return dtype if dtype == torch.float64 else torch.float32
    return torch.int32 if dtype == torch.int8 else dtype


class _Evaluation:
    def __init__(self, tensors: Mapping[str, torch.Tensor], like: torch.Tensor) -> None:
        self.names: dict[str, Any] = {"inf": float("inf"), "nan": float("nan"), **tensors}
        self._like = like

    def of(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Name):
            return self.names[node.id]
        if isinstance(node, ast.UnaryOp):
            return -self.of(node.operand)
        if not isinstance(node, ast.Call):
            return ast.literal_eval(node)
        name, arguments = ast.unparse(node.func), [self.of(each) for each in node.args]
        if name in DTYPES:
            return self._cast(arguments[0], DTYPES[name])
        for functions, least in ((_OF_REALS, torch.float32), (_OF_NUMBERS, torch.int32), (_OF_ANY, torch.bool)):
            if name in functions:
                return functions[name](*self._alike(arguments, least))
        return getattr(self, f"_{name}")(*arguments)

    def _alike(self, values: list[Any], least: torch.dtype = torch.bool) -> list[torch.Tensor]:
        def dtype_of(value: Any) -> torch.dtype:
            if isinstance(value, torch.Tensor):
                return _wide(value.dtype)
            return torch.float32 if isinstance(value, float) else (torch.int32 if abs(value) < 2**31 else torch.int64)

        dtype = functools.reduce(torch.promote_types, map(dtype_of, values), least)
        exact = {float: torch.float64, int: torch.int64}
        return [
            torch.as_tensor(each, dtype=exact.get(type(each)), device=self._like.device).to(dtype) for each in values
        ]

    def _cast(self, value: Any, dtype: torch.dtype) -> torch.Tensor:
        (wide,) = self._alike([value], torch.float64 if dtype == torch.float64 else torch.bool)
        if dtype.is_floating_point and dtype.itemsize == 1:
            wide = wide.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)
        elif wide.is_floating_point() and not dtype.is_floating_point and dtype != torch.bool:
            low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
            rounded = wide.double().nan_to_num(0).round().clamp(min=low)
            return torch.where(rounded < high, rounded.to(dtype), high)
        return wide.to(dtype)

    def _where(self, condition: Any, *choices: Any) -> torch.Tensor:
        chosen, other = self._alike(list(choices))
        return torch.where(self._cast(condition, torch.bool), chosen, other)

    def _amax(self, value: torch.Tensor) -> torch.Tensor:
        return self._alike([value])[0].abs().amax(-1, keepdim=True)

    def _size(self, axis: int) -> torch.Tensor:
        return self._cast(self._like.shape[axis], torch.int64)

    def _length(self, table: torch.Tensor, axis: int) -> torch.Tensor:
        return self._cast(table.shape[axis], torch.int64)

    def _index(self, axis: int) -> torch.Tensor:
        places = torch.arange(self._like.shape[axis], device=self._like.device)
        return places.view(-1, *[1] * (self._like.ndim - 1 - axis))

    def _at(self, table: torch.Tensor, fill: Any, *indices: Any) -> torch.Tensor:
        count, (wide,) = len(indices), self._alike([table])
        pairs = [(self._cast(each, torch.int64), size) for each, size in zip(indices, table.shape, strict=False)]
        inside = functools.reduce(torch.logical_and, [(each >= 0) & (each < size) for each, size in pairs])
        others = [self._index(axis) % size for axis, size in enumerate(table.shape[count:])]
        entries = wide[(*(each.clamp(0, size - 1) for each, size in pairs), *others)]
        return torch.where(inside, entries, self._cast(fill, wide.dtype))


def evaluate(text: str, tensors: Mapping[str, torch.Tensor], like: torch.Tensor) -> dict[str, torch.Tensor]:
    """The result as "y", in the shape of `like`, and any "scale"."""
    evaluation = _Evaluation(tensors, like)
    for statement in ast.parse(text.strip()).body:
        assert isinstance(statement, ast.Assign | ast.Expr)
        value = evaluation.of(statement.value)
        evaluation.names |= {ast.unparse(statement.targets[0]): value} if isinstance(statement, ast.Assign) else {}
    return {"y": value.expand(like.shape)} | ({"scale": evaluation.names["scale"]} if "amax(" in text else {})
