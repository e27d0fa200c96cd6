"""What patch() finds in language models and keeps of them. No kernel runs: the tensors are on the CPU or meta."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad

import fusejit
import fusejit.torch
from fusejit.torch._patch.foreign import formula_of

from support.small_models import language_model


@pytest.mark.parametrize("model_type", ["llama", "qwen3", "gemma2", "olmo2", "cohere", "gpt2"])
def test_patch_keeps_the_state_dict_and_the_gradients(model_type):
    original = language_model(model_type)
    model = copy.deepcopy(original)
    parameters = list(model.parameters())
    report = fusejit.torch.patch(model)
    norms = [name for name, module in original.named_modules() if type(module).__name__.endswith("Norm")]
    assert (list(report.swapped), report.skipped) == (norms, {})
    assert str(report).startswith(f"swapped {len(norms)} ")
    assert all(a is b for a, b in zip(parameters, model.parameters(), strict=True))
    assert list(model.state_dict()) == list(original.state_dict())
    assert not fusejit.torch.patch(model).swapped

    tokens = torch.arange(8)[None]
    original(tokens).logits.sum().backward()
    with pytest.warns(UserWarning, match="needs a gradient"):
        model(tokens).logits.sum().backward()
    assert all(torch.equal(a.grad, b.grad) for a, b in zip(original.parameters(), parameters, strict=True))

    norm = model.get_submodule(norms[0])
    assert type(pickle.loads(pickle.dumps(norm))) is type(copy.deepcopy(norm)) is type(norm)
    with torch.no_grad():
        compiled = torch.compile(norm.to("meta", torch.bfloat16), fullgraph=True, backend="aot_eager")
        x = torch.empty(2, *norm.weight.shape, dtype=torch.bfloat16, device="meta")
        assert compiled(x).shape == x.shape


@pytest.mark.parametrize(
    ("model_type", "offset", "rounds"), [("llama", 0, True), ("gemma2", 1, False), ("olmo2", 0, False)]
)
def test_the_formula_is_found_by_running_the_module(model_type, offset, rounds):
    formula = formula_of(language_model(model_type).model.norm)
    assert (formula.weight_offset, formula.round_before_weight) == (offset, rounds)


def test_patch_leaves_lookalikes_and_says_why():
    class OutsideEpsRMSNorm(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.eps = nn.Parameter(torch.ones(8)), 1e-6

        def forward(self, x):
            return x / (x.square().mean(-1, keepdim=True).sqrt() + self.eps) * self.weight

    class LayerNorm2d(nn.LayerNorm):
        def forward(self, x):
            return super().forward(x.movedim(1, -1)).movedim(-1, 1).relu()

    offloaded = nn.GroupNorm(2, 8)
    offloaded.forward = offloaded.forward
    report = fusejit.torch.patch(nn.Sequential(OutsideEpsRMSNorm(), LayerNorm2d(8), offloaded, nn.RMSNorm(8)))
    assert (report.swapped, list(report.skipped)) == ({"3": "RMSNorm"}, ["0", "1", "2"])
    assert "skipped 1: LayerNorm2d" in str(report)


def test_a_forward_mode_gradient_is_kept():
    norm, x = fusejit.torch.LayerNorm(8, elementwise_affine=False), torch.randn(2, 8)
    with forward_ad.dual_level(), pytest.warns(UserWarning, match="needs a gradient"):
        assert forward_ad.unpack_dual(norm(forward_ad.make_dual(x, x))).tangent is not None
