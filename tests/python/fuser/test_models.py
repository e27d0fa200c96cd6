"""The steps that each back end fuses in small models, and the accuracy of the results."""

import copy

import pytest
import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

import fusejit.torch

from support.fuser_checks import BACKENDS, assert_as_accurate, compiled, steps_in
from support.small_models import pretrained, small_model

_DECODER = {"residual + rms_norm": 4, "silu_gate": 2}
_ENCODER = {"residual + layer_norm": 4, "gelu": 2}
_RESNET = "input_bias + residual + group_norm + silu"
_SHORTCUT = "before + group_norm + silu"  # which adds two convolutions and their biases
# What "fusejit" fuses. "fusejit_eager" fuses these and more, since it leaves no step to a kernel of Inductor's.
STEPS = {
    "llama": _DECODER | {"qkv + rope": 2},
    "qwen3": _DECODER | {"qkv + qk_norm + rope": 2},
    "gemma3": {"first_norm + residual + rms_norm": 4, "qkv + qk_norm + rope": 2, "gelu_tanh_gate": 2},
    "gpt_oss": {"residual + rms_norm": 1, "rope": 2, "route": 1, "experts + weighted_sum + y_residual": 1},
    "qwen3_next": _DECODER | {"qkv + qk_norm + rope": 1},
    "bert": _ENCODER,
    "vit": _ENCODER,
    "convnext": {"input_bias + layer_norm": 3, "gelu": 2, "before + residual + layer_norm": 1},
    "unet": {_RESNET: 3, _SHORTCUT: 1, "residual + layer_norm": 3, "group_norm + silu": 2, "gelu_gate": 1},
    "decoder": {_RESNET: 1, _SHORTCUT: 1, "input_bias + group_norm + silu": 4, "residual + group_norm + silu": 3},
    "flux": {
        "rms_norm + rope": 4,
        "qkv + qk_norm + rope": 1,
        "layer_norm + after": 2,
        "before + residual + layer_norm + after": 2,
        "gelu_tanh": 3,
    },
}
WITHOUT_INDUCTOR = {
    "gpt_oss": {"experts + quick_gelu_gate": 1},
    "qwen3_next": {"rms_norm + silu_gate": 1, "l2_norm": 1, "l2_norm + after": 1},
}


class BiasAddedApart(TorchFunctionMode):
    """On a GPU, PyTorch rounds a convolution before it adds the bias. This makes the CPU do the same."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.conv2d and args[2] is not None:
            return function(*args[:2], None, *args[3:]) + args[2][:, None, None]
        return function(*args, **(kwargs or {}))


def in_16_bits(model, inputs, dtype):
    """Only the parameters are rounded, as when a checkpoint is loaded."""
    narrow = copy.deepcopy(model)
    for exact, parameter in zip(model.parameters(), narrow.parameters(), strict=True):
        parameter.data = parameter.data.to(dtype)
        exact.copy_(parameter)
    floats = {name: x.to(dtype) for name, x in inputs.items() if torch.is_tensor(x) and x.is_floating_point()}
    inputs.update({name: x.float() for name, x in floats.items()})
    return narrow, inputs | floats


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("family", STEPS)
@torch.no_grad()
def test_a_model_is_fused_and_is_as_accurate_as_eager_pytorch(family, backend, fuser_device):
    exact, exact_inputs = small_model(family, fuser_device)
    model, inputs = in_16_bits(exact, exact_inputs, torch.bfloat16)
    with fusejit.torch.fusion_report() as report:
        got = compiled(model, backend)(**inputs)[0]
    with BiasAddedApart():
        eager = model(**inputs)[0]
    # Where a call saves no rounding the two errors are equal but for chance, which in so few values is some percent.
    assert_as_accurate(got, eager, exact(**exact_inputs)[0], margin=1.05)
    wanted = STEPS[family] | (WITHOUT_INDUCTOR.get(family, {}) if backend == "fusejit_eager" else {})
    assert all(steps_in(report).get(steps, 0) >= count for steps, count in wanted.items()), str(report)


@pytest.mark.parametrize("backend", BACKENDS)
@torch.no_grad()
def test_minilm_gives_the_same_embeddings(backend, fuser_device, request):
    model, tokenizer = pretrained(request, "AutoModel", "sentence-transformers/all-MiniLM-L6-v2", dtype=torch.float16)
    sentences = [
        "The harbour froze over twice that winter.",
        "Simmer the onions until they are soft.",
        "Who goes there?",
    ]
    batch = tokenizer([f"{a} {b}" for a in sentences for b in sentences], padding=True, return_tensors="pt").to(
        fuser_device
    )

    def embed(encoder):
        mask = batch["attention_mask"][..., None]
        return functional.normalize((encoder(**batch).last_hidden_state.float() * mask).sum(1) / mask.sum(1))

    with fusejit.torch.fusion_report() as report:
        got = embed(compiled(model.to(fuser_device), backend))
    eager, exact = embed(model), embed(model.float())
    print(f"errors against f32: {(got - exact).norm():.3e} fused, {(eager - exact).norm():.3e} eager")
    assert steps_in(report)["residual + layer_norm"] >= 12
    assert_as_accurate(got, eager, exact, margin=1.05)
    assert (got * exact).sum(1).min() > 0.99999


@pytest.mark.parametrize("backend", BACKENDS)
def test_smollm2_writes_the_same_text(backend, fuser_device, request):
    model, tokenizer = pretrained(
        request, "AutoModelForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32
    )
    prompt = tokenizer("A short history of the bicycle:", return_tensors="pt").to(fuser_device)
    settings = {"max_new_tokens": 32, "do_sample": False, "cache_implementation": "static", "disable_compile": True}
    want = model.to(fuser_device).generate(**prompt, **settings)
    model.forward = compiled(model.forward, backend)
    with fusejit.torch.fusion_report() as report:
        got = model.generate(**prompt, **settings)
    assert tokenizer.decode(got[0]) == tokenizer.decode(want[0])
    assert steps_in(report)["qkv + rope"] == 30 * report.graphs > 0
