"""MX, NVFP4 and the scale layouts against torchao, and as PyTorch gets them."""

import pytest
import torch

import fusejit
from torch_reference import pipeline

FP4 = getattr(torch, "float4_e2m1fn_x2", torch.uint8)
E8M0 = getattr(torch, "float8_e8m0fnu", torch.uint8)
ROWS, WIDTH = 133, 96
MXFP4 = {"dtype": "fp4_e2m1", "mode": "mx", "scale_layout": "swizzled"}
NVFP4 = {"dtype": "fp4_e2m1", "mode": "nvfp4", "scale_layout": "swizzled"}
PACKED = {"dtype": "fp8_e4m3", "mode": "per_group", "group_size": 32, "power_of_two": True}


def bits(tensor):
    return tensor.view(torch.uint8).cpu().flatten()


def differing(got, want):
    return (bits(got) != bits(want)).float().mean().item()


def torchao(module):
    return pytest.importorskip(f"torchao.prototype.mx_formats.{module}", exc_type=ImportError)


def activations(device, rows=ROWS, decades=0):
    """Each row has a magnitude of its own, within so many powers of ten of 1."""
    sizes = 10 ** torch.linspace(-decades, decades, rows)
    return (torch.randn(rows, WIDTH) * sizes[:, None]).to(device, torch.bfloat16)


@pytest.mark.parametrize(
    ("dtype", "rounding"), [("float8_e4m3fn", "ceil"), ("float8_e5m2", "floor"), ("float4_e2m1fn_x2", "ceil")]
)
def test_a_plain_mx_quantizer_gives_torchaos_bits(device, dtype, rounding):
    mx = torchao("mx_tensor")
    x = activations(device, 1029, decades=30)
    x[5, 32:64] = 0
    mode = mx.ScaleCalculationMode.RCEIL if rounding == "ceil" else mx.ScaleCalculationMode.FLOOR
    want_scale, want = mx.to_mx(x.cpu(), getattr(torch, dtype), 32, mode)
    y, scale = fusejit.quantize(x, getattr(torch, dtype), "mx", scale_rounding=rounding, scale_layout="swizzled")
    assert (y.dtype, scale.dtype) == (getattr(torch, dtype), torch.float8_e8m0fnu)
    assert differing(y, want) == 0
    assert differing(scale, torchao("utils").to_blocked(want_scale)) == 0


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2", "float4_e2m1fn_x2"])
@pytest.mark.parametrize("rounding", ["RCEIL", "FLOOR"])
def test_every_bf16_value_but_the_tiniest_gives_torchaos_mx_bits(dtype, rounding):
    mx = torchao("mx_tensor")
    values = torch.arange(-(2**15), 2**15).short().view(torch.bfloat16)
    values = torch.where(values.isfinite() & (values.abs() > 2.0**-110), values, 0)
    x = torch.cat([values, values[torch.randperm(len(values))], values.repeat_interleave(32)]).view(-1, 256)
    want_scale, want = mx.to_mx(x, getattr(torch, dtype), 32, mx.ScaleCalculationMode[rounding])
    y, scale = fusejit.quantize(x.cuda(), dtype, "mx", scale_rounding=rounding.removeprefix("R"))
    assert (differing(y, want), differing(scale, want_scale)) == (0, 0)


@pytest.mark.parametrize("largest", [None, 5.37])
def test_nvfp4_agrees_with_torchao_but_for_rare_ties(device, largest):
    x = activations(device, 2048)
    static_scale = None if largest is None else torch.tensor(largest / (448 * 6))
    want_scale, want = torchao("nvfp4_tensor").nvfp4_quantize(x.cpu(), 16, static_scale)
    y, scale = fusejit.add(x, quant=NVFP4, static_scale=static_scale and static_scale.to(device))
    assert differing(scale, torchao("utils").to_blocked(want_scale)) <= 0.001
    assert differing(y, want) <= 0.002  # of bytes, each of which is two codes


