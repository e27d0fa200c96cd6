"""fusejit.torch.generate gives what transformers' own loop does."""

import copy
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import fusejit.torch

from support.decode_steps import DECODERS, MIXTURES, VOCABULARY, endless_decoder
from support.fuser_checks import named_calls
from support.paths import TESTS
from support.small_models import pretrained

transformers = pytest.importorskip("transformers", minversion="5.17")
pytestmark = pytest.mark.filterwarnings("error:fusejit")

_shared = {}


@pytest.fixture
def llama(inductor_device):
    """One model for all tests that leave it as it is, so that its step compiles once."""
    if "llama" not in _shared:
        _shared["llama"] = endless_decoder("llama", inductor_device, num_hidden_layers=1)
    return _shared["llama"]


def prompt(model, batch=1, length=5):
    tokens = torch.randint(3, VOCABULARY, (batch, length), generator=torch.Generator().manual_seed(length))
    mask = torch.arange(length) >= torch.arange(batch)[:, None] % length  # padded on the left
    return {"input_ids": (tokens * mask).to(model.device), "attention_mask": mask.long().to(model.device)}


def agree(model, inputs, **settings):
    """Returns transformers' result."""
    got, want = fusejit.torch.generate(model, **inputs, **settings), model.generate(**inputs, **settings)
    assert type(got) is type(want)
    assert torch.equal(*(getattr(each, "sequences", each) for each in (got, want)))
    return want


def cache_of(output):
    return next(value for value in output.values() if isinstance(value, transformers.Cache))


def assert_same_keys(got, want):
    for ours, theirs in zip(got.layers, want.layers, strict=True):
        assert (type(ours), int(ours.get_seq_length())) == (type(theirs), int(theirs.get_seq_length()))
        torch.testing.assert_close((ours.keys, ours.values), (theirs.keys, theirs.values), atol=1e-4, rtol=1e-4)


@pytest.mark.filterwarnings("ignore:Dynamo detected")
@pytest.mark.parametrize("model_type", MIXTURES)
def test_a_mixtures_greedy_tokens_are_eager_pytorchs(model_type, inductor_device):
    layers = {"layer_types": ["sliding_attention"], "sliding_window": 6} if model_type == "gpt_oss" else {}
    model = endless_decoder(model_type, inductor_device, num_hidden_layers=1, **layers)
    with fusejit.torch.fusion_report() as report:
        want = agree(model, prompt(model, 3, 8), max_new_tokens=12)
    assert len(set(want[:, 8:].flatten().tolist())) > 3
    steps = [step for call in report.fused for step in call.steps if step in ("route", "experts", "weighted_sum")]
    assert steps == ["route", "experts", "experts", "weighted_sum"], str(report)


