import contextlib
import functools

import pytest
import torch


@functools.cache
def _part_of_gpu(sms):
    """The context is never destroyed, since PyTorch's allocator remembers its streams."""
    if not hasattr(torch.cuda, "green_contexts") or torch.cuda.get_device_properties(0).multi_processor_count < sms:
        pytest.skip(f"needs a green context of {sms} SMs")
    part = torch.cuda.green_contexts.GreenContext.create(num_sms=sms, device_id=0)
    return part, part.Stream()


@contextlib.contextmanager
def green_context(sms, as_stream=False):
    """Work goes to so many SMs of the first GPU: their context is current, or else only its stream is."""
    part, stream = _part_of_gpu(sms)
    torch.cuda.synchronize()
    if as_stream:
        with torch.cuda.stream(stream):
            yield
        stream.synchronize()
        return
    part.set_context()
    try:
        yield
        torch.cuda.synchronize()
    finally:
        part.pop_context()
