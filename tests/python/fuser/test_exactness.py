"""A call computes what the graph does: every term, every argument, and no rounding of its own."""

import pytest
import torch
from torch.nn import functional

from fusejit.torch import fusion_report

from support.eager_checks import assert_as_eager
from support.fuser_cases import GATES, NORMS, Case, D, W, ln, rms
from support.fuser_checks import compiled, each_backend, steps_in

BF16, F16, F32, F64 = torch.bfloat16, torch.float16, torch.float32, torch.float64


@pytest.fixture(autouse=True)
def every_call_is_worth_making(monkeypatch):
    """Or Inductor would be left most of these graphs."""
    monkeypatch.setattr("fusejit.torch._compile.fuser.passes.check_profit", lambda *_: None)


def run(function, backend, *inputs, **settings):
    """The compiled function's results, eager PyTorch's, and the report."""
    with torch.no_grad(), fusion_report() as report:
        return compiled(function, backend, **settings)(*inputs), function(*inputs), report


@each_backend
def test_an_eps_after_an_activation_stays(backend, fuser_device):
    def linear_attention(q, kv):
        weighted = (torch.relu(q) + 1e-6) @ kv
        return weighted[..., :-1] / weighted[..., -1:]

    q, kv = -torch.rand(20, W, device=fuser_device) - 0.1, torch.rand(W, 9, device=fuser_device)
    got, want, report = run(linear_attention, backend, q, kv)
    torch.testing.assert_close(got, want)
    assert steps_in(report) == {"relu + after": 1}


NOT_ACTIVATIONS = {
    "sigmoid and eps": lambda x: torch.sigmoid(x - 30) + 1e-7,
    "a bump": lambda x: functional.silu(x) + torch.exp(-8 * (x - 7) ** 2),
    "a small term": lambda x: functional.gelu(x) + 1e-9 * x**3,
    "a close constant": lambda x: x * torch.sigmoid(1.70203 * x),
    "an alpha": lambda x: x / torch.add(torch.ones_like(x), torch.exp(-x), alpha=1.001),
    "a floor": lambda x: torch.div(x, 1 + torch.exp(-x), rounding_mode="floor"),
    "terms that cancel": lambda x: torch.relu((x + 12582912.0) - 12582912.0),
    "a factor of 0": lambda x: functional.silu(x) + 0 * torch.exp(20 * x),
}


@pytest.mark.parametrize("name", NOT_ACTIVATIONS)
def test_a_formula_that_is_nearly_an_activation_keeps_its_values(name, fuser_device, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # on some CPUs, its GELU is off by 5e-7
    x = torch.linspace(-12, 12, 4 * W, device=fuser_device).view(4, W)
    got, want, _ = run(NOT_ACTIVATIONS[name], "fusejit_eager", x)
    torch.testing.assert_close(got, want, rtol=4e-6, atol=0 if name == "sigmoid and eps" else 4e-7, equal_nan=True)


@pytest.mark.parametrize(("dtype", "steps"), [(F32, {"gelu_tanh": 1}), (F64, {})])
def test_a_constant_must_be_right_to_the_digits_of_the_dtype(dtype, steps, fuser_device):
    def gelu(x):
        return x * 0.5 * (1 + torch.tanh(0.79788456 * x * (1 + 0.044715 * x * x)))

    assert steps_in(run(gelu, "fusejit_eager", torch.randn(4, W, device=fuser_device, dtype=dtype))[2]) == steps


NOT_NORMS = {
    "an int32 sum": lambda x: x * torch.rsqrt((x * x).sum(-1, keepdim=True, dtype=torch.int32) / W + 1e-6),
    "a bf16 mean": lambda x: x * torch.rsqrt((x * x).mean(-1, keepdim=True, dtype=BF16) + 1e-6),
    "an f64 mean": lambda x: x * torch.rsqrt((x * x).mean(-1, keepdim=True, dtype=F64) + 1e-6),
    "an eps with an alpha": lambda x: x * torch.rsqrt(torch.add((x * x).mean(-1, keepdim=True), 0.1, alpha=3)),
    "a negative eps": lambda x: x * torch.rsqrt((x * x).mean(-1, keepdim=True) + -0.01),
    "the bits of the mean": lambda x: x * torch.rsqrt((x * x).mean(-1, keepdim=True).view(torch.int32) + 1e-6),
}


@each_backend
@pytest.mark.parametrize("name", NOT_NORMS)
def test_every_argument_of_an_op_is_read(name, backend, fuser_device, monkeypatch):
    monkeypatch.setattr("fusejit.torch._compile.fuser.passes.Fuser._call_pointwise", lambda _: None)
    got, want, report = run(NOT_NORMS[name], backend, torch.randn(4, W, device=fuser_device))
    assert not report.fused
    assert got.dtype == want.dtype
    if fuser_device == "cpu" or backend == "fusejit_eager":  # Inductor's own kernels skip a rounding to bf16
        torch.testing.assert_close(got, want, rtol=1e-2 if backend == "fusejit" else 0, atol=0)


@each_backend
def test_a_sum_that_the_graph_keeps_in_f32_is_not_rounded(backend, fuser_device):
    def add_and_norm(x, r):
        total = x.float() + r.float()
        return rms(total).half(), total.half()

    x = torch.full((4, W), 4e4, device=fuser_device, dtype=F16)
    got, want, report = run(add_and_norm, backend, x, x.clone())
    torch.testing.assert_close(got, want)
    assert got[0].isfinite().all()
    assert report.fused


@each_backend
def test_two_biases_are_added_in_f32(backend, fuser_device):
    def norm_of_biased(x, a, r, b):
        return ln((x.float() + a) + (r.float() + b))

    a = (torch.randn(W, device=fuser_device) * 8 + 100).bfloat16()
    x, r, b = -a.expand(4, W).contiguous(), torch.randn(4, W, device=fuser_device).bfloat16(), a / 300
    got, want, report = run(norm_of_biased, backend, x, a, r, b)
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)
    assert steps_in(report) == {"before + layer_norm": 1}


