"""Runs a forward() on a small input, and follows its arithmetic as algebra.

Sample values could not show that a module clamps at 60,000. Its ops do: any op that is no step of a norm ends the
trace, and so does any look at the input that could choose between formulas.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch.overrides import TorchFunctionMode

from fusejit._interop.torch_private import DisableTorchFunction, TorchDispatchMode
from fusejit.torch._patch.placement import CHANNEL, Indices, Placement
from fusejit.torch._recognize.algebra import Expression, Row, Unproven, X
from fusejit.torch._recognize.norms import GATE
from fusejit.torch._recognize.operations import Axes, Contents, OtherAxis, evaluate

OTHER_RESULT = "does not return one tensor of its input's shape and dtype"
_BY_SIZES = "chooses what to do by its input's sizes"
_COPIES = ("_to_copy", "clone")
_VIEWS = ("detach", "alias", "view", "_unsafe_view", "unsqueeze", "squeeze", "permute", "transpose", "t", "expand")
_NO_END = 2**63 - 1  # that of the slice `:`
# Every call that takes the kernel gives one of the answers that were tried.
_HARMLESS_QUERIES = ("dim", "ndim", "ndimension", "is_floating_point", "is_complex", "is_nested", "layout")
_DEVICE_QUERIES = ("device", "is_cuda", "is_cpu", "get_device", "cpu", "cuda")


class DependsOnDevice(Unproven):
    pass


class Trace:
    """One call of a forward(). `widths_vary` says that the result should hold for any size of the normalized axis."""

    def __init__(
        self,
        x: torch.Tensor,
        gate: torch.Tensor | None,
        parameters: dict[str, torch.Tensor],
        indices: Indices,
        *,
        widths_vary: bool,
    ) -> None:
        self.x, self.gate = x, gate
        self.channels = indices.sizes[CHANNEL]
        self.failure: Unproven | None = None  # kept, since the forward() may catch the exception
        self.steps: list[tuple[torch.Tensor, Expression]] = []  # which also keeps each storage from being reused
        self._indices, self._widths_vary = indices, widths_vary
        self._storages: dict[int, tuple[Expression, Placement]] = {}
        self._store(x, X, indices.of_input)
        if gate is not None:
            self._store(gate, GATE, indices.of_input)
        for name, tensor in parameters.items():
            self._store(tensor, Expression.of(Row(name)), indices.of_parameter(tensor.shape))
        self._given = set(self._storages)

    def follow(self, forward: Callable[..., object]) -> tuple[Expression, torch.dtype]:
        """The result's value and dtype. Raises Unproven, or whatever the forward() raises by itself."""
        try:
            with _Queries(self), _Arithmetic(self):
                y = forward(self.x) if self.gate is None else forward(self.x, self.gate)
        finally:
            if self.failure:
                raise self.failure
        if type(y) is not torch.Tensor:
            raise Unproven(OTHER_RESULT)
        if y.shape != self.x.shape:
            raise OtherAxis(OTHER_RESULT)
        value, axes, _ = self._contents_of(y)
        if axes != self._indices.of_input:
            raise OtherAxis
        return value, y.dtype

    def fail(self, failure: Unproven) -> NoReturn:
        self.failure = self.failure or failure
        raise failure

    def varying_axes(self, tensor: torch.Tensor) -> list[bool]:
        """For each axis, whether its size may differ from call to call."""
        if _storage(tensor) not in self._storages:
            return [True] * tensor.ndim
        fixed = () if self._widths_vary else self._indices.channels
        return [
            any(index not in fixed for index in run) if run else size > 1
            for run, size in zip(self._contents_of(tensor).axes, tensor.shape, strict=True)
        ]

    def step(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name = op.overloadpacket.__name__ if op.namespace == "aten" else str(op)
        if op._schema.is_mutable:
            if "out" in kwargs or (isinstance(args[0], torch.Tensor) and _storage(args[0]) in self._given):
                raise Unproven("writes into its input or a parameter")
            name = name.removesuffix("_")
        names = (argument.name for argument in op._schema.arguments)
        arguments = dict(zip(names, args, strict=False)) | kwargs
        if _is_view(name, arguments):
            self._contents_of(view := op(*args, **kwargs))
            return view

        given = {key: self._contents_of(each) if torch.is_tensor(each) else each for key, each in arguments.items()}
        values = [given["self"][:2]] if name in _COPIES else evaluate(name, given, (CHANNEL,))
        result = op(*args, **kwargs)
        for tensor, (value, axes) in zip(result if isinstance(result, tuple) else (result,), values, strict=False):
            self._store(tensor, value, axes)
            self.steps.append((tensor, value))
        return result

    def _store(self, tensor: torch.Tensor, value: Expression, axes: Axes) -> None:
        self._storages[_storage(tensor)] = value, self._indices.place(tensor, axes)

    def _contents_of(self, tensor: torch.Tensor) -> Contents:
        if _storage(tensor) not in self._storages:
            raise Unproven("uses a tensor that is neither its input nor a parameter")
        value, placement = self._storages[_storage(tensor)]
        return Contents(value, self._indices.find(tensor, placement), tensor.shape)


def _storage(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _is_view(name: str, arguments: dict[str, Any]) -> bool:
    """Whether the op shows all of a tensor's values, and does so at any size."""
    if name == "slice":
        return not arguments.get("start") and arguments.get("end") in (None, _NO_END) and arguments.get("step", 1) == 1
    if name == "squeeze":
        shape, axes = arguments["self"].shape, arguments.get("dim")
        if axes is None or any(shape[axis] != 1 for axis in (axes if isinstance(axes, list) else [axes])):
            raise Unproven(_BY_SIZES)
    return name in _VIEWS


def _keeps_all(index: object) -> bool:
    """PyTorch runs no op for a slice such as `:4096` that covers the sample."""
    parts = index if isinstance(index, tuple) else (index,)
    return all(part.stop is None for part in parts if isinstance(part, slice))


class _Arithmetic(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._trace = trace

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            with DisableTorchFunction():
                return self._trace.step(op, args, kwargs or {})
        except Unproven as failure:
            self._trace.fail(failure)


class _Size(int):
    """A size that differs from call to call. A forward() may pass the size on, but not decide by it."""

    trace: Trace

    @classmethod
    def of(cls, size: int, trace: Trace) -> "_Size":
        guarded = cls(size)
        guarded.trace = trace
        return guarded

    def _decide(self, *other: object) -> NoReturn:
        self.trace.fail(Unproven(_BY_SIZES))

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __bool__ = __mod__ = __floordiv__ = __hash__ = _decide

    def __mul__(self, other: Any) -> Any:
        product = int(self) * other
        return _Size.of(product, self.trace) if isinstance(product, int) else product

    __rmul__ = __mul__


class _Queries(TorchFunctionMode):
    """Watches what Python learns about the tensors."""

    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._trace = trace

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function.__self__ if function.__name__ == "__get__" else function, "__name__", "a property")
        names_device = name == "to" and any(
            isinstance(arg, str | torch.device) for arg in (*args, *(kwargs or {}).values())
        )
        if (name in _DEVICE_QUERIES or names_device) and self._trace.x.device.type == "cpu":
            self._trace.fail(DependsOnDevice("looks at its input's device"))
        if name == "__getitem__" and not _keeps_all(args[1]):
            self._trace.fail(Unproven("takes a slice, which is no step of a plain norm"))
        result = function(*args, **(kwargs or {}))
        if name in ("shape", "size", "numel"):
            return self._guarded(name, result, args, kwargs or {})
        first = result[0] if isinstance(result, tuple | list) and result else result
        if not (isinstance(first, torch.Tensor | torch.dtype | None) or name in _HARMLESS_QUERIES + _DEVICE_QUERIES):
            self._trace.fail(Unproven(f"looks at a tensor's {name}"))
        return result

    def _guarded(self, name: str, sizes: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        trace, varying = self._trace, self._trace.varying_axes(args[0])
        if name == "numel":
            return _Size.of(sizes, trace) if any(varying) else sizes
        shape = [_Size.of(size, trace) if varies else size for size, varies in zip(args[0].shape, varying, strict=True)]
        return shape[args[1] if len(args) > 1 else kwargs["dim"]] if isinstance(sizes, int) else torch.Size(shape)
