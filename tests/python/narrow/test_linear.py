"""linear takes what quantize() gives, and finds the format from the tensors."""

import json

import pytest
import torch

import fusejit
from fusejit import _calls
from fusejit.torch._narrow import formats

FP8, E8M0, FP4 = "float8_e4m3fn", "float8_e8m0fnu", "float4_e2m1fn_x2"
GROUPS = {"mode": "per_group", "group_size": 64}
SWIZZLED = {"scale_layout": "swizzled"}
# The arguments of quantize(), with the keys that linear cannot find out.
QUANTIZERS = [
    *(({"dtype": dtype, "mode": "per_token"}, {}) for dtype in ("int8", "fp8_e4m3", "fp8_e5m2")),
    ({"dtype": "int8", "mode": "static", "static_scale": 1e-3}, {}),
    ({"dtype": "int8", **GROUPS}, {}),
    ({"dtype": "fp8_e4m3", **GROUPS, "scale_layout": "column_major"}, {}),
    ({"dtype": "fp8_e4m3", **GROUPS, "power_of_two": True, "scale_layout": "packed_ue8m0"}, {"weight_group_size": 64}),
    *(({"dtype": dtype, "mode": "mx"}, {}) for dtype in ("fp8_e4m3", "fp8_e5m2", "fp4_e2m1")),
    ({"dtype": "fp4_e2m1", "mode": "mx", **SWIZZLED}, {}),
    ({"dtype": "fp4_e2m1", "mode": "nvfp4"}, {}),
    ({"dtype": "fp4_e2m1", "mode": "nvfp4", "static_scale": 1e-4, **SWIZZLED}, {}),
]
ERRORS = {"int8": 0.02, "fp8_e4m3": 0.035, "fp8_e5m2": 0.07, "fp4_e2m1": 0.14}


def keys_for(weight, scale, inputs=1024, **more):
    """Each tensor is a dtype and a shape."""
    tensors = {"x": ("bfloat16", (1, inputs)), "weight": weight, "weight_scale": scale}
    arguments = {name: _calls.Outline(*each) for name, each in tensors.items()} | more
    entry = _calls.entry_of("linear", arguments)
    fusejit._native.check_call(entry, _calls.outlines_of(arguments), {})
    return {
        key.removeprefix("weight_"): value
        for key, value in json.loads(entry).items()
        if "weight" in key or "swi" in key
    }


@pytest.mark.parametrize(
    ("weight", "scale", "keys"),
    [
        (("int8", (576, 1024)), ("float32", ()), {"dtype": "int8"}),
        (("int8", (576, 1024)), ("bfloat16", (576,)), {"dtype": "int8", "scale_dtype": "bf16"}),
        ((FP8, (576, 1024)), ("float32", (576, 8)), {"dtype": "fp8_e4m3", "group_size": 128}),
        ((FP8, (576, 1024)), ("float32", (5, 8)), {"dtype": "fp8_e4m3", "group_size": 128, "group_outputs": 128}),
        ((FP4, (576, 512)), (E8M0, (576, 32)), {"dtype": "fp4_e2m1", "scale_dtype": "fp8_e8m0", "group_size": 32}),
        (
            (FP4, (576, 512)),
            (FP8, (640 * 64,)),
            {"dtype": "fp4_e2m1", "scale_dtype": "fp8_e4m3", "group_size": 16, "swizzled_scales": True},
        ),
    ],
)
def test_the_format_follows_from_dtypes_and_shapes(weight, scale, keys):
    assert keys_for(weight, scale) == keys


def test_plain_bytes_are_what_the_keys_say():
    given = {"weight_dtype": "fp4_e2m1", "weight_scale_dtype": "fp8_e8m0"}
    assert keys_for(("uint8", (8, 512)), ("uint8", (8, 32)), **given)["group_size"] == 32


