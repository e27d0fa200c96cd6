"""PyTorch as a framework."""

import functools
import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch

from fusejit import _native
from fusejit._interop import torch_state
from fusejit._interop.framework import Framework, Shape, Tensor
from fusejit._interop.subclasses import launch_on_plain
from fusejit._interop.torch_private import current_gpu, empty_strided_cuda
from fusejit._interop.torch_state import launch_forward_only, refuse_gradients


def dtype_named(name: str) -> torch.dtype:
    """Bytes stand for the 4-bit codes and the exponents that older releases have no type for."""
    return getattr(torch, name, torch.uint8)


_SMALL_FLOATS = {*map(dtype_named, ("float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "float4_e2m1fn_x2"))}


def new_empty(like: torch.Tensor, shape: Shape, strides: Shape, dtype: str) -> torch.Tensor:
    if strides:
        return like.new_empty_strided(shape, strides, dtype=dtype_named(dtype))
    return like.new_empty(shape, dtype=dtype_named(dtype))


class PyTorch(Framework):
    tensor_type = torch.Tensor
    empty = staticmethod(new_empty)
    launch_on_plain = staticmethod(launch_on_plain)
    plain_subclasses: set[type]

    def __init__(self) -> None:
        self.plain_subclasses = {torch.nn.Parameter}
        self.is_negated = torch.Tensor.is_neg
        self.storage_offset = torch.Tensor.storage_offset  # type: ignore[assignment]
        self.empty_like = torch.empty_like
        self.current_device = current_gpu
        super().__init__()
        self.repeat = torch_state.repeater(self.shortcuts.launch)

    def to_capsule(self, tensor: Tensor) -> object:
        tensor = tensor.detach()
        # Older releases export no fp8 or fp4. The native code finds the type of the bytes in the tensor's dtype.
        return torch.to_dlpack(tensor.view(torch.uint8) if tensor.dtype in _SMALL_FLOATS else tensor)  # type: ignore[attr-defined]

    def gpu_of(self, x: Tensor) -> int:
        if x.device.type != torch_state.GPU:
            where = "the CPU" if x.device.type == "cpu" else f"the device {x.device}"
            raise _native.ArgumentError(f"x is on {where}; it should be on an NVIDIA GPU")
        return int(x.device.index or 0)

    def stream(self, device: int) -> int:
        return int(torch.cuda.current_stream(device).cuda_stream)

    def allocator(self, shape: Shape, strides: Shape, dtype: str) -> Callable[[], Tensor] | None:
        allocate = current_gpu and empty_strided_cuda
        strides = strides or tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return allocate and functools.partial(allocate, shape, strides, dtype_named(dtype))

    def packed(self, tensor: Tensor) -> Tensor:
        return tensor.contiguous().resolve_neg()

    def broadcast(self, tensor: Tensor, shape: Shape) -> Tensor:
        return tensor.expand(shape)

    def on_device(self, tensor: Tensor) -> AbstractContextManager[Any]:
        return torch.cuda.device_of(tensor)

    def default_rms_eps(self, x: Tensor) -> float:
        return torch_state.default_rms_eps(x.dtype)

    def launch(self, prepared: _native.PreparedCall, arguments: dict[str, Any]) -> dict[str, Tensor]:
        return launch_forward_only(prepared.launch, self.native, arguments)

    def admit(self, arguments: dict[str, Any]) -> None:
        for name, value in arguments.items():
            if not isinstance(value, torch.Tensor):
                continue
            if cause := torch_state.why_not_memory(value):
                raise _native.ArgumentError(f"{name} {cause}; it should be a plain, dense tensor on an NVIDIA GPU")
            if not torch_state.handles_functions(type(value)):
                self.plain_subclasses.add(type(value))
        refuse_gradients(arguments)

    def exportable(self, name: str, tensor: Tensor) -> Tensor:
        self.admit({name: tensor})
        if tensor.is_neg():
            raise _native.ArgumentError(f"{name} is a negated view; with stream=, pass its resolve_neg()")
        return tensor.detach()

    def mark_written(self, tensor: Tensor) -> None:
        # A backward pass that saved the old values then fails, where it would otherwise be wrong.
        torch.autograd.graph.increment_version(tensor)
