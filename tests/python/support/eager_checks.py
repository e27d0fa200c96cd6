"""Holds a compiled function to eager PyTorch: in value, dtype, strides, aliasing and peak memory."""

import contextlib

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

# Against float64: our error <= MARGIN * eager PyTorch's error + LEAST_ERROR * the result's norm.
MARGIN, LEAST_ERROR = 2.0, 2e-5
SMALL_TENSORS = 4096  # bytes, for a call's copies of its parameters and tables


class Mismatch(AssertionError):
    def __init__(self, aspect, detail):
        super().__init__(f"{aspect}: {detail}")
        self.aspect = aspect


class InFloat64(TorchDispatchMode):
    """Runs every op in float64, and so skips every rounding."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        args, kwargs = tree_map_only(torch.dtype, widest, (args, kwargs or {}))
        return op(*args, **kwargs)


def widest(dtype):
    return torch.float64 if dtype.is_floating_point else torch.complex128 if dtype.is_complex else dtype


def tensors_in(values):
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor)]


def copied(inputs, dtype_for=lambda dtype: dtype):
    """With the same strides and offsets. Those that shared memory still do."""
    memories = {}

    def copy(x):
        key = x.untyped_storage().data_ptr()
        if key not in memories:
            memories[key] = x.as_strided([x.untyped_storage().nbytes() // x.itemsize], [1], 0).to(
                dtype_for(x.dtype), copy=True
            )
        return memories[key].as_strided(x.shape, x.stride(), x.storage_offset()).detach()

    return tree_map_only(torch.Tensor, copy, inputs)


def peak_memory(run, device):
    """In bytes, above what was in use before."""
    if device != "cpu":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run()
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        run()
    used = peak = 0
    for event in sorted(profile.kineto_results.events(), key=lambda event: event.start_ns()):
        used += event.nbytes() if event.name() == "[memory]" else 0
        peak = max(peak, used)
    return peak


def _sharing(tensors):
    """For each tensor, the first that shows the same memory, and how far apart the two start."""
    firsts = {}
    for place, x in enumerate(tensors):
        first = firsts.setdefault(x.untyped_storage().data_ptr() or -place, place)
        yield first, x.data_ptr() - tensors[first].data_ptr()


def compare_values(got, eager, exact, where):
    if not eager.is_floating_point():
        if not torch.equal(got, eager):
            raise Mismatch("value", f"{where} differs")
        return
    got, eager, exact = (each.double() for each in (got, eager, exact))
    known = eager.isfinite() & exact.isfinite()
    lost = eager.isnan() & exact.isnan() & ~got.isnan()
    ours, theirs = ((each - exact)[known].norm() for each in (got, eager))
    if lost.any() or not ours <= MARGIN * theirs + LEAST_ERROR * exact[known].norm():
        raise Mismatch("value", f"{where} is off by {ours:.3g}, and by {theirs:.3g} in eager PyTorch")


def compare_layouts(got, eager, where):
    if (got.dtype, got.shape) != (eager.dtype, eager.shape):
        raise Mismatch("dtype", f"{where} is {got.dtype} {got.shape}, and not {eager.dtype} {eager.shape}")
    if got.numel() and any(
        size > 1 and a != b for size, a, b in zip(got.shape, got.stride(), eager.stride(), strict=True)
    ):
        raise Mismatch("strides", f"{where} has {got.stride()}, and not {eager.stride()}")


@torch.no_grad()
def assert_as_eager(call, function, inputs, *, memory=True):
    """The inputs count among the results, since the function may write into them."""

    def results_of(run, own, mode=contextlib.nullcontext):
        with mode():
            return tensors_in((own, run(*own)))

    eager, exact = results_of(function, copied(inputs)), results_of(function, copied(inputs, widest), InFloat64)
    for _ in range(2):  # the second call takes a shorter way
        got = results_of(call, copied(inputs))
        for place, (ours, theirs, want) in enumerate(zip(got, eager, exact, strict=True)):
            compare_layouts(ours, theirs, f"tensor {place}")
            compare_values(ours, theirs, want, f"tensor {place}")
        if list(_sharing(got)) != list(_sharing(eager)):
            raise Mismatch("aliasing", f"{list(_sharing(got))}, and not {list(_sharing(eager))}")
    if memory:
        device = tensors_in(inputs)[0].device.type
        ours, theirs = (
            peak_memory(lambda run=run, own=own: run(*own), device)
            for run, own in ((call, copied(inputs)), (function, copied(inputs)))
        )
        if ours > theirs + SMALL_TENSORS:
            raise Mismatch("memory", f"it takes {ours} bytes, and eager PyTorch {theirs}")
