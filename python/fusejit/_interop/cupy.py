"""CuPy as a framework."""

import math
from contextlib import AbstractContextManager
from typing import Any

import cupy

from fusejit._interop.framework import Framework, Shape, Tensor


class CuPy(Framework):
    def __init__(self) -> None:
        self.tensor_type = cupy.ndarray
        self.empty_like = lambda like: self.empty(like, like.shape, (), like.dtype.name)
        super().__init__()

    def to_capsule(self, tensor: Tensor) -> object:
        return tensor.__dlpack__(stream=-1)

    def gpu_of(self, x: Tensor) -> int:
        return int(x.__dlpack_device__()[1])

    def stream(self, device: int) -> int:
        return int(cupy.cuda.get_current_stream(device).ptr)

    def empty(self, like: Tensor, shape: Shape, strides: Shape, dtype: str) -> Tensor:
        dtype = "uint8" if dtype.startswith(("float8", "float4")) else dtype  # CuPy has neither
        with like.device:
            if not strides or math.prod(shape) == 0:
                return cupy.empty(shape, dtype)
            flat = cupy.empty(max(size * stride for size, stride in zip(shape, strides, strict=True)), dtype)
            return cupy.ndarray(shape, dtype, flat.data, [stride * flat.itemsize for stride in strides])

    def packed(self, tensor: Tensor) -> Tensor:
        return tensor if tensor.flags.c_contiguous else tensor.copy(order="C")

    def broadcast(self, tensor: Tensor, shape: Shape) -> Tensor:
        copy = self.empty(tensor, shape, (), tensor.dtype.name)
        copy[...] = tensor
        return copy

    def on_device(self, tensor: Tensor) -> AbstractContextManager[Any]:
        device: AbstractContextManager[Any] = tensor.device
        return device

    def default_rms_eps(self, x: Tensor) -> float:
        return 2.0**-52 if x.dtype.name == "float64" else 2.0**-23
