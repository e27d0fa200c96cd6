"""Inputs for rotations and caches, and short forms of the reference in float64."""

import pytest
import torch

from torch_reference import pipeline

HEAD, HEADS, KV_HEADS = 16, 4, 2
BLOCKS, PAGE, MAX_POSITION = 3, 4, 11
TOLERANCES = {
    torch.float64: (1e-12, 1e-12),
    torch.float32: (1e-5, 1e-5),
    torch.float16: (1e-3, 1e-4),
    torch.bfloat16: (8e-3, 1e-3),
}
# The emulator has most of these kernels in f32 only.
each_dtype = pytest.mark.parametrize(
    "dtype", [torch.float32, *(pytest.param(dtype, marks=pytest.mark.gpu) for dtype in (torch.bfloat16, torch.float64))]
)

# Each splits one buffer into the two caches, as [blocks, page, kv_heads, D].
CACHE_LAYOUTS = {
    "token major": lambda flat: flat.view(2, BLOCKS, PAGE, KV_HEADS, HEAD).unbind(0),
    "head major": lambda flat: flat.view(2, BLOCKS, KV_HEADS, PAGE, HEAD).transpose(2, 3).unbind(0),
    "pages interleaved": lambda flat: flat.view(BLOCKS, 2, KV_HEADS, PAGE, HEAD).transpose(2, 3).unbind(1),
    "heads interleaved": lambda flat: flat.view(BLOCKS, PAGE, KV_HEADS, 2, HEAD).unbind(3),
}
CACHE_ELEMENTS = 2 * BLOCKS * PAGE * KV_HEADS * HEAD


def assert_accurate(got, want):
    rtol, atol = TOLERANCES[got.dtype]
    torch.testing.assert_close(got.double(), want.double(), rtol=rtol, atol=atol, equal_nan=True)


def rms(x, eps=1e-6):
    return pipeline.normalized({"op": "rms_norm", "eps": eps}, x.double(), None)["y"]


def rms_rstd(x, axis=-1):
    return pipeline.normalized({"op": "rms_norm", "axis": axis, "outputs": ["rstd"]}, x.double(), None)["rstd"]


def silu_gated(up, gate, **keys):
    return pipeline.gated({"activation": "silu", **keys}, up.double(), gate.double())


def rotated(x, cos, sin, style):
    rope = {"style": style, "dims": 2 * cos.shape[-1]}
    return pipeline.rotated({"rope": rope}, x.double(), {"cos": cos, "sin": sin})


def tables(*shape, device, dtype=torch.float32):
    """cos and sin as the halves of one tensor, as vLLM keeps them."""
    angles = torch.rand(shape, device=device) * 7
    return torch.cat([angles.cos(), angles.sin()], -1).to(dtype).chunk(2, -1)


def split_heads(projection):
    """Queries, keys and values, as slices of [..., heads, D]."""
    return projection.split([HEADS, KV_HEADS, KV_HEADS], -2)


def projection(*tokens, device, dtype=torch.float32):
    return torch.randn(*tokens, HEADS + 2 * KV_HEADS, HEAD, device=device, dtype=dtype)


def store(cache, values, slots):
    inside = (slots >= 0) & (slots < BLOCKS * PAGE)
    pipeline.write_cache(cache, values[inside], slots[inside])


def paged_results(packed, cos, sin, positions, slots, buffer, layout):
    """The queries and the caches' buffer after a half rotation."""
    q, k, v = split_heads(packed)
    angles, after = (cos[positions, None], sin[positions, None]), buffer.double().clone()
    k_cache, v_cache = CACHE_LAYOUTS[layout](after)
    store(k_cache, rotated(k, *angles, "half"), slots)
    store(v_cache, v, slots)
    return rotated(q, *angles, "half"), after
