"""`linear` and `attention` against PyTorch's own functions."""

import pytest
import torch
from torch.nn import functional

import fusejit
import fusejit.torch

from support.reference_sites import real_site_but_for_pointwise


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def test_linear_adds_to_its_residual_in_place(device):
    layer = torch.nn.Linear(16, 8, device=device)
    x, hidden = torch.randn(2, 3, 20, device=device)[..., 1:17], torch.randn(2, 3, 8, device=device)
    want = layer(x) + hidden
    torch.testing.assert_close(fusejit.linear(x, layer.weight, layer.bias, y_residual=hidden), want)
    assert fusejit.linear(x, layer.weight, layer.bias, y_residual=hidden, y=hidden) is hidden
    torch.testing.assert_close(hidden, want)


def test_linear_takes_transposed_views_with_a_norm_and_a_gate(device):
    x, residual = torch.randn(2, 5, 16, device=device)
    gate, up = torch.randn(16, 12, device=device).T.chunk(2)
    weight = torch.rand(16, device=device)
    keys = {"norm_kind": "rms", "norm_weight": weight, "activation": "silu", "gated": True}
    y, total = fusejit.linear(x, gate, weight2=up, residual=residual, **keys)
    normed = functional.rms_norm(x + residual, [16], weight, 1e-6)
    torch.testing.assert_close((y, total), (functional.silu(normed @ gate.T) * (normed @ up.T), x + residual))


def attention_inputs(device):
    """transformers' layout, with three queries for each of two sequences."""
    q, (k, v) = torch.randn(2, 4, 3, 6, device=device), torch.randn(2, 2, 2, 50, 6, device=device)
    lengths, mask = torch.tensor([50, 21], device=device), torch.rand(3, 50, device=device) < 0.7
    return q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), lengths, mask


def test_attention_is_pytorchs_over_the_keys_that_count(device):
    q, k, v, lengths, mask = attention_inputs(device)
    ends = lengths.view(2, 1, 1, 1) - torch.arange(2, -1, -1, device=device).view(3, 1)
    counts = mask & (torch.arange(50, device=device) < ends)
    heads = [each.transpose(1, 2).repeat_interleave(4 // each.shape[2], 1) for each in (q, k, v)]
    want = functional.scaled_dot_product_attention(*heads, counts, scale=0.3).transpose(1, 2)
    want_lse = (0.3 * heads[0] @ heads[1].mT).where(counts, -torch.inf).logsumexp(-1).transpose(1, 2)
    k[1, 21:] = v[1, 21:] = torch.nan
    y, lse = fusejit.attention(q, k, v, lengths=lengths, mask=mask, softmax_scale=0.3, outputs=["lse"])
    torch.testing.assert_close((y, lse), (want, want_lse))


@pytest.mark.parametrize("backend", ["aot_eager", "fusejit_eager", "fusejit"])
def test_calls_compile_among_other_ops(backend, fuser_device, monkeypatch):
    monkeypatch.setattr(fusejit.torch._ops.sites, "site", real_site_but_for_pointwise)
    layer = torch.nn.Linear(16, 8, device=fuser_device)

    def step(x, hidden, q, k, v, lengths, mask):
        fusejit.linear(x * 2, layer.weight, layer.bias, y_residual=hidden, y=hidden)
        results = [fusejit.linear(x, layer.weight, layer.bias, y_residual=hidden) for _ in range(2)]
        attended, lse = fusejit.attention(q + 1, k, v, lengths=lengths, mask=mask, outputs=["lse"])
        return results[0] + hidden, results[1], attended * 2, lse

    torch.compiler.reset()
    compiled = torch.compile(step, backend=backend, fullgraph=True)
    for rows in (3, 5):
        x, hidden = torch.randn(rows, 16, device=fuser_device), torch.randn(rows, 8, device=fuser_device)
        inputs, other = attention_inputs(fuser_device), hidden.clone()
        torch.testing.assert_close((compiled(x, hidden, *inputs), hidden), (step(x, other, *inputs), other))


def test_an_exported_program_keeps_the_calls(device):
    class Step(torch.nn.Linear):
        def forward(self, x, hidden):
            return fusejit.linear(x, self.weight, self.bias, y_residual=hidden)

    step, inputs = Step(16, 8, device=device), (torch.randn(3, 16, device=device), torch.randn(3, 8, device=device))
    torch.testing.assert_close(torch.export.export(step, inputs).module()(*inputs), step(*inputs))


def test_wrong_tensors_are_refused_by_name(device):
    x, weight = torch.ones(3, 16, device=device), torch.ones(16, 16, device=device)
    q, k, v, lengths, mask = attention_inputs(device)
    for words, call in {
        "weight has shape": lambda: fusejit.linear(x, weight[:, :8]),
        "weight has shape .*matrix": lambda: fusejit.linear(x, weight[0]),
        "weight.*f16": lambda: fusejit.linear(x, weight.half()),
        "y.*overlap|overlap.*y": lambda: fusejit.linear(x, weight, y=x),
        "norm_kind": lambda: fusejit.linear(x, weight, residual=x),
        "v has shape": lambda: fusejit.attention(q, k, v[:, :9]),
        "heads": lambda: fusejit.attention(q[:, :, :3], k, v),
        "50 keys": lambda: fusejit.attention(q, k, v, mask=mask[:, :9]),
        "lengths": lambda: fusejit.attention(q, k, v, lengths=lengths[:1]),
        "needs the input lengths": lambda: fusejit.attention(q, k, v, window=4),
    }.items():
        with pytest.raises(fusejit.Error, match=words):
            call()


@pytest.mark.gpu
def test_a_graph_follows_the_lengths_without_a_copy_of_any_cache():
    q = torch.randn(1, 1, 8, 128, dtype=torch.bfloat16, device="cuda")
    k, v = torch.randn(2, 1, 2, 20000, 128, dtype=torch.bfloat16, device="cuda")
    lengths, graph = torch.tensor([1], device="cuda"), torch.cuda.CUDAGraph()
    torch.cuda.reset_peak_memory_stats()
    fusejit.attention(q, k.transpose(1, 2), v.transpose(1, 2), lengths=lengths)
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < k.nbytes
    with torch.cuda.graph(graph):
        y = fusejit.attention(q, k.transpose(1, 2), v.transpose(1, 2), lengths=lengths)
    for length in (20000, 7, 3001):
        lengths.fill_(length)
        graph.replay()
        live = [each[:, :, :length].double().repeat_interleave(4, 1) for each in (k, v)]
        want = functional.scaled_dot_product_attention(q.transpose(1, 2).double(), *live).transpose(1, 2)
        torch.testing.assert_close(y, want.bfloat16())
