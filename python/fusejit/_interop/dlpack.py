"""Launches on any library's tensors, of which nothing is known but what DLPack tells."""

import datetime
import operator
from typing import Any

from fusejit import _native
from fusejit._interop.framework import Adapter, Tensor
from fusejit._interop.lookup import find_framework
from fusejit._names import CACHES, TENSORS

_DLPACK_GPUS = (2, 13)  # CUDA's own memory, and managed memory
_DLPACK_DEFAULT_STREAM = 1  # its name for the handle 0


class _Capsules(Adapter):
    tensor_type = type(datetime.datetime_CAPI)  # types.CapsuleType, from Python 3.13 on

    def to_capsule(self, tensor: Tensor) -> object:
        return tensor


_capsules = _native.Framework(_Capsules())


def _handle_of(stream: Any) -> int:
    found = stream
    if hasattr(stream, "__cuda_stream__"):
        _, found = stream.__cuda_stream__()
    # Otherwise as PyTorch and Paddle, CuPy, and Numba keep it. Numba's is a ctypes pointer, whose null is None.
    for attribute in ("cuda_stream", "ptr", "handle"):
        found = getattr(found, attribute, found)
    try:
        handle = operator.index(getattr(found, "value", found) or 0)
    except TypeError:
        handle = -1
    if not 0 <= handle < 2**64:
        raise _native.ArgumentError(f"stream is {stream!r}; it should be a CUDA stream, or its handle as an int")
    return handle


def _export(name: str, tensor: Tensor, stream: int) -> object:
    """The tensor's library makes `stream` wait for the work that it has queued."""
    if isinstance(tensor, _Capsules.tensor_type):
        return tensor
    if not hasattr(tensor, "__dlpack__"):
        raise _native.ArgumentError(f"{name} is a {type(tensor).__name__}; it should be a tensor that has __dlpack__()")
    if framework := find_framework(tensor):
        tensor = framework.exportable(name, tensor)
    try:
        if tensor.__dlpack_device__()[0] in _DLPACK_GPUS:
            return _capsule_of(tensor, stream or _DLPACK_DEFAULT_STREAM)
    except Exception as error:
        raise _native.ArgumentError(f"{name} cannot be read through DLPack: {error}") from error
    raise _native.ArgumentError(f"{name} is on the CPU or another kind of device; it should be on an NVIDIA GPU")


def _capsule_of(tensor: Tensor, stream: int) -> object:
    try:
        return tensor.__dlpack__(stream=stream)
    except BufferError:  # the first kind of capsule cannot say that a tensor is read-only
        return tensor.__dlpack__(stream=stream, max_version=(1, 0))


def launch_on_stream(prepared: _native.PreparedCall, arguments: dict[str, Any], stream: Any) -> dict[str, Tensor]:
    handle = _handle_of(stream)
    if arguments.get("x") is None:
        raise _native.ArgumentError("x is missing; it should be a tensor on an NVIDIA GPU")
    tensors = {name: value for name, value in arguments.items() if name in TENSORS and value is not None}
    capsules = {name: _export(name, tensor, handle) for name, tensor in tensors.items()}
    outputs = {name: tensors[name] for name in prepared.launch_on(_capsules, arguments | capsules, handle)}
    for tensor in (*outputs.values(), *(tensors[name] for name in CACHES if name in tensors)):
        if framework := find_framework(tensor):
            framework.mark_written(tensor)
    return outputs
