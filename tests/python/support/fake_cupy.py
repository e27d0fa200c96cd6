"""NumPy arrays that claim to be on a GPU, for the fake driver."""

import contextlib
from types import SimpleNamespace

import numpy as np

from support.capsules import CUDA, claim_gpu

int8 = np.int8
cuda = SimpleNamespace(get_current_stream=lambda device: SimpleNamespace(ptr=0))


class ndarray(np.ndarray):
    gpu = 0
    device = contextlib.nullcontext()

    def __dlpack_device__(self):
        return CUDA, self.gpu

    def __dlpack__(self, stream):
        return claim_gpu(np.asarray(self).__dlpack__(), self.gpu)


def empty(shape, dtype):
    return np.zeros(shape, dtype).view(ndarray)