@pytest.mark.parametrize("model_type", sorted(DECODERS.keys() - {"gemma2"}))
def test_greedy_tokens_of_a_padded_batch_are_eager_pytorchs(model_type, inductor_device):
    """The prompt and the answer are each longer than a sliding window."""
    model = endless_decoder(model_type, inductor_device, **({} if "gemma" in model_type else {"num_hidden_layers": 1}))
    inputs, settings = prompt(model, 3, 8), {"max_new_tokens": 12, "return_dict_in_generate": True}
    with fusejit.torch.fusion_report() as report:
        got = fusejit.torch.generate(model, **inputs, **settings)
    want = model.generate(**inputs, **settings)
    assert torch.equal(got.sequences, want.sequences)
    assert len(set(want.sequences[:, 8:].flatten().tolist())) > 3
    layer = ["linear", "qkv", "attention", "linear", "linear", "linear"]
    assert [call.op for call in named_calls(report)] == layer * model.config.num_hidden_layers + ["linear"], str(report)
    for ours, theirs in zip(cache_of(got).layers, cache_of(want).layers, strict=True):
        assert ours.keys.shape == theirs.keys.shape
        torch.testing.assert_close(ours.keys[0], theirs.keys[0], atol=1e-4, rtol=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("model_type", sorted(DECODERS.keys() - {"gemma2"}))
def test_in_16_bits_a_greedy_token_is_the_best_or_ties_with_it(model_type):
    """The answer outgrows the first cache. A tie is a gap that eager PyTorch's own roundings could close."""
    lengths = {"max_position_embeddings": 2048} if model_type == "gpt2" else {}
    model = endless_decoder(model_type, "cuda", **lengths).bfloat16()
    exact = copy.deepcopy(model).float()
    with torch.inference_mode():
        sequences = fusejit.torch.generate(model, **prompt(model), max_new_tokens=1100)
        eager, wanted = (each(sequences[:, :-1]).logits[0, 4:].float() for each in (model, exact))
    gaps = wanted.amax(1) - wanted.gather(1, sequences[0, 5:, None])[:, 0]
    assert gaps.max() <= 2 * (eager - wanted).abs().max()
    assert (gaps > 0).sum() <= 2 * (eager.argmax(1) != wanted.argmax(1)).sum() + 10


def test_threads_share_a_model(llama):
    def answer(length):
        return fusejit.torch.generate(
            llama, **prompt(llama, 1, length), max_new_tokens=20, do_sample=True, top_k=1
        ).tolist()

    wanted = [answer(length) for length in range(3, 11)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(answer, range(3, 11))) == wanted


def test_other_lengths_and_small_batches_compile_nothing(llama, monkeypatch):
    agree(llama, prompt(llama), max_new_tokens=3), agree(llama, prompt(llama, 2), max_new_tokens=3)
    monkeypatch.setattr("fusejit.torch._generate.steps._LEAST_GROWTH", 1)
    with fusejit.torch.fusion_report() as report:
        for batch, length, answer in [(1, 1, 2), (1, 70, 4), (1, 9, 1), (5, 60, 9), (16, 3, 4)]:
            agree(llama, prompt(llama, batch, length), max_new_tokens=answer)
        agree(llama, {"input_ids": prompt(llama, 2)["input_ids"] + 1}, max_length=9)
    assert report.graphs == 0


class Collected(transformers.generation.BaseStreamer):
    def __init__(self):
        self.calls = []

    def put(self, value):
        self.calls.append((value.device.type, value.tolist()))

    def end(self):
        self.calls.append("end")


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("more", [{}, {"repetition_penalty": 1.3}], ids=["in the graph", "on the host"])
def test_end_tokens_pad_and_stop_and_a_streamer_gets_no_token_more(batch, more, llama):
    inputs = prompt(llama, batch)
    answers = llama.generate(**inputs, **more, max_new_tokens=8)[:, 5:]
    ends = [int(answers[row, 6 - 2 * row]) for row in range(batch)] + [VOCABULARY + 5]
    settings = {"max_new_tokens": 30, "eos_token_id": ends, "return_dict_in_generate": True, **more}
    ours, theirs = Collected(), Collected()
    got = fusejit.torch.generate(llama, **inputs, **settings, streamer=ours)
    want = llama.generate(**inputs, **settings, streamer=theirs)
    assert want.sequences.shape[1] <= 5 + 7
    assert torch.equal(got.sequences, want.sequences)
    assert ours.calls == [*theirs.calls[: len(ours.calls) - 1], "end"]
    assert len(ours.calls) == want.sequences.shape[1] - 5 + 2
    assert cache_of(got).get_seq_length() == want.sequences.shape[1] - 1


@pytest.mark.parametrize("least", [{"min_new_tokens": 1}, {"min_new_tokens": 4}, {"min_length": 3}, {"min_length": 8}])
def test_a_least_length_holds_the_end_back(least, llama):
    """All tokens but two are end tokens."""
    length = agree(llama, prompt(llama), max_new_tokens=12, eos_token_id=[*range(2, VOCABULARY)], **least).shape[1]
    assert length == max(5 + least.get("min_new_tokens", 0), least.get("min_length", 0)) + 1


def test_processors_and_criteria_see_each_step_once(llama):
    def run(generate):
        seen = []

        def processor(input_ids, scores):
            seen.append(input_ids.tolist())
            return scores.roll(input_ids.shape[1], -1)

        def criterion(input_ids, scores, **_):
            return torch.tensor([7, 9], device=input_ids.device) <= input_ids.shape[1]

        lists = {"logits_processor": [processor], "stopping_criteria": [criterion]}
        return generate(**prompt(llama, 2), **lists, max_new_tokens=20, eos_token_id=VOCABULARY).tolist(), seen

    (ours, seen), (theirs, theirs_seen) = run(lambda **each: fusejit.torch.generate(llama, **each)), run(llama.generate)
    assert (ours, seen) == (theirs, theirs_seen[:4])


def test_scores_and_logits_are_returned(llama):
    settings = {"return_dict_in_generate": True, "output_scores": True, "output_logits": True, "max_new_tokens": 4}
    settings |= {"do_sample": True, "top_k": 1, "temperature": 0.5}
    got, want = fusejit.torch.generate(llama, **prompt(llama), **settings), llama.generate(**prompt(llama), **settings)
    torch.testing.assert_close((got.scores, got.logits), (want.scores, want.logits), atol=1e-4, rtol=1e-4)


def test_the_checkpoints_settings_and_its_stop_strings_apply(llama, monkeypatch):
    tokenizers = pytest.importorskip("tokenizers")
    letters = {chr(32 + token): token for token in range(VOCABULARY)}
    core = tokenizers.Tokenizer(tokenizers.models.BPE(letters, []))
    core.decoder = tokenizers.decoders.Fuse()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core)
    config = transformers.GenerationConfig(max_new_tokens=12, no_repeat_ngram_size=1, pad_token_id=0)
    monkeypatch.setattr(llama, "generation_config", config)
    config.stop_strings = [tokenizer.decode(agree(llama, prompt(llama))[0, 8:10])]
    assert agree(llama, prompt(llama), tokenizer=tokenizer).shape[1] == 10


