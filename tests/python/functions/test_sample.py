"""`sample` against transformers' processors, and against the distribution that it should draw from."""

import math

import pytest
import torch

import fusejit
import fusejit.torch

from support.reference_sites import real_site_but_for_pointwise

VOCABULARY = 96
SETTINGS = [
    {},
    {"temperature": 0.6},
    {"top_k": 5},
    {"top_p": 0.8},
    {"min_p": 0.1},
    {"temperature": 1.7, "top_k": 30, "top_p": 0.9, "min_p": 0.15},
]


def by_transformers(logits, temperature=1.0, top_k=None, top_p=1.0, min_p=0.0):
    """The probabilities, in float64."""
    transformers = pytest.importorskip("transformers")
    processors = [
        transformers.TemperatureLogitsWarper(temperature),
        transformers.TopKLogitsWarper(top_k or logits.shape[-1]),
        transformers.TopPLogitsWarper(top_p),
        transformers.MinPLogitsWarper(min_p),
    ]
    return transformers.LogitsProcessorList(processors)(None, logits.double()).softmax(-1)


def drawn_from(probabilities, uniform):
    return (probabilities.cumsum(-1) <= uniform[..., None]).sum(-1)


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_the_tokens_are_those_of_transformers_processors(settings, device):
    logits, uniform = 2 * torch.randn(24, VOCABULARY, device=device), torch.rand(24, device=device)
    logits[:, ::7] = -torch.inf
    wanted = drawn_from(by_transformers(logits, **settings), uniform)
    torch.testing.assert_close(fusejit.sample(logits, uniform, **settings), wanted)


