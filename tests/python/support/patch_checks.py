"""Holds one call of a patched module to the unpatched module's."""

import copy

import torch

from fusejit.torch import patch, usage

# An original rounds values of order 1 several times, and its bias may then cancel them.
TOLERANCES = {
    torch.float32: {"rtol": 1e-5, "atol": 1e-5},
    torch.float16: {"rtol": 2e-3, "atol": 2e-3},
    torch.bfloat16: {"rtol": 1.6e-2, "atol": 1.6e-2},
}


def patched_copy(original):
    module = copy.deepcopy(original)
    assert patch(module).skipped == {}
    return module


def compiled(module):
    torch.compiler.reset()
    return torch.compile(module, backend="aot_eager", fullgraph=True, dynamic=True)


def assert_same_on_the_kernel(original, module, *args, wrap=lambda module: module, precision=None, **kwargs):
    """`precision` is the coarsest dtype that the original rounds to, if that is not the result's."""
    usage(module, reset=True)
    want, call = original(*args, **kwargs), wrap(module)
    for got in (call(*args, **kwargs), call(*args, **kwargs)):  # the second takes a shorter way
        assert (got.dtype, got.shape, got.stride()) == (want.dtype, want.shape, want.stride()), (
            got.dtype,
            got.stride(),
        )
        torch.testing.assert_close(got, want, **TOLERANCES[precision or want.dtype])
    assert usage(module).reasons == {}, usage(module)
    assert usage(module).kernel_calls > 0


def assert_left_to_pytorch(words, original, module, *args, **kwargs):
    usage(module, reset=True)
    assert torch.equal(module(*args, **kwargs), original(*args, **kwargs))
    assert [words in reason for reason in usage(module).reasons] == [True], usage(module)
