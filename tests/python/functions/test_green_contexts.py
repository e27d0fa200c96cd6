"""Calls on a part of a GPU, and in a context that is not the primary one."""

import ctypes

import pytest
import torch
import torch.nn.functional as F

import fusejit

from support.green_contexts import green_context


def driver_function(name, version, *parameters):
    address = ctypes.c_void_p()
    ctypes.CDLL("libcuda.so.1").cuGetProcAddress_v2(
        name.encode(), ctypes.byref(address), version, ctypes.c_uint64(0), None
    )
    return ctypes.CFUNCTYPE(ctypes.c_int, *parameters)(address.value)


@pytest.mark.gpu
@pytest.mark.parametrize("as_stream", [False, True])
@pytest.mark.parametrize("sms", [16, 64, 120])
def test_large_groups_and_wide_rows_run_in_a_green_context(sms, as_stream):
    images = torch.randn(1, 128, 512, 512, device="cuda", dtype=torch.bfloat16)
    rows = torch.randn(64, 65536, device="cuda", dtype=torch.bfloat16)
    nhwc = images.contiguous(memory_format=torch.channels_last)
    with green_context(sms, as_stream):
        got = [fusejit.group_norm(images, 32), fusejit.group_norm(nhwc, 32), fusejit.rms_norm(rows, eps=1e-6)]
    wanted = [F.group_norm(images.double(), 32)] * 2 + [F.rms_norm(rows.double(), [65536], eps=1e-6)]
    torch.testing.assert_close(got, [tensor.bfloat16() for tensor in wanted])


def test_an_op_follows_the_caller_into_a_context_of_its_own(device):
    op = fusejit.Op({"op": "rms_norm", "dtype": "f32", "shape": [-1, 16], "inputs": ["weight"]})
    x, weight = torch.randn(3, 16, device=device), torch.randn(16, device=device)
    wanted = op(x=x, weight=weight)["y"]
    y = torch.zeros_like(x)
    synchronize = driver_function("cuCtxSynchronize", 2000)
    synchronize()

    context = ctypes.c_void_p()
    create = driver_function("cuCtxCreate", 3020, ctypes.c_void_p, ctypes.c_uint, ctypes.c_int)
    assert create(ctypes.byref(context), 0, 0) == 0
    try:
        op(x=x, weight=weight, y=y)
        loads = fusejit.counters().memory_hits
        op(x=x, weight=weight, y=y)
        assert fusejit.counters().memory_hits == loads
        assert synchronize() == 0
    finally:
        driver_function("cuCtxPopCurrent", 4000, ctypes.c_void_p)(ctypes.byref(context))
    assert y.any()
    assert torch.equal(y, wanted)