def test_each_row_may_have_settings_of_its_own(device):
    rows = [{"temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0} | each for each in SETTINGS * 2]
    rows.append(rows[0] | {"temperature": 0.0})
    logits, uniform = torch.randn(len(rows), VOCABULARY, device=device), torch.rand(len(rows), device=device)
    wanted = torch.stack([fusejit.sample(logits[row], uniform[row], **each) for row, each in enumerate(rows)])
    tensors = {name: torch.tensor([row[name] for row in rows], device=device) for name in rows[0]}
    for top_k in (tensors["top_k"], tensors["top_k"].int()):
        torch.testing.assert_close(fusejit.sample(logits, uniform, **tensors | {"top_k": top_k}), wanted)

    shared = {name: values[len(SETTINGS) - 1] for name, values in tensors.items()}
    wanted = fusejit.sample(logits, uniform, **SETTINGS[-1])
    torch.testing.assert_close(fusejit.sample(logits, uniform, **shared), wanted)


def test_the_tokens_pass_a_chi_square_test(device):
    draws, top_k, temperature = 200_000 if device == "cuda" else 1500, 12, 1.5
    logits = torch.randn(VOCABULARY, device=device)
    uniform = torch.rand(draws, device=device)
    tokens = fusejit.sample(logits.expand(draws, -1), uniform, temperature=temperature, top_k=top_k)
    values, kept = logits.topk(top_k)
    seen, expected = tokens.bincount(minlength=VOCABULARY)[kept], draws * (values / temperature).softmax(0)
    assert seen.sum() == draws
    assert ((seen - expected) ** 2 / expected).sum() < 31.26  # which 11 degrees of freedom pass once in 1000


def test_ties_stay_together_and_the_argmax_is_the_first(device):
    logits = torch.zeros(3, VOCABULARY, dtype=torch.bfloat16, device=device)
    logits[:, [9, 40, 77]] = 1
    uniform = torch.tensor([0.1, 0.5, 0.9], device=device)
    assert fusejit.sample(logits, uniform, top_k=2).tolist() == [9, 40, 77]
    assert fusejit.sample(logits, uniform, top_p=0).tolist() == [9, 40, 77]
    assert fusejit.sample(logits, uniform, temperature=0).tolist() == [9, 9, 9]
    assert fusejit.sample(logits, None, temperature=0, top_k=2).tolist() == [9, 9, 9]


def test_rows_that_are_not_finite_give_pytorchs_argmax(device):
    logits = torch.randn(4, VOCABULARY, device=device)
    logits[0], logits[1], logits[2, 50:], logits[3, 20::9] = -torch.inf, torch.nan, torch.inf, torch.nan
    for settings in SETTINGS:
        assert fusejit.sample(logits, torch.rand(4, device=device), **settings).tolist() == [0, 0, 50, 20]


def test_views_of_any_alignment_give_the_tokens_of_their_copies(device):
    logits = torch.randn(2, 3, 5, VOCABULARY + 3, device=device).bfloat16()[:, :, -1, 1:-2]
    uniform, tokens = torch.rand(3, 2, device=device).T, torch.full((2, 3, 4), -1, device=device)
    wanted = fusejit.sample(logits.reshape(6, -1).clone(), uniform.flatten(), top_p=0.9).view(2, 3)
    y = tokens[..., 2]
    assert fusejit.sample(logits, uniform, top_p=0.9, y=y) is y
    torch.testing.assert_close(y, wanted)
    assert (tokens >= 0).sum() == 6
    assert fusejit.sample(logits[:0], uniform[:0]).shape == (0, 3)


@pytest.mark.parametrize("backend", ["aot_eager", "fusejit_eager", "fusejit"])
def test_calls_compile_among_other_ops(backend, fuser_device, monkeypatch):
    monkeypatch.setattr(fusejit.torch._ops.sites, "site", real_site_but_for_pointwise)

    def choose(logits, uniform, top_k, y):
        fusejit.sample(logits, uniform, temperature=0.7, top_k=20, top_p=0.9, y=y)
        return y + 1, fusejit.sample(logits * 2, uniform, top_k=top_k), fusejit.sample(logits[0], temperature=0)

    torch.compiler.reset()
    compiled = torch.compile(choose, backend=backend, fullgraph=True)
    for rows in (3, 5):
        inputs = torch.randn(rows, VOCABULARY, device=fuser_device), torch.rand(rows, device=fuser_device)
        top_k, y, other = (torch.arange(rows, device=fuser_device) for _ in range(3))
        torch.testing.assert_close((compiled(*inputs, top_k, y), y), (choose(*inputs, top_k, other), other))


def test_wrong_arguments_are_refused_by_name(device):
    logits, uniform = torch.ones(3, VOCABULARY, device=device), torch.zeros(3, device=device)
    fusejit.sample(logits, uniform, temperature=1, top_k=1, top_p=1, min_p=1)
    for words, wrong in [
        ("uniform is missing", {"uniform": None}),
        ("uniform is missing", {"uniform": None, "temperature": uniform}),
        ("uniform has shape", {"uniform": uniform[:1]}),
        ("uniform.*f32", {"uniform": uniform.double()}),
        ("x has no axes", {"x": logits[0, 0]}),
        ("from 1 to 2.30 logits", {"x": logits[:, :0]}),
        ("f64", {"x": logits.double()}),
        ("temperature is -1", {"temperature": -1}),
        ("temperature is nan", {"temperature": math.nan}),
        ("top_k is -1", {"top_k": -1}),
        ("top_k is 2.5", {"top_k": 2.5}),
        ("top_p is 1.5", {"top_p": 1.5}),
        ("min_p is -0.5", {"min_p": -0.5}),
        ("top_k.*int", {"top_k": uniform}),
        ("top_p has shape", {"top_p": uniform[:2]}),
        ("both given", {"min_p": uniform, "row_min_p": uniform}),
        ("y.*int64", {"y": uniform.int()}),
        ("gate", {"gate": logits}),
    ]:
        with pytest.raises(fusejit.Error, match=words):
            fusejit.sample(
                **{"x": logits, "uniform": uniform, "temperature": 1, "top_k": 1, "top_p": 1, "min_p": 1} | wrong
            )


@pytest.mark.gpu
@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_a_whole_vocabulary_agrees_with_transformers(settings):
    torch.manual_seed(0)
    logits, uniform = 4 * torch.randn(40, 151936, device="cuda"), torch.rand(40, device="cuda")
    probabilities = by_transformers(logits, **settings)
    tokens = fusejit.sample(logits, uniform, **settings)
    assert (probabilities.gather(1, tokens[:, None]) > 0).all()
    assert (drawn_from(probabilities, uniform - 2e-5) <= tokens).all()
    assert (tokens <= drawn_from(probabilities, uniform + 2e-5)).all()


@pytest.mark.gpu
def test_a_graph_follows_the_settings_on_the_device():
    logits, uniform = torch.randn(4, 50257, dtype=torch.float16, device="cuda"), torch.rand(4, device="cuda")
    temperature, top_k, graph = torch.ones(4, device="cuda"), torch.arange(4, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tokens = fusejit.sample(logits, uniform, temperature=temperature, top_k=top_k, top_p=0.9)
    for settings in ({"temperature": 0, "top_k": 0}, {"temperature": 0.7, "top_k": 50}, {"temperature": 2, "top_k": 0}):
        logits.normal_()
        temperature.fill_(settings["temperature"])
        top_k.fill_(settings["top_k"])
        graph.replay()
        torch.testing.assert_close(tokens, fusejit.sample(logits, uniform, top_p=0.9, **settings))


@pytest.mark.gpu
def test_the_widest_rows_reach_past_32_bits():
    if torch.cuda.mem_get_info()[0] < 7 << 30:
        pytest.skip("needs 7 GB on the GPU")
    logits = torch.zeros(3, 1 << 30, dtype=torch.bfloat16, device="cuda")
    uniform = torch.tensor([0, 0.25, 1 - 2**-24], device="cuda")
    assert fusejit.sample(logits, uniform, top_k=50, top_p=0.9).tolist() == [0, 1 << 28, (1 << 30) - 64]
    logits[:, -1] = 1
    assert fusejit.sample(logits, temperature=0).tolist() == [(1 << 30) - 1] * 3
    assert fusejit.sample(logits, uniform, top_k=1).tolist() == [(1 << 30) - 1] * 3