@pytest.mark.parametrize("kind", ["DynamicCache", "StaticCache"])
def test_a_cache_that_is_passed_carries_a_conversation_on(kind, llama):
    inputs, results = prompt(llama), []
    for generate in (lambda **each: fusejit.torch.generate(llama, **each), llama.generate):
        cache = getattr(transformers, kind)(config=llama.config, **({"max_cache_len": 16} if "Static" in kind else {}))
        settings = {"past_key_values": cache, "max_new_tokens": 4, "disable_compile": bool(results)}
        so_far = torch.cat([generate(**inputs, **settings), inputs["input_ids"][:, :2]], 1)
        results.append((generate(input_ids=so_far, attention_mask=torch.ones_like(so_far), **settings), cache))
    assert torch.equal(results[0][0], results[1][0])
    assert_same_keys(results[0][1], results[1][1])


def test_the_readmes_first_example_generates(llama, request):
    example = (request.config.rootpath / "README.md").read_text().split("```python")[1].split("```")[0]
    names = {"model": llama, "input_ids": prompt(llama)["input_ids"]}
    exec(example.replace("200", "9"), names)
    assert torch.equal(names["tokens"], llama.generate(names["input_ids"], max_new_tokens=9))


WITHOUT_COMPILERS = """
import sys, warnings
sys.modules["triton"] = None
sys.path.insert(0, {tests!r})
import torch, fusejit.torch
from support.decode_steps import decoder
warnings.filterwarnings("error", ".*fusejit")
model, tokens = decoder("llama", "cuda"), torch.arange(3, 9, device="cuda")[None]
assert torch.equal(fusejit.torch.generate(model, tokens, max_new_tokens=9), model.generate(tokens, max_new_tokens=9))
mlp, x = model.model.layers[0].mlp, torch.randn(2, 64, device="cuda")
step = torch.compile(mlp, backend="fusejit_eager", mode="reduce-overhead")
with torch.no_grad():
    for _ in range(4):
        torch.testing.assert_close(step(x.normal_()), mlp(x), atol=1e-4, rtol=1e-4)
print("agreed")
"""


@pytest.mark.gpu
def test_cuda_graphs_need_no_triton_and_no_c_compiler(python):
    assert python("-c", WITHOUT_COMPILERS.format(tests=str(TESTS)), CC="nothing", CXX="nothing") == "agreed\n"


def test_embeddings_may_stand_for_the_prompt(llama):
    agree(llama, {"inputs_embeds": llama.get_input_embeddings()(prompt(llama)["input_ids"]).detach()}, max_new_tokens=5)


def test_a_seed_repeats_the_samples(llama):
    def sampled(seed, length):
        torch.manual_seed(seed)
        return fusejit.torch.generate(llama, **prompt(llama, 2), do_sample=True, max_new_tokens=length).tolist()

    assert sampled(1, 8) == [row[:13] for row in sampled(1, 11)] != sampled(2, 8)


@pytest.mark.parametrize("settings", [{}, {"repetition_penalty": 1.1}], ids=["in the graph", "on the host"])
def test_no_draw_serves_two_steps(llama, monkeypatch, settings):
    """At this temperature a token follows from its draw alone."""
    monkeypatch.setattr("fusejit.torch._generate.choice._DRAWS_AHEAD", 3)
    torch.manual_seed(0)
    flat = {"do_sample": True, "temperature": 1e9, "top_k": 0, "num_return_sequences": 8, "max_new_tokens": 10}
    sequences = fusejit.torch.generate(llama, **prompt(llama), **flat, **settings)
    assert len(sequences[:, 5:].unique(dim=1).T) == 10


