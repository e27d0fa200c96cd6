"""Runs a forward() on a small input, and follows what it computes as algebra.

Sample values could not show that a module clamps at 60,000. Its ops do: any op that is no step of a norm ends the
run, and so does any look at the input that could choose between formulas.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from fusejit.torch._algebra import Expression, Row, Unproven, normalized

_OTHER_AXIS = "works on another axis than the last"
_SAME_VALUES = ("_to_copy", "clone", "detach", "alias", "view", "_unsafe_view", "unsqueeze", "squeeze")
_MOVING_AXES = ("permute", "transpose", "t")
_ELEMENTWISE: dict[str, Callable[..., Expression]] = {
    "add": lambda a, b, alpha=1: a + b * alpha,
    "sub": lambda a, b, alpha=1: a - b * alpha,
    "rsub": lambda a, b, alpha=1: b - a * alpha,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a * b**-1,
    "addcmul": lambda a, b, c, value=1: a + b * c * value,
    "neg": lambda a: a * -1,
    "reciprocal": lambda a: a**-1,
    "sqrt": lambda a: a**0.5,
    "rsqrt": lambda a: a**-0.5,
}
_REDUCTIONS = ("mean", "sum", "var", "std", "var_mean", "std_mean")
_NORMS = ("native_layer_norm", "_fused_rms_norm")
# Every call that takes the kernel gives one of the answers that were tried.
_HARMLESS_QUERIES = ("dim", "ndim", "ndimension", "is_floating_point", "is_complex", "is_nested", "layout")
_DEVICE_QUERIES = ("device", "is_cuda", "is_cpu", "get_device", "cpu", "cuda")


class DependsOnDevice(Unproven):
    pass


class Run:
    """One call of a forward(). `widths_vary` says that the result should hold for any size of the last axis."""

    def __init__(self, x: torch.Tensor, parameters: dict[str, torch.Tensor], *, widths_vary: bool) -> None:
        self.x = x
        self.widths_vary = widths_vary
        self.failure: Unproven | None = None  # kept, since the forward() may catch it
        self.steps: list[tuple[torch.Tensor, Expression]] = []  # it also keeps each storage from being used again
        self._values = {_storage(x): Expression.of(Row())}
        self._values |= {_storage(tensor): Expression.of(Row(name)) for name, tensor in parameters.items()}
        self._given = set(self._values)

    def follow(self, forward: Callable[[torch.Tensor], object]) -> Expression:
        """Raises Unproven, or whatever the forward() raises by itself."""
        try:
            with _Queries(self), _Arithmetic(self):
                y = forward(self.x)
        finally:
            if self.failure:
                raise self.failure
        if type(y) is not torch.Tensor or y.shape != self.x.shape or y.dtype != self.x.dtype:
            raise Unproven("does not return one tensor of its input's shape and dtype")
        return self._value_of(y)

    def fail(self, failure: Unproven) -> NoReturn:
        self.failure = self.failure or failure
        raise failure

    def step(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name = op.overloadpacket.__name__ if op.namespace == "aten" else str(op)
        if op._schema.is_mutable:
            if "out" in kwargs or (isinstance(args[0], torch.Tensor) and _storage(args[0]) in self._given):
                raise Unproven("writes into its input or a parameter")
            name = name.removesuffix("_")
        names = (argument.name for argument in op._schema.arguments)
        values = self._evaluate(name, dict(zip(names, args, strict=False)) | kwargs)
        result = op(*args, **kwargs)
        for tensor, value in zip(result if isinstance(result, tuple) else (result,), values, strict=False):
            self._check_shape(tensor, value)
            self._values[_storage(tensor)] = value
            self.steps.append((tensor, value))
        return result

    def _evaluate(self, name: str, arguments: dict[str, Any]) -> list[Expression]:
        """The values of the op's results. One that is left out cannot be used."""
        if name in _SAME_VALUES:
            return [self._value_of(arguments["self"])]
        if name == "pow" and not isinstance(arguments["exponent"], torch.Tensor):
            return [self._value_of(arguments["self"]) ** arguments["exponent"]]
        if name in _ELEMENTWISE and arguments.pop("rounding_mode", None) is None:
            rows = {operand.shape[:-1] for operand in arguments.values() if self._has_rows(operand)}
            if len(rows) > 1:
                raise Unproven(_OTHER_AXIS)
            return [_ELEMENTWISE[name](*map(self._value_of, arguments.values()))]
        if name in _REDUCTIONS:
            return self._reduce(name, arguments)
        if name in _NORMS and arguments.get("eps") is not None:
            if len(arguments["normalized_shape"]) != 1:
                raise Unproven("normalizes over several axes")
            value = normalized(self._row_of(arguments["input"]), name == "native_layer_norm", arguments["eps"])
            weight, bias = arguments.get("weight"), arguments.get("bias")
            return [
                value * self._value_of(1 if weight is None else weight) + self._value_of(0 if bias is None else bias)
            ]
        raise Unproven(_OTHER_AXIS if name in _MOVING_AXES else f"calls {name}, which is no step of a plain norm")

    def _reduce(self, name: str, arguments: dict[str, Any]) -> list[Expression]:
        tensor, width = arguments["self"], self.x.shape[-1]
        value = self._row_of(tensor)
        if [axis % tensor.ndim for axis in arguments.get("dim") or range(tensor.ndim)] != [tensor.ndim - 1]:
            raise Unproven(_OTHER_AXIS)
        if name in ("mean", "sum"):
            return [value.mean() * (width if name == "sum" else 1)]
        correction = arguments.get("correction")
        spread = value.variance() * width * Expression.of(width - (1 if correction is None else correction)) ** -1
        return [spread**0.5 if name.startswith("std") else spread, value.mean()]

    def _value_of(self, operand: Any) -> Expression:
        if not isinstance(operand, torch.Tensor):
            return Expression.of(operand)
        if _storage(operand) not in self._values:
            raise Unproven("uses a tensor that is neither its input nor a parameter")
        return self._values[_storage(operand)]

    def _row_of(self, tensor: torch.Tensor) -> Expression:
        if not (value := self._value_of(tensor)).varies():
            raise Unproven(_OTHER_AXIS)
        return value

    def _has_rows(self, operand: Any) -> bool:
        return isinstance(operand, torch.Tensor) and _depends_on_input(self._value_of(operand))

    def _check_shape(self, tensor: torch.Tensor, value: Expression) -> None:
        """Views keep the order of the rows, so equal counts mean that every value is still beside its own row."""
        width = self.x.shape[-1]
        rows = self.x.numel() // width if _depends_on_input(value) else 1
        if tensor.numel() != rows * (width if value.varies() else 1) or (value.varies() and tensor.shape[-1] != width):
            raise Unproven(_OTHER_AXIS)


