"""Norms over the channels at axis 1."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from fusejit.torch import patch

from support.norm_modules import WIDTH, ChannelL2Norm, ChannelLayerNorm, SwitchedLayerNorm, Weighted, randomized
from support.patch_checks import assert_left_to_pytorch, assert_same_on_the_kernel, compiled, patched_copy


class PackingLayerNorm(ChannelLayerNorm):
    def forward(self, x):
        return super().forward(x).contiguous()


NORMS = {
    "moving the axis": lambda: SwitchedLayerNorm(channels_first=True),
    "in place of the axis": ChannelLayerNorm,
    "packing its result": PackingLayerNorm,
    "l2": ChannelL2Norm,
}


def norm_with(forward):
    members = {"forward": lambda self, x: forward(self.weight[:, None, None], x)}
    return randomized(type("ChannelNorm", (Weighted,), members)())


def rms(x, axis):
    return x * torch.rsqrt(x.square().mean(axis, keepdim=True) + 1e-6)


@pytest.mark.parametrize("make", NORMS.values(), ids=NORMS)
def test_a_channel_norm_gives_the_originals_values_and_strides(make, device):
    original = randomized(make()).to(device)
    module, first = patched_copy(original), torch.randn(2, WIDTH, 3, 5, device=device)
    last = first.contiguous(memory_format=torch.channels_last)
    for x in (first, last, first[..., 1:], last[:, :, 1:], first.mT, last.mT):
        assert_same_on_the_kernel(original, module, x)
    for x in (first, last):
        assert_same_on_the_kernel(original, module, x, wrap=compiled)


def test_an_l2_norm_clamps_as_the_original_does(device):
    original = randomized(ChannelL2Norm(spatial_axes=3)).to(device)
    x = torch.randn(4, WIDTH, 1, 3, 5, device=device)
    x *= torch.tensor([1, 1e-12, 1e-14, 0], device=device).view(4, 1, 1, 1, 1)
    assert_same_on_the_kernel(original, patched_copy(original), x)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("bias", [False, True])
def test_a_video_decoders_norm(dtype, bias, device):
    original = randomized(ChannelL2Norm(96, spatial_axes=3, bias=bias)).to(device, dtype)
    module, x = patched_copy(original), torch.randn(2, 96, 3, 10, 14, device=device, dtype=dtype)
    for memory_format in (torch.contiguous_format, torch.channels_last_3d):
        assert_same_on_the_kernel(original, module, x.contiguous(memory_format=memory_format))


def test_a_rank_at_which_the_parameters_meet_another_axis_is_left_to_pytorch(device):
    original = randomized(ChannelL2Norm()).to(device)
    module, x = patched_copy(original), torch.randn(WIDTH, WIDTH, WIDTH, 2, 2, device=device)
    assert_left_to_pytorch("5 axes", original, module, x)
    assert_left_to_pytorch("3 axes", original, module, x[..., 0, 0])


def test_a_changed_scale_or_parameter_shape_is_left_to_pytorch(device):
    original = randomized(ChannelL2Norm()).to(device)
    module, x = patched_copy(original), torch.randn(2, WIDTH, 3, WIDTH, device=device)
    module(x)
    original.gamma = module.gamma = nn.Parameter(original.gamma.flatten(), requires_grad=False)
    assert_left_to_pytorch("shape does not fit", original, module, x)
    original.scale = module.scale = 2.0
    assert_left_to_pytorch("scale has changed", original, module, x)


LOOK_ALIKES = [  # (words of the reason for skipping, formula)
    ("another axis", lambda w, x: rms(x, 2) * w),
    ("another axis", lambda w, x: rms(x, (1, 2, 3)) * w),
    ("another axis", lambda w, x: rms(x, 1) * w.flatten()),
    ("another axis", lambda w, x: rms(x, -1) * w),
    ("another axis", lambda w, x: rms(x.reshape(-1, WIDTH), -1).view(x.shape) * w),
    ("another axis", lambda w, x: rms(x.movedim(1, -1), -1).reshape(x.shape) * w),
    ("another axis", lambda w, x: (rms(x, 1) * w).mT.reshape(x.shape)),
    ("another axis", lambda w, x: rms(x.unflatten(1, (4, 4)), 2).flatten(1, 2) * w),
    ("no known rule", lambda w, x: (rms(x, 1) * w).mT.contiguous().mT),
    ("sizes", lambda w, x: rms(x, 1) * (w if x.shape[-1] < 4096 else 1)),
    ("no step", lambda w, x: functional.normalize(x, p=1, dim=1) * w),
    ("something else", lambda w, x: functional.normalize(x, dim=1) * 4 + w),
    ("after the square root", lambda w, x: x / (x.norm(dim=1, keepdim=True) + 1e-6) * w),
    ("calls clamp", lambda w, x: x / x.norm(dim=1, keepdim=True).clamp(1e-6, 1e6) * w),
]


@pytest.mark.parametrize(("words", "forward"), LOOK_ALIKES)
def test_a_look_alike_is_skipped_with_the_reason(words, forward):
    assert words in patch(norm_with(forward)).skipped[""]
