"""Which framework a tensor belongs to. None is imported until one of its tensors comes."""

import functools
import sys

from fusejit import _native
from fusejit._interop.framework import Framework, Tensor


@functools.cache
def pytorch() -> Framework:
    from fusejit._interop.pytorch import PyTorch

    return PyTorch()


@functools.cache
def _cupy() -> Framework:
    from fusejit._interop.cupy import CuPy

    return CuPy()


by_tensor_type: dict[type, Framework] = {}


def find_framework(x: Tensor) -> Framework | None:
    if framework := by_tensor_type.get(type(x)):
        return framework
    for module, name, adapter in (("torch", "Tensor", pytorch), ("cupy", "ndarray", _cupy)):
        if isinstance(x, getattr(sys.modules.get(module), name, ())):
            return by_tensor_type.setdefault(type(x), adapter())
    return None


def framework_of(x: Tensor) -> Framework:
    if framework := by_tensor_type.get(type(x)) or find_framework(x):
        return framework
    found = "missing" if x is None else f"a {type(x).__module__}.{type(x).__qualname__}"
    advice = ". A fusejit.Op takes it, with stream= and every output passed in" if hasattr(x, "__dlpack__") else ""
    raise _native.ArgumentError(f"x is {found}; it should be a PyTorch tensor or a CuPy array on an NVIDIA GPU{advice}")
