"""Calls under autocast, and with parameters of another dtype than the input."""

import pytest
import torch
from torch import nn

from fusejit.torch import usage

from support.norm_modules import (
    WIDTH,
    ChannelL2Norm,
    GatedRMSNorm,
    OffsetRMSNorm,
    RoundingRMSNorm,
    SwitchedLayerNorm,
    Weighted,
    randomized,
)
from support.patch_checks import TOLERANCES, assert_left_to_pytorch, assert_same_on_the_kernel, compiled, patched_copy

pytestmark = pytest.mark.filterwarnings("ignore:Mismatch dtype")


def on_gpu(make, name):
    return pytest.param(make, id=name, marks=pytest.mark.gpu)


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: nn.LayerNorm(WIDTH), id="layer"),
        pytest.param(RoundingRMSNorm, id="rounding rms"),
        on_gpu(lambda: nn.RMSNorm(WIDTH, 1e-6), "rms"),
        on_gpu(lambda: nn.GroupNorm(4, WIDTH), "group"),
        on_gpu(lambda: SwitchedLayerNorm(channels_first=True), "channel layer"),
        on_gpu(OffsetRMSNorm, "offset rms"),
        on_gpu(ChannelL2Norm, "channel l2"),
        on_gpu(GatedRMSNorm, "gated rms"),
    ],
)
def test_f32_parameters_take_a_bf16_input_under_autocast(make, device):
    original = randomized(make()).to(device)
    module, inputs = patched_copy(original), torch.randn(2, 2, WIDTH, 3, WIDTH, device=device).bfloat16()
    inputs = inputs if isinstance(original, GatedRMSNorm) else inputs[:1]
    # PyTorch's layer and group norms round only their result.
    precision = None if isinstance(original, nn.LayerNorm | nn.GroupNorm) else torch.bfloat16
    with torch.autocast(device, torch.bfloat16):
        assert_same_on_the_kernel(original, module, *inputs, precision=precision)


def exported(model, x, strict):
    return torch.export.export(model, (x,), strict=strict).module()


@pytest.mark.parametrize(
    "trace",
    [
        pytest.param(lambda model, x: compiled(model), id="compile"),
        pytest.param(lambda model, x: exported(model, x, strict=False), id="export"),
        on_gpu(lambda model, x: exported(model, x, strict=True), "strict export"),
    ],
)
def test_each_norm_of_one_graph_gets_its_own_dtype(trace, device):
    class Both(nn.ModuleList):
        def forward(self, x):
            with torch.autocast(device, torch.bfloat16):
                return [norm(x) for norm in self]

    original = randomized(Both([RoundingRMSNorm(), RoundingRMSNorm().bfloat16(), nn.LayerNorm(WIDTH)])).to(device)
    model, x = patched_copy(original), torch.randn(3, WIDTH, device=device).bfloat16()
    torch.testing.assert_close(trace(model, x)(x), original(x), **TOLERANCES[torch.bfloat16])
    assert all(norm.kernel_calls for norm in usage(model).modules.values())


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_one_layer_norm_gives_f32_only_under_autocast(dtype):
    original = randomized(nn.LayerNorm(WIDTH)).to("cuda", dtype)
    module, x = patched_copy(original), torch.randn(3, WIDTH, device="cuda", dtype=dtype)
    for enabled in (False, True, False, True):
        with torch.autocast("cuda", dtype, enabled=enabled):
            assert_same_on_the_kernel(original, module, x)
            assert module(x).dtype == (torch.float32 if enabled else dtype)


@pytest.mark.gpu
def test_dtypes_that_pytorch_takes_only_under_autocast_still_raise_without():
    original = randomized(nn.LayerNorm(WIDTH)).to("cuda", torch.float16)
    module, x = patched_copy(original), torch.randn(3, WIDTH, device="cuda")
    with torch.autocast("cuda"):
        assert_same_on_the_kernel(original, module, x)
    for norm in (original, module):
        with pytest.raises(RuntimeError):
            norm(x)


@pytest.mark.gpu
def test_a_graph_captures_the_kernel_once_the_dtypes_have_been_seen():
    original = randomized(nn.LayerNorm(WIDTH)).cuda()
    module, x = patched_copy(original), torch.randn(3, WIDTH, device="cuda").bfloat16()
    with torch.autocast("cuda", torch.bfloat16):
        want = original(x)
        for kernel_calls in (0, 1):
            usage(module, reset=True)
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                y = module(x)
            graph.replay()
            torch.testing.assert_close(y, want, rtol=1e-5, atol=1e-5)
            assert usage(module).kernel_calls == kernel_calls
            module(x)


def test_the_results_dtype_follows_the_parameters(device):
    original = randomized(RoundingRMSNorm()).to(device)
    module, x = patched_copy(original), torch.randn(3, WIDTH, device=device).bfloat16()
    for dtype in (torch.bfloat16, torch.float32, torch.bfloat16):
        assert_same_on_the_kernel(original.to(dtype), module.to(dtype), x, precision=torch.bfloat16)


def test_a_weight_and_a_bias_of_two_dtypes_are_left_to_pytorch(device):
    class Shifted(RoundingRMSNorm):
        def forward(self, x):
            return super().forward(x) + self.shift

    original = Shifted()
    original.shift = nn.Parameter(torch.zeros(WIDTH, dtype=torch.bfloat16))
    x = torch.randn(3, WIDTH, device=device)
    assert_left_to_pytorch("one dtype", randomized(original).to(device), patched_copy(original), x)


def rms(x, eps=1e-6):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps)


def autocasts():
    return torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")


@pytest.mark.parametrize(
    ("words", "forward"),
    [
        ("changes its formula", lambda self, x: rms(x, 0.1 if autocasts() else 1e-6) * self.weight),
        ("calls clamp", lambda self, x: rms(x if x.dtype == self.weight.dtype else x.clamp(max=1)) * self.weight),
        ("also uses self.eps", lambda self, x: rms(x, getattr(self, "eps", 1e-6) if autocasts() else 1e-6)),
        ("through torch.bfloat16", lambda self, x: rms(x) * (1 + self.weight)),
    ],
)
def test_a_module_that_differs_only_then_is_left_to_pytorch(words, forward, device):
    original = randomized(type("OddNorm", (Weighted,), {"forward": forward})(eps=0.5)).to(device, torch.bfloat16)
    module, x = patched_copy(original), torch.randn(3, WIDTH, device=device)
    with torch.autocast(device, torch.bfloat16):
        assert_left_to_pytorch(words, original, module, x)
