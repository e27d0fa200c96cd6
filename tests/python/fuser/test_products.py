"""Products of few rows become linear calls, with what lies around them."""

import pytest
import torch
from torch.nn import functional

import fusejit.torch
from fusejit.torch._ops import sites
from fusejit.torch._ops.signature import decode, tensor_names

from support.fuser_checks import compiled, each_backend, fused, steps_in

K = 128
linear = functional.linear


def rms(x, weight):
    return functional.rms_norm(x, (K,), weight, 1e-6)


def clamped_gate(both):
    gate, up = both[..., ::2].clamp(max=7.0), both[..., 1::2].clamp(-7.0, 7.0)
    return (up + 1) * (gate * torch.sigmoid(gate * 1.702))


# Each takes x, a residual, three weights and a vector.
CASES = {
    "bias": (lambda x, r, a, b, c, v: linear(x, a, v), {"linear": 1}),
    "bias and residual apart": (lambda x, r, a, b, c, v: r + (x @ a + v), {"linear + y_residual": 1}),
    "residual in f32": (lambda x, r, a, b, c, v: linear(x, a) + r.float().cumsum(-1), {"linear + y_residual": 1}),
    "rows of one weight": (
        lambda x, r, a, b, c, v: torch.cat([linear(x, a[:8], v[:8]).sin(), linear(x, a[8:], v[8:]).sin()], -1),
        {"linear": 1},
    ),
    "three after a norm": (
        lambda x, r, a, b, c, v: linear(h := rms(x, v), a) * linear(h, b, v) * linear(h, c),
        {"rms_norm + linear": 1},
    ),
    "two gated after a sum": (
        lambda x, r, a, b, c, v: (functional.silu(linear(h := rms(s := x + r, v), a)) * linear(h, b), s),
        {"residual + rms_norm + linear + silu_gate": 1},
    ),
    "a gate beside a third": (
        lambda x, r, a, b, c, v: (functional.gelu(linear(h := rms(s := x + r, v), a)) * linear(h, b), linear(h, c), s),
        {"residual + rms_norm + linear + gelu_gate": 1, "residual + rms_norm + linear": 1},
    ),
    "layer norm and activation": (
        lambda x, r, a, b, c, v: functional.gelu(functional.layer_norm(x, (K,), v, v.flip(0)) @ a + v),
        {"layer_norm + linear + gelu": 1},
    ),
    "a norm that is returned": (lambda x, r, a, b, c, v: (h := rms(x, v), linear(h, a)), {"rms_norm": 1, "linear": 1}),
    "results that are returned": (lambda x, r, a, b, c, v: (linear(x, a), linear(x, b)), {"linear": 2}),
    "a sum before the activation": (
        lambda x, r, a, b, c, v: functional.silu(linear(x, a) + r),
        {"linear + y_residual": 1, "silu": 1},
    ),
    "a gate of another input": (
        lambda x, r, a, b, c, v: functional.silu(linear(x, a)) * linear(r, b),
        {"linear": 2, "silu_gate": 1},
    ),
    "a scaled sum": (lambda x, r, a, b, c, v: torch.add(r, linear(x, a), alpha=3), {"linear": 1}),
    "a scaled product": (lambda x, r, a, b, c, v: torch.addmm(v, x[0], a, beta=0.5), {}),
    "a weight with gaps": (lambda x, r, a, b, c, v: linear(x[..., : K // 2], a[::2, ::2]), {}),
}


def inputs_for(device, *rows, dtype=torch.bfloat16):
    weights = [torch.randn(K, K) * K**-0.5 for _ in range(3)]
    return [
        each.to(device, dtype) for each in (torch.randn(*rows, K), torch.randn(*rows, K), *weights, torch.rand(K) + 0.5)
    ]


@pytest.fixture
def calls(fuser_device, monkeypatch):
    """The keys and the tensors' names of each site that is made."""
    made, site = [], sites.site

    def recording(signature, numbers, *outputs):
        made.append(decode(signature, tensor_names(signature), numbers)[1])
        return site(signature, numbers, *outputs)

    monkeypatch.setattr(sites, "site", recording)
    return made


@pytest.mark.parametrize(("backend", "rows"), [("fusejit_eager", (1, 1)), ("fusejit", (2, 8))])
@pytest.mark.parametrize("case", CASES)
def test_a_product_takes_the_steps_around_it(case, backend, rows, fuser_device):
    function, steps = CASES[case]
    report = fused(function, backend, *inputs_for(fuser_device, *rows), margin=1.5)
    assert steps_in(report) == steps, str(report)


def test_a_gate_with_clamps_comes_from_one_weight(fuser_device):
    report = fused(lambda x, r, a, *_: clamped_gate(linear(x, a * 8)), "fusejit_eager", *inputs_for(fuser_device, 4))
    assert steps_in(report) == {"linear + quick_gelu_gate": 1}


@each_backend
def test_more_rows_are_left_to_pytorch(backend, fuser_device):
    assert not fused(CASES["bias"][0], backend, *inputs_for(fuser_device, 17)).fused


@pytest.mark.parametrize(("most", "steps"), [(16, {"linear": 1}), (17, {})])
@torch.no_grad()
def test_rows_that_vary_must_always_be_few(most, steps, fuser_device):
    call = compiled(lambda x, weight: linear(x, weight), "fusejit_eager")
    with fusejit.torch.fusion_report() as report:
        for rows in (3, most):
            x, _, weight, *_ = inputs_for(fuser_device, rows, dtype=torch.float32)
            torch._dynamo.mark_dynamic(x, 0, min=2, max=most)
            torch.testing.assert_close(call(x, weight), linear(x, weight))
    assert (steps_in(report), report.graphs) == (steps, 1)


def test_every_rounding_is_kept_on_request(fuser_device):
    def function(x, r, a, b, c, v):
        return functional.silu(linear(x, a)), linear(r, b, v) + x

    report = fused(
        function, "fusejit_eager", *inputs_for(fuser_device, 4), options={"emulate_precision_casts": True}, margin=1.01
    )
    assert steps_in(report) == {"linear": 2, "silu": 1}


def test_weights_are_constant_only_after_a_launch_and_if_nothing_writes_them(fuser_device, calls):
    def function(x, r, a, b, c, v):
        c.mul_(0.5)
        return linear(linear(linear(linear(x, a), b), c), a * 2)

    report = fused(function, "fusejit_eager", *inputs_for(fuser_device, 2, dtype=torch.float32))
    assert steps_in(report) == {"linear": 4}
    assert [call.get("constant_weights", False) for call in calls if "weight" in call] == [False, True, False, False]
