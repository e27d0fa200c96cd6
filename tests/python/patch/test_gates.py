"""Norms whose forward() takes a gate."""

import pickle

import pytest
import torch
from torch.nn import functional

from fusejit.torch import patch

from support import tensor_kinds as kinds
from support.norm_modules import WIDTH, GatedRMSNorm, GateFirstRMSNorm, Weighted, randomized
from support.patch_checks import assert_left_to_pytorch, assert_same_on_the_kernel, compiled, patched_copy

NORMS = {"gate last": GatedRMSNorm, "gate first": GateFirstRMSNorm, "groups": lambda: GateFirstRMSNorm(groups=2)}


def rms(x):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6)


def norm_with(forward):
    return randomized(type("GatedNorm", (Weighted,), {"forward": lambda self, x, z: forward(self.weight, x, z)})())


def in_groups(x):
    return x.unflatten(-1, (4, 4))


@pytest.mark.parametrize("make", NORMS.values(), ids=NORMS)
def test_a_gated_norm_gives_the_originals_result(make, device):
    original = randomized(make()).to(device)
    module = patched_copy(original)
    x, gate = torch.randn(2, 2, 3, 5, WIDTH, device=device)
    sliced = torch.randn(2, 3, 5, 3 * WIDTH, device=device)[..., WIDTH : 2 * WIDTH]
    assert_same_on_the_kernel(original, module, x, gate)
    assert_same_on_the_kernel(original, module, x, gate=sliced)
    assert_same_on_the_kernel(original, module, gate=gate[0, 0], x=x[0, 0])
    assert_same_on_the_kernel(original, module, x.transpose(1, 2), gate.transpose(1, 2))
    assert_same_on_the_kernel(original, module, x, gate=sliced, wrap=compiled)
    assert_same_on_the_kernel(original, pickle.loads(pickle.dumps(module)), x, gate)


def test_an_optional_gate_may_be_left_out(device):
    original, x = randomized(GateFirstRMSNorm()).to(device), torch.randn(3, WIDTH, device=device)
    module = patched_copy(original)
    assert_same_on_the_kernel(original, module, x, x.flip(0))
    assert_same_on_the_kernel(original, module, x)
    assert_same_on_the_kernel(original, module, x, None, wrap=compiled)


def test_another_formula_without_the_gate_is_left_to_pytorch(device):
    class Halving(GatedRMSNorm):
        def forward(self, x, gate=None):
            return rms(x) * self.weight / 2 if gate is None else super().forward(x, gate)

    original = randomized(Halving()).to(device)
    assert_left_to_pytorch("no gate", original, patched_copy(original), torch.randn(3, WIDTH, device=device))


def test_mamba2s_f32_input_takes_a_bf16_gate_and_weight(device):
    original, x = randomized(GateFirstRMSNorm()).to(device, torch.bfloat16), torch.randn(3, WIDTH, device=device)
    assert_same_on_the_kernel(original, patched_copy(original), x, x.flip(0).bfloat16())


def test_a_gate_that_is_activated_in_16_bits_is_not_widened(device):
    original = norm_with(lambda w, x, z: rms(x) * w * functional.silu(z)).to(device)
    x = torch.randn(3, WIDTH, device=device)
    assert_left_to_pytorch("through torch.bfloat16", original, patched_copy(original), x, x.bfloat16())


@pytest.mark.filterwarnings("ignore:a fusejit module ran")
def test_a_gate_that_the_kernel_cannot_take_is_left_to_pytorch(device):
    original = randomized(GatedRMSNorm()).to(device)
    module, (x, gate) = patched_copy(original), torch.randn(2, WIDTH, WIDTH, device=device)
    module(x, gate)
    for words, odd in {
        "another shape": gate[:1],
        "another order": gate.T,
        "cannot hold": gate.double(),
        "not a plain tensor": kinds.halved(gate),
        "negated": kinds.negated(gate),
        "gradient": gate.clone().requires_grad_(),
    }.items():
        assert_left_to_pytorch(words, original, module, x, odd)
    for args, kwargs in [((x,), {}), ((x, gate, gate), {}), ((x, gate), {"gate": gate}), ((), {"gate": gate})]:
        with pytest.raises(TypeError):
            module(*args, **kwargs)


SPELLINGS = [  # (activation, gate_before_norm, formula)
    ("silu", False, lambda w, x, z: z * z.sigmoid() * rms(x) * (1 + w)),
    ("sigmoid", False, lambda w, x, z: rms(x) * w * z.sigmoid()),
    ("gelu", True, lambda w, x, z: functional.layer_norm(x * functional.gelu(z), (WIDTH,), w)),
    ("gelu_tanh", False, lambda w, x, z: rms(in_groups(x)).flatten(-2) * w * functional.gelu(z, approximate="tanh")),
]


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("activation", "gate_before_norm", "forward"), SPELLINGS)
def test_other_activations_and_spellings(activation, gate_before_norm, forward, dtype, device):
    original = norm_with(lambda *tensors: forward(*map(torch.Tensor.float, tensors)).to(tensors[1].dtype))
    module = patched_copy(original.to(device, dtype))
    formula = module.fusejit_formula
    assert (formula.activation, formula.gate_before_norm) == (activation, gate_before_norm)
    assert_same_on_the_kernel(original, module, *torch.randn(2, 7, WIDTH, device=device, dtype=dtype))


LOOK_ALIKES = [  # (words of the reason for skipping, formula)
    ("something else", lambda w, x, z: rms(x) * w),
    ("something else", lambda w, x, z: rms(x + z) * w),
    ("something else", lambda w, x, z: rms(x * functional.silu(z)) * w * functional.silu(z)),
    ("something else", lambda w, x, z: rms(x) * functional.silu(z) + w),
    ("something else", lambda w, x, z: rms(x) * w * z * functional.silu(z)),
    ("something else", lambda w, x, z: rms(z) * w * z.sigmoid()),
    ("something else", lambda w, x, z: rms(z) * w * functional.silu(x)),
    ("something else", lambda w, x, z: rms(x) * w * z * (1.7 * z).sigmoid()),
    ("calls clamp", lambda w, x, z: rms(x) * w * functional.silu(z.clamp(max=7))),
    ("writes into its input", lambda w, x, z: rms(x) * w * functional.silu(z, inplace=True)),
    ("another axis", lambda w, x, z: rms(x) * w * functional.silu(in_groups(z).mT.flatten(-2))),
    ("another axis", lambda w, x, z: rms(in_groups(x * functional.silu(z)).mT).mT.flatten(-2) * w),
    ("another axis", lambda w, x, z: (rms(in_groups(x * functional.silu(z))) * in_groups(w).T).flatten(-2)),
]


@pytest.mark.parametrize(("words", "forward"), LOOK_ALIKES)
def test_a_look_alike_is_skipped_with_the_reason(words, forward):
    assert words in patch(norm_with(forward)).skipped[""]
