"""The terms of docs/pointwise.md's expressions, over a graph's tensors."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import torch

from fusejit.torch._compile.graph.values import Value

DTYPES = {
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.int8: "int8",
    torch.int32: "int32",
    torch.int64: "int64",
    torch.bool: "bool",
    torch.float8_e4m3fn: "fp8_e4m3",
    torch.float8_e5m2: "fp8_e5m2",
}


class Table(NamedTuple):
    """A tensor that is looked into along some of its axes. Along the others it is read as any operand is."""

    value: Value
    axes: tuple[int, ...]


class Term:
    """A function and its arguments, which are terms and numbers but for these:

    read(Value), at(Table, fill, indices...), length(Table, axis), index(Run) and size(Run).
    """

    def __init__(self, function: str, *arguments: Any) -> None:
        self.function, self.arguments = function, arguments

    def parts(self) -> Iterator["Term"]:
        """With the term itself."""
        yield self
        for each in self.arguments:
            yield from each.parts() if isinstance(each, Term) else ()

    def leaves(self, function: str) -> list[Any]:
        """The first argument of each use of that function."""
        return [part.arguments[0] for part in self.parts() if part.function == function]

    def __add__(self, other: "Operand") -> "Term":
        return Term("add", self, other)

    def __sub__(self, other: "Operand") -> "Term":
        return Term("sub", self, other)

    def __mul__(self, other: "Operand") -> "Term":
        return Term("mul", self, other)

    def __neg__(self) -> "Term":
        return Term("neg", self)


Operand: TypeAlias = Term | float


def read(value: Value) -> Term:
    return Term("read", value)


def cast(operand: Operand, dtype: torch.dtype) -> Term:
    return Term(DTYPES[dtype], int(operand) if isinstance(operand, bool) else operand)


def less(a: Operand, b: Operand) -> Term:
    return Term("lt", a, b)


def where(condition: Operand, a: Operand, b: Operand) -> Term:
    return Term("where", condition, a, b)