def test_a_fused_quantizer_agrees_with_torchao_on_the_f32_result(device):
    mx = torchao("mx_tensor")
    x, weight = activations(device, 2048), activations(device, 1)[0]
    v = torch.nn.functional.rms_norm(x.float(), [WIDTH], weight.float(), 1e-6).cpu()
    want_scale, want = mx.to_mx(v, FP4, 32, mx.ScaleCalculationMode.RCEIL, is_swizzled_scales=True)
    y, scale = fusejit.rms_norm(x, weight, quant=MXFP4)
    assert max(differing(y, want), differing(scale, want_scale)) <= 0.001


@pytest.mark.skipif(not hasattr(torch, "float4_e2m1fn_x2"), reason="the reference needs PyTorch's fp4")
@pytest.mark.parametrize("layout", ["row_major", "swizzled"])
def test_the_benchmarks_reference_has_the_same_scale_layouts(device, layout):
    x, quant = activations(device), {**MXFP4, "scale_layout": layout}
    want = pipeline.compute({"op": "add", "dtype": "bf16", "quant": quant}, {"x": x.cpu().double()})
    y, scale = fusejit.add(x, quant=quant)
    assert scale.shape == want["scale"].shape
    assert (differing(y, want["y"]), differing(scale, want["scale"])) == (0, 0)


def test_outputs_have_pytorchs_types_or_else_are_bytes(device):
    for _ in range(2):
        y, scale = fusejit.add(activations(device), quant=MXFP4)
        assert (y.dtype, y.shape, scale.dtype, scale.shape) == (FP4, (ROWS, WIDTH // 2), E8M0, (256 * 4,))


def test_dirty_bytes_of_any_shape_take_codes_and_swizzled_scales(device):
    x = activations(device)
    want = fusejit.add(x, quant=MXFP4)
    for _ in range(2):
        y, scale = (torch.full(shape, 255, dtype=torch.uint8, device=device) for shape in [(ROWS, 48), (256, 4)])
        fusejit.add(x, quant=MXFP4, y=y, scale=scale)
        assert (differing(y, want[0]), differing(scale, want[1])) == (0, 0)
    with pytest.raises(fusejit.ArgumentError, match=r"scale has shape \[133, 3\].*\[1024\]"):
        fusejit.add(x, quant=MXFP4, scale=scale[:ROWS, :3].contiguous())
    with pytest.raises(fusejit.ArgumentError, match=r"y has shape \[133, 96\].*\[133, 48\]"):
        fusejit.add(x, quant=MXFP4, y=torch.empty_like(x, dtype=torch.uint8))


def test_batched_and_packed_scales_are_the_plain_ones_in_slabs(device):
    x = activations(device, 15, decades=3).view(3, 5, WIDTH)
    want, plain = fusejit.add(x, quant=PACKED)
    y, batched = fusejit.add(x, quant={**PACKED, "scale_layout": "column_major_batched"})
    assert batched.stride() == (24, 1, 8)
    assert torch.equal(batched, plain) and differing(y, want) == 0

    y, packed = fusejit.add(x, quant={**PACKED, "scale_layout": "packed_ue8m0"})
    assert (packed.dtype, packed.shape, packed.stride()[:2]) == (torch.int32, (3, 5, 1), (8, 1))
    exponents = (plain.log2() + 127).int()
    assert torch.equal(packed[..., 0], exponents[..., 0] + (exponents[..., 1] << 8) + (exponents[..., 2] << 16))
    assert differing(y, want) == 0


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.gpu)])
def test_one_graph_gives_block_formats_for_any_number_of_rows(device, backend):
    def quantize(x):
        return *fusejit.add(x, quant=MXFP4), *fusejit.add(x, quant={**PACKED, "scale_layout": "packed_ue8m0"})

    torch._dynamo.reset()
    compiled = torch.compile(quantize, backend=backend, fullgraph=True, dynamic=True)
    for rows in (ROWS, 7, 300):
        x = activations(device, rows)
        for got, want in zip(compiled(x), quantize(x), strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            assert differing(got.flatten(), want.flatten()) == 0
