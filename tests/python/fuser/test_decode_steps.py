"""A decode step of whole models: six launches a layer, and little else."""

import copy

import pytest
import torch

import fusejit.torch
from fusejit.torch._compile import eager
from fusejit.torch._compile.graph.aliases import is_alias
from fusejit.torch._compile.graph.nodes import FUSED_CALLS, name_of

from support.decode_steps import decoder, step_inputs
from support.fuser_checks import assert_as_accurate, compiled, each_backend, named_calls

LAYERS = 2
CASES = [
    ("llama", "fusejit", {}, 1),
    ("qwen2", "fusejit_eager", {"attn_implementation": "eager"}, 3),
    ("qwen3", "fusejit_eager", {"num_key_value_heads": 1}, 3),
    ("gemma2", "fusejit", {"attn_implementation": "eager", "layer_types": ["full_attention"] * LAYERS}, 3),
    ("phi3", "fusejit_eager", {}, 1),
    ("gpt2", "fusejit", {}, 3),
]


def contents(inputs):
    return [each for layer in inputs["past_key_values"].layers for each in (layer.keys, layer.values)]


@pytest.mark.parametrize(("model_type", "backend", "settings", "batch"), CASES, ids=[case[0] for case in CASES])
@torch.no_grad()
def test_a_layer_takes_six_launches_and_is_as_accurate_as_eager_pytorch(
    model_type, backend, settings, batch, fuser_device
):
    model = decoder(model_type, fuser_device, **settings).bfloat16()
    exact = copy.deepcopy(model).float()
    new_inputs, exact_inputs = (step_inputs(each, batch, padded=batch > 1) for each in (model, exact))
    step, ours, theirs, wanted = compiled(model, backend), new_inputs(), new_inputs(), exact_inputs()
    with fusejit.torch.fusion_report() as report:
        for _ in range(3):
            assert_as_accurate(step(**ours).logits, model(**theirs).logits, exact(**wanted).logits, margin=1.25)
    assert_as_accurate(contents(ours), contents(theirs), contents(wanted), margin=1.25)
    assert [int(layer.get_seq_length()) for layer in ours["past_key_values"].layers] == [8] * LAYERS
    assert [call.op for call in named_calls(report)] == ["linear", "qkv", "attention", *["linear"] * 3] * LAYERS + [
        "linear"
    ], str(report)
    assert report.graphs == 1


@torch.no_grad()
def test_the_kernels_around_the_layers_are_few(fuser_device, monkeypatch):
    others, finish = [], eager.finish

    def listing(module):
        steps = [node for node in module.graph.nodes if name_of(node) not in ("", "getitem", *FUSED_CALLS)]
        others.extend(name_of(node).rstrip("_") for node in steps if not is_alias(node))
        finish(module)

    monkeypatch.setattr(eager, "finish", listing)
    model = decoder("llama", fuser_device, dtype=torch.bfloat16)
    with fusejit.torch.fusion_report() as report:
        compiled(model, "fusejit_eager")(**step_inputs(model, 2)())
    assert len(others) + len(report.fused) - len(named_calls(report)) <= 6, (others, str(report))


@pytest.mark.parametrize("batch", [(), (1,), (3,)])
@torch.no_grad()
def test_angles_take_no_matrix_product(batch, fuser_device):
    def step(x, weight, frequencies, positions):
        return x @ weight, frequencies @ positions.unsqueeze(-2).float()

    inputs = [torch.randn(shape, device=fuser_device) for shape in ((1, 16), (16, 16), (*batch, 8, 1))]
    inputs.append(torch.randint(1 << 20, (*batch, 2), device=fuser_device))
    call = compiled(step, "fusejit_eager")
    assert torch.equal(call(*inputs)[1], inputs[2] * inputs[3].unsqueeze(-2))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True) as profile:
        call(*inputs)
    assert [8, 1] not in [
        list(shape[-2:]) for event in profile.events() if "mm" in event.name for shape in event.input_shapes
    ]


@each_backend
@torch.no_grad()
def test_whispers_decoder_attends_to_its_cache_and_to_the_audio(backend, fuser_device):
    transformers = pytest.importorskip("transformers")
    sizes = {"d_model": 64, "decoder_ffn_dim": 128, "decoder_attention_heads": 4, "decoder_layers": 1}
    config = transformers.WhisperConfig(
        vocab_size=99,
        pad_token_id=0,
        bos_token_id=1,
        eos_token_id=2,
        decoder_start_token_id=1,
        encoder_layers=1,
        **sizes,
    )
    model = transformers.models.whisper.modeling_whisper.WhisperDecoder(config).to(fuser_device).eval()
    audio, tokens = torch.randn(2, 30, 64, device=fuser_device), torch.randint(99, (2, 5), device=fuser_device)
    cache = transformers.EncoderDecoderCache(*(transformers.StaticCache(config, room) for room in (12, 30)))
    model(tokens[:, :4], encoder_hidden_states=audio, past_key_values=cache)
    with fusejit.torch.fusion_report() as report:
        got, want = (
            each(tokens[:, 4:], encoder_hidden_states=audio, past_key_values=copy.deepcopy(cache))[0]
            for each in (compiled(model, backend), model)
        )
    torch.testing.assert_close(got, want, atol=1e-4, rtol=1e-4)
    ops = ["linear", "qkv", "attention", "linear", "linear", "attention", "linear", "linear", "linear"]
    assert [call.op for call in named_calls(report)][: len(ops)] == ops, str(report)


@pytest.mark.gpu
@each_backend
@torch.no_grad()
def test_reduce_overhead_replays_a_cuda_graph(backend):
    model = decoder("llama", "cuda")
    new_inputs = step_inputs(model, 2)
    ours, theirs, step = new_inputs(), new_inputs(), compiled(model, backend, mode="reduce-overhead")
    for layer in ours["past_key_values"].layers:
        for each in (layer.keys, layer.values, layer.cumulative_length):
            torch._dynamo.mark_static_address(each)
    for number in range(6):
        ours["input_ids"] = theirs["input_ids"] = torch.full_like(ours["input_ids"], 7 + number)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            got = step(**ours).logits.clone()
        torch.testing.assert_close(got, model(**theirs).logits, atol=1e-3, rtol=1e-3)
    launches = [event.name for event in profile.events() if "Launch" in event.name]
    assert launches.count("cudaGraphLaunch") == 1
    assert len(launches) < 5, launches


@torch.no_grad()
def test_reduce_overhead_says_why_a_graph_runs_as_it_is(fuser_device):
    x, weight, shift = (
        torch.randn(2, 16, device=fuser_device),
        torch.randn(8, 16, device=fuser_device),
        torch.tensor(2.0),
    )
    call = compiled(lambda x, weight, shift: (x @ weight.T) * shift.exp(), "fusejit_eager", mode="reduce-overhead")
    with pytest.warns(UserWarning, match="without a CUDA graph, since its tensors are not all on one GPU"):
        torch.testing.assert_close(call(x, weight, shift), x @ weight.T * shift.exp())
