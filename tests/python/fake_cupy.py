"""NumPy arrays that claim to be on a GPU, for the fake driver."""

import contextlib
import ctypes
from types import SimpleNamespace

import numpy as np

CUDA = 2
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
cuda = SimpleNamespace(get_current_stream=lambda device: SimpleNamespace(ptr=0))


class ndarray(np.ndarray):
    gpu = 0
    device = contextlib.nullcontext()

    def __dlpack_device__(self):
        return CUDA, self.gpu

    def __dlpack__(self, stream):
        capsule = np.asarray(self).__dlpack__()
        device = (ctypes.c_int32 * 2).from_address(_pointer_of(capsule, b"dltensor") + 8)
        device[:] = CUDA, self.gpu
        return capsule


def empty(shape, dtype):
    return np.zeros(shape, dtype).view(ndarray)
