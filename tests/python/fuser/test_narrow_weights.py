"""A product with codes that the graph widens and scales becomes a linear call on the codes."""

import pytest
import torch
from torch.nn import functional

import fusejit.torch
from fusejit.torch._ops import sites
from fusejit.torch._ops.signature import decode, tensor_names

from support.decode_steps import decoder, step_inputs
from support.fuser_checks import compiled, each_backend, fused, steps_in

N, K, E = 192, 256, 4
linear = functional.linear
FP8 = torch.float8_e4m3fn


def in_groups(codes, scales, size):
    return (codes.unflatten(-1, (-1, size)) * scales[..., : K // size, None]).flatten(-2)


def in_blocks(codes, scales):
    return codes * scales[:2, :2].repeat_interleave(128, 0).repeat_interleave(128, 1)[:N, :K]


def after(x, codes, scales):
    return linear(x, codes.to(x.dtype)) * scales[:, 0].to(x.dtype)


# Each takes x, codes of [N, K], f32 scales of [N, 8] and a bias. With it go the keys that the call should have.
CASES = {
    "no scale": (lambda x, c, s, b: linear(x, c.to(x.dtype), b), {"bias"}),
    "after": (lambda x, c, s, b: after(x, c, s) + b, {"weight_scale", "bias"}),
    "after, in f32": (
        lambda x, c, s, b: (linear(x, c.to(x.dtype)) * s[:, 0]).to(x.dtype) + b,
        {"weight_scale", "bias"},
    ),
    "after, by a number": (lambda x, c, s, b: linear(x, c.to(x.dtype)) / 900, {"weight_scale"}),
    "after a bias": (lambda x, c, s, b: linear(x, c.to(x.dtype), b) * s[:, 0], {"bias"}),
    "before": (lambda x, c, s, b: linear(x, c.to(x.dtype) * s[:, :1].to(x.dtype), b), {"weight_scale", "bias"}),
    "before, in f32": (lambda x, c, s, b: x @ (s[:, :1] * c.float()).to(x.dtype).T, {"weight_scale"}),
    "all in f32": (lambda x, c, s, b: linear(x.float(), c.float()) * s[:, 0], {"weight_scale", "y_dtype"}),
    "one for the tensor": (lambda x, c, s, b: linear(x, c.to(x.dtype) * s[0, 0]), {"weight_scale"}),
    "a divisor": (lambda x, c, s, b: linear(x, (c.float() / (1e6 * s[:, :1])).to(x.dtype)), {"weight_scale"}),
    "groups": (
        lambda x, c, s, b: linear(x, in_groups(c.float(), s, 64).to(x.dtype)),
        {"weight_scale", "weight_group_size"},
    ),
    "repeated scales": (
        lambda x, c, s, b: linear(x, (c.float() * s.repeat_interleave(32, 1)).to(x.dtype)),
        {"weight_scale", "weight_group_size"},
    ),
    "groups and one for the tensor": (
        lambda x, c, s, b: linear(x, in_groups(c.float(), s, 32).to(x.dtype)) * b[0],
        {"weight_scale", "weight_group_size", "weight_static_scale"},
    ),
    "groups and one for each output": (
        lambda x, c, s, b: linear(x, in_groups(c.float(), s, 128).to(x.dtype)) * b,
        {"weight_scale", "weight_group_size"},
    ),
    "blocks past the edge": (
        lambda x, c, s, b: linear(x, in_blocks(c.float(), s).to(x.dtype)),
        {"weight_scale", "weight_group_size", "weight_group_outputs"},
    ),
    "inputs first": (
        lambda x, c, s, b: x[..., :N] @ (c.to(x.dtype) * s.flatten()[:K].to(x.dtype)),
        {"weight_scale", "transposed"},
    ),
}


def inputs_for(device, rows, codes=torch.int8):
    x, bias = torch.randn(*rows, K).bfloat16(), torch.randn(N).bfloat16()
    values = (torch.randn(N, K) * 40).round().clamp(-127, 127)
    return [each.to(device) for each in (x, values.to(codes), (torch.rand(N, 8) + 0.5) / 600, bias)]


@pytest.fixture
def calls(fuser_device, monkeypatch):
    """The arguments of each linear call that is launched."""
    made, site = [], sites.site

    class Recording:
        def __init__(self, signature, numbers, *outputs):
            self.site, self.signature, self.numbers = site(signature, numbers, *outputs), signature, numbers

        def __getattr__(self, method):
            def launch(*tensors):
                count = len(tensor_names(self.signature))
                kind, arguments = decode(self.signature, [*map(sites._as_tensor, tensors[:count])], self.numbers)
                made.extend([arguments] if kind == "linear" else [])
                return getattr(self.site, method)(*tensors)

            return launch

    monkeypatch.setattr(sites, "site", Recording)
    return made


def are_all_codes(calls):
    return bool(calls) and all(call["weight"].itemsize == 1 for call in calls)


@pytest.mark.parametrize(
    ("backend", "rows", "codes"), [("fusejit_eager", (1, 1), torch.int8), ("fusejit", (8, 1), FP8)]
)
@pytest.mark.parametrize("case", CASES)
def test_the_call_reads_the_codes_where_they_lie(case, backend, rows, codes, fuser_device, calls):
    function, keys = CASES[case]
    report = fused(function, backend, *inputs_for(fuser_device, rows, codes), margin=1.2)
    assert are_all_codes(calls), str(report)
    assert calls[0].keys() - {"x", "weight", "constant_weights"} == keys


@each_backend
@pytest.mark.parametrize("group", [32, K])
def test_a_zero_point_is_taken_from_the_sums_of_x(backend, group, fuser_device, calls):
    def function(x, c, s, b):
        zeros = c[:, : K // group, None].float()
        return linear(
            x, ((c.unflatten(1, (-1, group)).float() - zeros) * s[:, : K // group, None]).flatten(1).to(x.dtype), b
        )

    fused(function, backend, *inputs_for(fuser_device, (3,)))
    assert are_all_codes(calls)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x, c, s, b: linear(x, c.to(x.dtype) * x[0]), "weight_group_size"),
        (lambda x, c, s, b: linear(x, (c * s[:, :1]).half().to(x.dtype)), "through float16"),
        (lambda x, c, s, b: linear(x, (c.view(N, 32, 8) * s[:, None]).view(N, K).to(x.dtype)), "not adjacent"),
    ],
)
def test_other_factors_are_left_to_pytorch(function, reason, fuser_device, calls):
    report = fused(function, "fusejit_eager", *inputs_for(fuser_device, (2,)), margin=1.2)
    assert not are_all_codes(calls) and reason in str(report)


def test_many_rows_and_kept_roundings_widen_the_weight(fuser_device, calls):
    function = CASES["before"][0]
    fused(function, "fusejit_eager", *inputs_for(fuser_device, (17,)), margin=1.01)
    fused(
        function,
        "fusejit_eager",
        *inputs_for(fuser_device, (2,)),
        options={"emulate_precision_casts": True},
        margin=1.01,
    )
    assert not calls


@each_backend
@pytest.mark.parametrize("rows", [(1, 1), (8, 1)])
def test_products_of_codes_share_a_gate_and_of_few_rows_a_norm(backend, rows, fuser_device):
    def function(x, c, s, b):
        h = functional.rms_norm(x, (K,), eps=1e-6)
        return functional.silu(after(h, c[:64], s[:64])) * after(h, c[64:128], s[64:128])

    steps = steps_in(fused(function, backend, *inputs_for(fuser_device, rows), margin=1.2))
    assert steps == ({"rms_norm + linear + silu_gate": 1} if rows[0] == 1 else {"rms_norm": 1, "linear + silu_gate": 1})


def test_weights_of_other_formats_stay_apart(fuser_device, calls):
    def function(x, c, s, b):
        products = (CASES[case][0](x, c, s, b) for case in ("groups", "repeated scales", "before, in f32"))
        return sum(product.sin() for product in products)

    fused(function, "fusejit_eager", *inputs_for(fuser_device, (2,)), margin=1.2)
    assert are_all_codes(calls) and not any("weight2" in call for call in calls)


def test_codes_that_change_before_the_product_are_read_in_time(fuser_device):
    def function(x, c, s, b):
        weight = c.to(x.dtype) * s[:, :1].to(x.dtype)
        c.neg_(), s.mul_(2)
        return linear(x, weight)

    fused(function, "fusejit_eager", *inputs_for(fuser_device, (2,)), margin=1.2)


def widened_first(x, c, s, chosen):
    return torch.bmm(in_groups(c.float(), s, 32).to(x.dtype)[chosen], x[..., None])


def gathered_first(x, c, s, chosen):
    return torch.bmm(x[:, None], (c[chosen].to(x.dtype) * s[:, :, :1][chosen].to(x.dtype)).mT)


@each_backend
@pytest.mark.parametrize("product", [widened_first, gathered_first])
def test_only_the_chosen_experts_codes_are_read(backend, product, fuser_device, calls):
    def function(x, c, s, b):
        return product(x, c.view(E, -1, K), s.view(E, -1, 8), x[:, :E].topk(1).indices.flatten())

    fused(function, backend, *inputs_for(fuser_device, (6,)), margin=1.2)
    assert are_all_codes(calls) and len(calls[0]["weight"]) == E and "weight_scale" in calls[0]


@pytest.mark.parametrize(
    ("format", "backend", "batch"),
    [
        ("int8", "fusejit", 1),
        ("fp8_group32", "fusejit_eager", 2),
        ("int8_tensor", "fusejit_eager", 1),
        ("fp8_block", "fusejit_eager", 1),
        ("mxfp4", "fusejit", 2),
        ("nvfp4", "fusejit_eager", 1),
    ],
)
@torch.no_grad()
def test_a_narrowed_decoder_takes_four_products_a_layer(format, backend, batch, fuser_device, calls, monkeypatch):
    pytest.importorskip("torchao")
    model = decoder("qwen2", fuser_device).bfloat16()
    fusejit.torch.narrow(model, format, lambda name, _: name != "lm_head")
    with monkeypatch.context() as patched:
        patched.setattr(fusejit.torch.NarrowLinear, "_suits_the_kernel", lambda *_: False)
        inputs = step_inputs(model, batch)
        wanted = model(**inputs()).logits.float()
    with fusejit.torch.fusion_report() as report:
        got = compiled(model, backend)(**inputs()).logits.float()
    assert (got - wanted).norm() < 0.03 * wanted.norm()
    assert [call["weight"].itemsize for call in calls] == [1] * 4 * model.config.num_hidden_layers + [2], str(report)
    assert all(call.get("constant_weights") for call in calls[1:])


@each_backend
@torch.no_grad()
def test_torchaos_int8_groups_are_read_as_codes(backend, fuser_device, calls):
    quantization = pytest.importorskip("torchao.quantization")
    layer = torch.nn.Linear(K, N, device=fuser_device, dtype=torch.bfloat16)
    config = quantization.Int8WeightOnlyConfig(granularity=quantization.PerGroup(64), set_inductor_config=False)
    quantization.quantize_(layer, config)
    x = inputs_for(fuser_device, (2, 1))[0]
    torch.testing.assert_close(compiled(layer, backend)(x), layer(x), atol=0.02, rtol=0.02)
    assert are_all_codes(calls)


class FromCodes(torch.nn.Module):
    """A parametrization that holds experts' weights as int8."""

    def forward(self, codes, scales):
        return codes.to(scales.dtype) * scales

    def right_inverse(self, weight):
        scales = weight.abs().amax(-1, keepdim=True) / 127
        return (weight / scales).round().clamp(-127, 127).to(torch.int8), scales


@pytest.mark.parametrize(("experts", "backend"), [("grouped_mm", "fusejit"), ("batched_mm", "fusejit_eager")])
@torch.no_grad()
def test_a_mixture_reads_its_experts_codes(experts, backend, fuser_device, calls):
    pytest.importorskip("transformers", minversion="5.17")
    model = decoder("qwen3_moe", fuser_device, num_hidden_layers=1).bfloat16().requires_grad_(False)
    model.set_experts_implementation(experts)
    for name in ("gate_up_proj", "down_proj"):
        torch.nn.utils.parametrize.register_parametrization(model.model.layers[0].mlp.experts, name, FromCodes())
    inputs = step_inputs(model, 2)
    got, wanted = (each(**inputs()).logits.float() for each in (compiled(model, backend), model))
    assert (got - wanted).norm() < 0.03 * wanted.norm()
    of_experts = [call for call in calls if "experts" in call]
    assert are_all_codes(of_experts) and ["gated" in of_experts[0], "expert_weights" in of_experts[1]] == [True, True]
