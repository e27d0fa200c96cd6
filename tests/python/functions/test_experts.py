"""`route`, the experts of `linear` and combining, against PyTorch's own ops."""

import pytest
import torch
from torch.nn import functional

import fusejit

EXPERTS, CHOICES, WIDTH, INNER = 6, 2, 16, 8


def random_mixture(device):
    shapes = {"up": (EXPERTS, 2 * INNER, WIDTH), "down": (EXPERTS, INNER, WIDTH), "bias": (EXPERTS, WIDTH)}
    return {name: torch.randn(shape, device=device) / 3 for name, shape in shapes.items()}


def by_fusejit(x, logits, up, down, bias):
    weights, experts = fusejit.route(logits, top_k=CHOICES, renormalize=True)
    h = fusejit.linear(x, up, experts=experts, activation="silu", gated=True)
    return fusejit.linear(h, down.mT, bias, experts=experts, expert_weights=weights, y_residual=x)


def by_pytorch(x, logits, up, down, bias):
    chosen, experts = logits.topk(CHOICES)
    gate, value = torch.einsum("...k,...jnk->...jn", x, up[experts]).chunk(2, -1)
    rows = torch.einsum("...jk,...jkn->...jn", functional.silu(gate) * value, down[experts]) + bias[experts]
    return x + (rows * chosen.softmax(-1)[..., None]).sum(-2)


@pytest.mark.parametrize("rows", [(), (0,), (3, 7)])
def test_a_mixture_is_three_calls(rows, device):
    x, logits = torch.randn(*rows, WIDTH, device=device), torch.randn(*rows, 2 * EXPERTS, device=device)[..., 1:7]
    mixture = random_mixture(device)
    for _ in range(2):
        torch.testing.assert_close(by_fusejit(x, logits, **mixture), by_pytorch(x, logits, **mixture))


def test_a_mixture_compiles_for_any_number_of_rows(device):
    mixture, call = random_mixture(device), torch.compile(by_fusejit, backend="aot_eager", fullgraph=True, dynamic=True)
    for rows in (3, 19):
        x, logits = torch.randn(rows, WIDTH, device=device), torch.randn(rows, EXPERTS, device=device)
        torch.testing.assert_close(call(x, logits, **mixture), by_pytorch(x, logits, **mixture))


def test_a_norm_takes_the_weighted_sum_of_gathered_rows(device):
    rows, residual = torch.randn(5, CHOICES, WIDTH, device=device), torch.randn(5, WIDTH, device=device)
    weights, sources = torch.rand(5, CHOICES, device=device), torch.randperm(10, device=device).view(5, CHOICES)
    terms = rows.flatten(0, 1)[sources] * weights[..., None]
    sources[1, 0], sources[4, 1], terms[1, 0], terms[4, 1] = -1, 10, 0, 0
    total = terms.sum(1) + residual
    got = fusejit.rms_norm(rows, residual=residual, expert_weights=weights, sources=sources.int())
    torch.testing.assert_close(got, (functional.rms_norm(total, [WIDTH], eps=1e-6), total))


def test_a_wrong_call_names_its_fault(device):
    x, up = torch.randn(3, WIDTH, device=device), random_mixture(device)["up"]
    experts, logits = torch.zeros(3, CHOICES, dtype=torch.int64, device=device), torch.randn(3, EXPERTS, device=device)
    gate = {"activation": "silu", "gated": True}
    for call, words in (
        (lambda: fusejit.route(logits, 7), "only 6 experts"),
        (lambda: fusejit.route(logits, 0), "from 1 to 32"),
        (lambda: fusejit.route(logits, 2, groups=4, top_groups=1), "divide the 6 experts"),
        (lambda: fusejit.linear(x, up), "experts is missing"),
        (lambda: fusejit.linear(x, up[0], experts=experts), "an axis of experts"),
        (lambda: fusejit.linear(x, up, experts=experts[:2], **gate), r"should be \[3, 2\]"),
        (lambda: fusejit.linear(x, up, experts=experts.float(), **gate), "int32 or int64"),
        (lambda: fusejit.linear(x, up, experts=experts, expert_weights=x[:, :2]), "should be axis 0"),
        (lambda: fusejit.add(x[0], expert_weights=x[0, :2]), r"\[rows..., k, W\]"),
        (lambda: fusejit.rms_norm(x, sources=experts), "needs the input expert_weights"),
    ):
        with pytest.raises((fusejit.ArgumentError, fusejit.ConfigError), match=words):
            call()


@pytest.mark.gpu
def test_a_graph_follows_the_choices_of_each_replay():
    x, logits, mixture = torch.randn(9, WIDTH).cuda(), torch.zeros(9, EXPERTS).cuda(), random_mixture("cuda")
    by_fusejit(x, logits, **mixture)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = by_fusejit(x, logits, **mixture)
    for rows in (9, 1, 9):
        logits.copy_(torch.randn(rows, EXPERTS))
        graph.replay()
        torch.testing.assert_close(y, by_pytorch(x, logits, **mixture))