@pytest.mark.parametrize(
    ("weight", "scale", "more", "message"),
    [
        ((FP8, (192, 1024)), ("float32", (2, 8)), {}, "no power of two for weight_group_outputs"),
        ((FP8, (8, 192)), ("float32", (8, 2)), {"inputs": 192}, "no power of two for weight_group_size"),
        (("int8", (8, 1024)), ("float32", (8, 64)), {}, "a power of two from 32 on"),
        (("int8", (8, 1024)), ("float32", (4,)), {}, r"weight_scale has shape \[4\]"),
        (("int8", (1024, 32)), ("float32", (8, 32)), {"transposed": True}, "outputs should come before the groups"),
        (("int8", (8, 1024)), ("int32", (8, 2)), {}, 'int32 needs "weight_group_size"'),
        (("int8", (8, 1024)), ("float64", (8, 1)), {}, "weight_scale_dtype"),
        (("bfloat16", (8, 1024)), ("float32", (8, 1)), {}, "needs weights of int8, fp8 or fp4"),
        ((FP4, (8, 1024)), (E8M0, (8, 32)), {}, r"should be \[8, 512\]"),
        ((FP4, (512, 8)), (E8M0, (8, 32)), {"transposed": True}, "pairs of codes lie along K"),
        (("int8", (8, 1024)), ("float32", (8, 1)), {"weight2": _calls.Outline("int8", (8, 1024))}, "weight2_scale too"),
        (
            (FP4, (2, 100, 512)),
            (E8M0, (2, 128, 32)),
            {"swizzled_scales": True, "experts": _calls.Outline("int32", (1, 2))},
            r"should be \[8192\]",
        ),
    ],
)
def test_what_is_unclear_or_wrong_is_refused(weight, scale, more, message):
    with pytest.raises(fusejit.Error, match=message):
        keys_for(weight, scale, **more)


@pytest.mark.gpu
@pytest.mark.parametrize("experts", [(), (3,)])
@pytest.mark.parametrize(("quant", "keys"), QUANTIZERS)
def test_the_product_with_a_quantized_weight_is_near_the_wide_one(quant, keys, experts):
    weight = torch.randn(*experts, 200, 1088, device="cuda").mul(0.03).bfloat16()
    x, chosen = torch.randn(5, 1088, device="cuda").bfloat16(), torch.tensor([[2], [0], [1], [2], [2]], device="cuda")
    static = torch.tensor([quant["static_scale"]], device="cuda") if "static_scale" in quant else None
    result = fusejit.quantize(weight, **quant | {"static_scale": static})
    codes, scale = result if isinstance(result, tuple) else (result, None)
    y = fusejit.linear(
        x, codes, weight_scale=scale, weight_static_scale=static, experts=chosen if experts else None, **keys
    )
    wanted = (weight[chosen[:, 0]] if experts else weight).float() @ x.float()[..., None]
    assert (y.flatten() - wanted.flatten()).norm() < ERRORS[quant["dtype"]] * wanted.norm()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "quant"),
    [
        ("int8_group64", GROUPS),
        ("fp8_group64", GROUPS),
        *((f, {"mode": "mx"}) for f in ("mxfp8", "mxfp4")),
        ("nvfp4", {"mode": "nvfp4"}),
    ],
)
def test_narrow_is_as_exact_as_quantize_and_linear_reads_both(name, quant):
    format, weight = formats.FORMATS[name], torch.randn(96, 1024, device="cuda").bfloat16()
    ours = formats.narrowed(weight, format)
    codes, scales = fusejit.quantize(weight, format.codes, static_scale=ours.static_scale, **quant)
    theirs = ours._replace(codes=codes.view(ours.codes.dtype), scales=scales.view(ours.scales.dtype))
    wide = [formats.widened(each, format, torch.float64) for each in (ours, theirs)]
    errors = [(each - weight).abs() for each in wide]  # a tie between two codes may go either way
    torch.testing.assert_close(*errors, rtol=0, atol=1e-5)
    x = torch.randn(3, 1024, device="cuda").bfloat16()
    y = fusejit.linear(x, codes, weight_scale=scales, weight_static_scale=ours.static_scale, y_dtype="f32")
    torch.testing.assert_close(y.double(), x.double() @ wide[1].T, rtol=1e-5, atol=1e-4)
