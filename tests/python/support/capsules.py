"""DLPack capsules of host memory that claim to be on a GPU, as the fake driver's memory is."""

import ctypes

CUDA = 2
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_DEVICE_OFFSETS = {b"dltensor": 8, b"dltensor_versioned": 40}


def claim_gpu(capsule, gpu=0):
    name = _name_of(capsule)
    (ctypes.c_int32 * 2).from_address(_pointer_of(capsule, name) + _DEVICE_OFFSETS[name])[:] = CUDA, gpu
    return capsule