def _storage(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _depends_on_input(value: Expression) -> bool:
    return any(not (isinstance(factor, Row) and factor.parameter) for factor in value.factors())


class _Arithmetic(TorchDispatchMode):
    def __init__(self, run: Run) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._run = run

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            with torch._C.DisableTorchFunction():
                return self._run.step(op, args, kwargs or {})
        except Unproven as failure:
            self._run.fail(failure)


class _Size(int):
    """A size that differs from call to call. A forward() may pass it on, but not decide by it."""

    run: Run

    @classmethod
    def of(cls, size: int, run: Run) -> "_Size":
        guarded = cls(size)
        guarded.run = run
        return guarded

    def _decide(self, *other: object) -> NoReturn:
        self.run.fail(Unproven("chooses what to do by its input's sizes"))

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __bool__ = __mod__ = __floordiv__ = __hash__ = _decide

    def __mul__(self, other: Any) -> Any:
        product = int(self) * other
        return _Size.of(product, self.run) if isinstance(product, int) else product

    __rmul__ = __mul__


class _Queries(TorchFunctionMode):
    """Watches what Python learns about the tensors."""

    def __init__(self, run: Run) -> None:
        super().__init__()
        self._run = run

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function.__self__ if function.__name__ == "__get__" else function, "__name__", "a property")
        names_device = name == "to" and any(
            isinstance(arg, str | torch.device) for arg in (*args, *(kwargs or {}).values())
        )
        if (name in _DEVICE_QUERIES or names_device) and self._run.x.device.type == "cpu":
            self._run.fail(DependsOnDevice("looks at its input's device"))
        result = function(*args, **(kwargs or {}))
        if name in ("shape", "size", "numel"):
            return self._guarded(name, result, args, kwargs or {})
        first = result[0] if isinstance(result, tuple | list) and result else result
        if not (isinstance(first, torch.Tensor | torch.dtype | None) or name in _HARMLESS_QUERIES + _DEVICE_QUERIES):
            self._run.fail(Unproven(f"looks at a tensor's {name}"))
        return result

    def _guarded(self, name: str, sizes: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        run, rank = self._run, args[0].ndim
        if name == "numel":
            return sizes if rank == 1 and not run.widths_vary else _Size.of(sizes, run)
        shape = [
            _Size.of(size, run) if axis < rank - 1 or run.widths_vary else size
            for axis, size in enumerate(args[0].shape)
        ]
        return shape[args[1] if len(args) > 1 else kwargs["dim"]] if isinstance(sizes, int) else torch.Size(shape)