@each_backend
def test_a_first_norm_that_the_graph_keeps_in_f32_is_not_rounded(backend, fuser_device):
    def two_norms(x, residual, w, w2):
        return rms(rms(x.float(), w) + residual, w2)

    x, *others = Case(two_norms, {}).inputs(fuser_device, F32)
    got, want, _ = run(two_norms, backend, x.bfloat16(), *others)
    torch.testing.assert_close(got, want, rtol=1e-5, atol=1e-5)


def test_a_round_trip_through_a_dtype_that_no_tensor_of_the_call_has_stays(fuser_device):
    def model(x, residual, w):
        return rms(x).bfloat16().float() * w, functional.gelu((x + residual).half().float())

    got, want, _ = run(model, "fusejit_eager", *Case(model, {}).inputs(fuser_device, F32))
    # A value near a tie may round the other way.
    assert all(
        (~torch.isclose(a, b, rtol=1e-5, atol=1e-5)).float().mean() < 0.01 for a, b in zip(got, want, strict=True)
    )


@each_backend
@pytest.mark.parametrize("given_as", ["option", "config"])
def test_emulate_precision_casts_keeps_every_rounding(given_as, backend, fuser_device):
    def model(x, gate, residual, w):
        return GATES["two tensors"].function(x, gate), *NORMS["add"].function(x, residual, w)

    settings = {"emulate_precision_casts": True}
    inputs = Case(model, {}).inputs(fuser_device)
    with torch._inductor.config.patch(settings if given_as == "config" else {}):
        got, want, report = run(model, backend, *inputs, options=settings if given_as == "option" else None)
    assert all((a != b).float().mean() < 0.005 for a, b in zip(got, want, strict=True))
    assert steps_in(report) == {"residual + rms_norm": 1, "silu": 1}


def wan_residual(x, residual):
    total = (residual.float() + x).to(residual.dtype)
    return ln(total.float()), total


REFUSED_BY_A_LAUNCH = {
    "a bf16 residual beside an f32 x": (wan_residual, F32, BF16),
    "a negative limit": (lambda x, gate: functional.silu(gate.clamp(max=-1)) * x.clamp(1, -1), BF16, BF16),
    "an infinite limit": (lambda x, gate: functional.silu(gate.clamp(max=1e39)) * x.clamp(-1e39, 1e39), F64, F64),
    "a subnormal factor": (lambda x, residual: ln(x + residual * 1e-42), F32, F32),
    "an infinite offset": (lambda x, gate: functional.silu(gate) * (x + torch.inf), F32, F32),
    "an infinite eps": (lambda x, residual: functional.layer_norm(x + residual, (W,), eps=torch.inf), F32, F32),
}


@each_backend
@pytest.mark.parametrize("name", REFUSED_BY_A_LAUNCH)
def test_no_call_is_made_that_its_launch_would_refuse(name, backend, fuser_device):
    function, *dtypes = REFUSED_BY_A_LAUNCH[name]
    inputs = [torch.randn(3, 4 * D, W, device=fuser_device).to(dtype) for dtype in dtypes]
    assert_as_eager(compiled(function, backend), function, inputs, memory=False)