def test_sampled_tokens_have_the_distribution_that_transformers_draws_from(llama):
    """Each token's place in its step's distribution, with a random share of its own chance, is uniform."""
    settings = {"temperature": 1.4, "top_k": 20, "top_p": 0.8, "min_p": 0.2}
    torch.manual_seed(0)
    inputs = prompt(llama)
    sequences = fusejit.torch.generate(
        llama, **inputs, do_sample=True, num_return_sequences=16, max_new_tokens=48, **settings
    )
    with torch.no_grad():
        scores = llama(sequences[:, :-1]).logits[:, 4:].flatten(0, 1)
    kinds = ("Temperature", "TopK", "TopP", "MinP")
    for kind, value in zip(kinds, settings.values(), strict=True):
        scores = getattr(transformers, f"{kind}LogitsWarper")(value)(None, scores)
    chances = scores.softmax(-1).cpu()
    own = chances.gather(1, sequences[:, 5:].reshape(-1, 1).cpu())
    places = ((chances * (chances > own)).sum(1) + torch.rand(len(own)) * own[:, 0]).sort().values
    distance = (places - (torch.arange(len(places)) + 0.5) / len(places)).abs().max()
    assert own.min() > 0
    assert distance < 1.95 / len(places) ** 0.5  # Kolmogorov and Smirnov's bound, which chance passes once in 1000


def test_a_call_sees_the_weights_as_they_are_and_keeps_none(inductor_device):
    model = endless_decoder("llama", inductor_device, num_hidden_layers=1)
    before = agree(model, prompt(model), max_new_tokens=6)
    mlp = model.model.layers[0].mlp
    mlp.up_proj.weight.data = torch.randn_like(mlp.up_proj.weight)
    mlp.down_proj.weight = torch.nn.Parameter(torch.randn_like(mlp.down_proj.weight))
    assert not torch.equal(agree(model, prompt(model), max_new_tokens=6), before)
    weights = [weakref.ref(each.untyped_storage()) for each in model.parameters()]
    del model, mlp
    gc.collect()
    assert not any(each() for each in weights)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"num_beams": 2}, "does no beam search"),
        ({"prompt_lookup_num_tokens": 2}, "does no assisted generation"),
        ({"output_hidden_states": True, "return_dict_in_generate": True}, "has output_hidden_states"),
        ({"use_cache": False}, "has no cache"),
    ],
)
def test_what_the_loop_cannot_do_gives_one_warning(settings, reason, llama):
    with pytest.warns(UserWarning, match=reason) as caught:
        agree(copy.deepcopy(llama), prompt(llama), max_new_tokens=4, **settings)
    assert sum("fusejit" in str(each.message) for each in caught) == 1


def test_a_hook_is_called_at_every_step(llama):
    calls = []
    with llama.lm_head.register_forward_hook(lambda *_: calls.append(1)), pytest.warns(UserWarning, match="lm_head"):
        fusejit.torch.generate(llama, **prompt(llama), max_new_tokens=5)
    assert len(calls) == 5


def test_a_step_that_does_not_compile_runs_as_it_is(inductor_device):
    model = endless_decoder(
        "llama",
        inductor_device,
        num_hidden_layers=1,
        rope_parameters={"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4},
    )
    with pytest.warns(UserWarning, match="does not compile as one graph"):
        agree(model, prompt(model, 2), max_new_tokens=5)


def test_a_step_that_needs_the_host_is_not_captured(inductor_device):
    model = endless_decoder("llama", inductor_device, num_hidden_layers=1)
    model.model.layers[0].mlp.forward = lambda x: x * x[x > 0].mean()
    with pytest.warns(UserWarning, match="no CUDA graph can hold .* needs the host"):
        agree(model, prompt(model), max_new_tokens=5)


def test_a_model_that_drops_its_cache_midway_goes_on_without_the_graph(inductor_device):
    model = endless_decoder("phi3", inductor_device, num_hidden_layers=1, original_max_position_embeddings=9)
    with pytest.warns(UserWarning, match="not one token over its cache"):
        agree(model, prompt(model), max_new_tokens=9)


def test_no_step_runs_ahead_past_the_last_position(inductor_device):
    model = endless_decoder("gpt2", inductor_device, num_hidden_layers=1, max_position_embeddings=9)
    answer = model.generate(**prompt(model), max_length=10, no_repeat_ngram_size=1)[0]
    assert (
        agree(model, prompt(model), max_length=20, no_repeat_ngram_size=1, eos_token_id=int(answer[-1])).shape[1] == 10
    )


def test_smollm2_writes_the_same_text(inductor_device, any_vocabulary, request):
    model, tokenizer = pretrained(
        request, "AutoModelForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32
    )
    tokenizer.padding_side = "left"
    texts = ["A short history of the bicycle:", "Three things to see in Lisbon, in the order of a day's walk, are"]
    with fusejit.torch.fusion_report() as report:
        agree(
            model.to(inductor_device),
            tokenizer(texts, padding=True, return_tensors="pt").to(inductor_device),
            max_new_tokens=48,
        )
    assert len(report.fused) == 6 * 30 + 1
