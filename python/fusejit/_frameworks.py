"""What differs between PyTorch and CuPy. Neither is imported until one of its tensors comes."""

import functools
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

from fusejit import _native

Tensor: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]


class Framework(ABC):
    tensor_type: type
    empty_like: Callable[[Tensor], Tensor]
    current_device: Callable[[], int] | None = None  # of a framework that has allocators

    def __init__(self) -> None:
        self.native = _native.Framework(self)
        self.shortcuts = _native.Shortcuts(self.native)

    @abstractmethod
    def to_capsule(self, tensor: Tensor) -> object:
        """A "dltensor" capsule, made without waiting for any stream."""

    @abstractmethod
    def stream(self, device: int) -> int:
        """The handle of the current stream."""

    @abstractmethod
    def empty(self, like: Tensor, shape: Shape, strides: Shape, dtype: str) -> Tensor:
        """On the device of `like`. Strides are in elements; none means packed."""

    @abstractmethod
    def packed(self, tensor: Tensor) -> Tensor:
        """The tensor itself, or a packed copy."""

    @abstractmethod
    def on_device(self, tensor: Tensor) -> AbstractContextManager[Any]:
        """Makes the tensor's GPU current."""

    def allocator(self, shape: Shape, strides: Shape, dtype: str) -> Callable[[], Tensor] | None:
        """What allocates on the current device, if that is quicker than empty()."""
        return None

    def may_repeat(self, arguments: dict[str, Any]) -> bool:
        """Whether a shortcut may take the call, since the framework needs nothing from it but values."""
        return True

    def admit(self, arguments: dict[str, Any]) -> None:  # noqa: B027
        """Refuses a launch whose results the framework would misjudge."""

    def mark_written(self, tensor: Tensor) -> None:  # noqa: B027
        """For an output that the caller gave."""


class Torch(Framework):
    def __init__(self) -> None:
        import torch

        from fusejit._autograd import is_unobserved, refuse_gradients

        self._torch = torch
        self.tensor_type = torch.Tensor
        self.empty_like = torch.empty_like
        self.current_device = getattr(torch._C, "_cuda_getDevice", None)  # a CPU build has none
        self.may_repeat = is_unobserved  # type: ignore[method-assign]
        self.admit = refuse_gradients  # type: ignore[method-assign]
        super().__init__()

    def to_capsule(self, tensor: Tensor) -> object:
        return self._torch.to_dlpack(tensor.detach())  # type: ignore[attr-defined]

    def stream(self, device: int) -> int:
        return int(self._torch.cuda.current_stream(device).cuda_stream)

    def empty(self, like: Tensor, shape: Shape, strides: Shape, dtype: str) -> Tensor:
        if strides:
            return like.new_empty_strided(shape, strides, dtype=getattr(self._torch, dtype))
        return like.new_empty(shape, dtype=getattr(self._torch, dtype))

    def allocator(self, shape: Shape, strides: Shape, dtype: str) -> Callable[[], Tensor] | None:
        # What torch.compile's own code calls. It skips the dispatcher, but it is private, so it may go.
        allocate = getattr(self._torch._C._dynamo.guards, "_empty_strided_cuda", None)
        strides = strides or tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return allocate and functools.partial(allocate, shape, strides, getattr(self._torch, dtype))

    def packed(self, tensor: Tensor) -> Tensor:
        return tensor.contiguous()

    def on_device(self, tensor: Tensor) -> AbstractContextManager[Any]:
        return self._torch.cuda.device_of(tensor)

    def mark_written(self, tensor: Tensor) -> None:
        # A backward pass that saved the old values then fails, where it would otherwise be wrong.
        self._torch.autograd.graph.increment_version(tensor)


class CuPy(Framework):
    def __init__(self) -> None:
        import cupy

        self._cupy = cupy
        self.tensor_type = cupy.ndarray
        self.empty_like = lambda like: self.empty(like, like.shape, (), like.dtype.name)
        super().__init__()

    def to_capsule(self, tensor: Tensor) -> object:
        return tensor.__dlpack__(stream=-1)

    def stream(self, device: int) -> int:
        return int(self._cupy.cuda.get_current_stream(device).ptr)

    def empty(self, like: Tensor, shape: Shape, strides: Shape, dtype: str) -> Tensor:
        dtype = "uint8" if dtype.startswith("float8") else dtype  # CuPy has no fp8
        with like.device:
            if not strides or math.prod(shape) == 0:
                return self._cupy.empty(shape, dtype)
            flat = self._cupy.empty(max(size * stride for size, stride in zip(shape, strides, strict=True)), dtype)
            return self._cupy.ndarray(shape, dtype, flat.data, [stride * flat.itemsize for stride in strides])

    def packed(self, tensor: Tensor) -> Tensor:
        return tensor if tensor.flags.c_contiguous else tensor.copy(order="C")

    def on_device(self, tensor: Tensor) -> AbstractContextManager[Any]:
        device: AbstractContextManager[Any] = tensor.device
        return device


by_tensor_type: dict[type, Framework] = {}


def framework_of(x: Tensor) -> Framework:
    if framework := by_tensor_type.get(type(x)):
        return framework
    for module, name, adapter in (("torch", "Tensor", Torch), ("cupy", "ndarray", CuPy)):
        if isinstance(x, getattr(sys.modules.get(module), name, ())):
            return by_tensor_type.setdefault(type(x), adapter())
    found = "missing" if x is None else f"a {type(x).__module__}.{type(x).__qualname__}"
    raise _native.ArgumentError(f"x is {found}; it should be a PyTorch tensor or a CuPy array on an NVIDIA GPU")
