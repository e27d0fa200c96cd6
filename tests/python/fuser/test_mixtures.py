"""Mixtures of experts, as transformers writes them: four launches at decode, and one pass to combine a prompt."""

import copy

import pytest
import torch

import fusejit.torch

from support.decode_steps import MIXTURES, decoder, step_inputs
from support.fuser_checks import BACKENDS, assert_as_accurate, compiled, each_backend, named_calls

transformers = pytest.importorskip("transformers", minversion="5.17")
pytestmark = [pytest.mark.filterwarnings("error:fusejit"), pytest.mark.filterwarnings("ignore:Dynamo detected")]

GATES = {"gpt_oss": "quick_gelu_gate"}
FORMS = ("grouped_mm", "batched_mm")
# Each family meets both forms and both back ends, and each form both back ends.
CASES = [(family, FORMS[j], BACKENDS[(i + j) % 2]) for i, family in enumerate(MIXTURES) for j in range(2)]


class Mixture(torch.nn.Module):
    """A layer's second half, and the norm after it."""

    def __init__(self, family, form, device, **settings):
        super().__init__()
        model = decoder(family, device, experts_implementation=form, **settings).model
        self.before, self.mlp, self.after = model.layers[0].post_attention_layernorm, model.layers[0].mlp, model.norm

    def forward(self, x):
        y = self.mlp(self.before(x))
        h = x + (y[0] if isinstance(y, tuple) else y)
        return h, self.after(h)


@torch.no_grad()
def steps_of(mixture, backend, *shapes, dtype=torch.bfloat16, **settings):
    """Checks the results too. In 16 bits, a token whose choice is a near tie may get other experts than in f32."""
    exact, mixture = copy.deepcopy(mixture.to(dtype)).float(), mixture
    call, device = compiled(mixture, backend, **settings), mixture.before.weight.device
    with fusejit.torch.fusion_report() as report:
        for shape in shapes:
            x = torch.randn(*shape, 64).to(device, dtype)
            got, eager, want = call(x), mixture(x), exact(x.float())
            errors = [(each[0] - want[0]).norm(dim=-1) / want[0].norm(dim=-1) for each in (got, eager)]
            is_clear = (errors[0] < 0.03) & (errors[1] < 0.03)
            assert is_clear.sum() >= 0.9 * (errors[1] < 0.03).sum() > 0
            assert_as_accurate(*([each[is_clear] for each in pair] for pair in (got, eager, want)), margin=1.25)
    return [" + ".join(call.steps) for call in named_calls(report)], report


def decode_steps(family):
    up = f"rms_norm + experts + {GATES.get(family, 'silu_gate')}"
    if family != "deepseek_v3":
        return ["rms_norm + linear", "route", up, "experts + weighted_sum + y_residual", "rms_norm"]
    shared = ["rms_norm + linear + silu_gate", "linear", "experts + weighted_sum + y_residual"]
    return ["rms_norm + linear", "route", up, *shared, "residual + rms_norm"]


@pytest.mark.parametrize(("family", "form", "backend"), CASES)
def test_a_mixture_takes_four_launches_at_decode(family, form, backend, fuser_device):
    tokens = 1 if family in ("qwen3_moe", "mixtral") else 7
    steps, report = steps_of(Mixture(family, form, fuser_device), backend, (tokens, 1))
    assert sorted(steps) == sorted(decode_steps(family)), str(report)
    assert not report.missed, str(report)


@each_backend
def test_the_sorted_form_of_other_dtypes_is_fused_too(backend, fuser_device):
    steps, report = steps_of(Mixture("gpt_oss", "grouped_mm", fuser_device), backend, (2, 2), dtype=torch.float32)
    assert steps == decode_steps("gpt_oss"), str(report)


@each_backend
@pytest.mark.parametrize("family", MIXTURES)
def test_a_prompts_rows_are_combined_added_and_normalized_in_one_pass(family, backend, fuser_device):
    shapes = [(2, 40), (3, 21)] if family == "mixtral" else [(2, 40)]
    steps, report = steps_of(Mixture(family, "grouped_mm", fuser_device), backend, *shapes, dynamic=len(shapes) > 1)
    last = (
        ["combine + residual", "residual + rms_norm"] if family == "deepseek_v3" else ["combine + residual + rms_norm"]
    )
    assert (steps[1], steps[-len(last) :], report.graphs) == ("route", last, 1), str(report)
    assert not any("experts" in step for step in steps)


def test_the_batched_form_reads_the_experts_in_place_for_any_number_of_tokens(fuser_device):
    steps, report = steps_of(Mixture("qwen3_moe", "batched_mm", fuser_device), "fusejit", (2, 20), (3, 9), dynamic=True)
    assert {"route", "experts + weighted_sum + y_residual"} <= {*steps}, str(report)
    assert report.graphs == 1


@pytest.mark.parametrize("form", FORMS)
def test_every_rounding_stays_on_request(form, fuser_device):
    mixture, options = Mixture("gpt_oss", form, fuser_device), {"emulate_precision_casts": True}
    steps, report = steps_of(mixture, "fusejit_eager", (3, 1), options=options)
    assert not any("weighted_sum" in step or "combine" in step or "experts +" in step for step in steps), str(report)


def keep_second_half(mixture, by_remainder):
    """What transformers leaves the second of two ranks under expert parallelism, but for the all-reduce."""
    experts, router = mixture.mlp.experts, getattr(mixture.mlp, "router", None) or mixture.mlp.gate
    own = experts.num_experts = experts.num_experts // 2
    experts._is_expert_parallel = True
    for parameter in experts.parameters():
        parameter.data = parameter.data[own:].clone()

    def mask_the_others(_, __, outputs):
        logits, weights, indices = outputs
        is_other = indices // own != 1
        if by_remainder:  # as its later releases do
            return logits, weights.masked_fill(is_other, 0.0), torch.where(is_other, own, indices % own)
        indices = torch.fmod(indices.masked_fill(is_other, -1), own)
        return logits, weights.masked_fill(is_other, 0.0), indices.masked_fill(indices == -1, own)

    router.register_forward_hook(mask_the_others)
    return mixture


@each_backend
@pytest.mark.parametrize(("form", "tokens"), [("grouped_mm", 5), ("batched_mm", 5), ("grouped_mm", 50)])
def test_a_ranks_share_of_the_experts_is_fused(form, tokens, backend, fuser_device):
    mixture = keep_second_half(Mixture("gpt_oss", form, fuser_device), by_remainder=backend == "fusejit")
    steps, report = steps_of(mixture, backend, (tokens, 1))
    assert steps == decode_steps("gpt_oss") if tokens == 5 else steps[-1] == "combine + residual + rms_norm", str(
        report
    )


@pytest.mark.parametrize(("family", "backend"), [("qwen3_moe", "fusejit"), ("mixtral", "fusejit_eager")])
@torch.no_grad()
def test_a_whole_layer_takes_eight_launches(family, backend, fuser_device):
    model = decoder(family, fuser_device, experts_implementation="grouped_mm", num_hidden_layers=1)
    new_inputs, step = step_inputs(model, 2), compiled(model, backend)
    with fusejit.torch.fusion_report() as report:
        torch.testing.assert_close(step(**new_inputs()).logits, model(**new_inputs()).logits, atol=1e-4, rtol=1e-4)
    ops = ["linear", "qkv", "attention", "linear", "linear", "route", "linear", "linear", "linear"]
    assert [call.op for call in named_calls(report)] == ops, str(report)
