"""Routers and experts in other spellings than transformers', and near misses that must keep their meaning."""

import math

import pytest
import torch

from support.fuser_checks import each_backend, fused, steps_in

pytestmark = pytest.mark.filterwarnings("error:fusejit")

TOKENS, EXPERTS, CHOICES, WIDTH = 5, 12, 3, 16


def outside_best_groups(ranked, of_groups, spread=lambda marks: marks.repeat_interleave(3, -1)):
    best = of_groups(ranked.view(-1, 4, 3)).topk(2, sorted=False).indices
    return ~spread(torch.zeros_like(ranked[:, :4]).scatter(1, best, 1)).bool()


def two_best(groups):
    return groups.topk(2).values.sum(-1)


def grouped(x, bias, fill=-math.inf, of_groups=two_best, **how):
    scores = x.sigmoid()
    ranked = scores + bias
    indices = ranked.masked_fill(outside_best_groups(ranked, of_groups, **how), fill).topk(CHOICES).indices
    return scores.gather(1, indices) * 2.5, indices


def largest_of_groups(x, _):
    scores = x.softmax(-1)
    return scores.masked_fill(outside_best_groups(scores, lambda groups: groups.max(-1).values), 0).topk(CHOICES)


def renormalized(weights, indices, axis=-1):
    return weights / weights.sum(axis, keepdim=True), indices


def softmax_after(x, _):
    logits, indices = x.topk(CHOICES)
    return logits.softmax(-1), indices


ROUTERS = {
    "softmax": lambda x, _: x.softmax(-1).topk(CHOICES),
    "sigmoid": lambda x, _: renormalized(*x[None].sigmoid().topk(CHOICES)),
    "weights alone": lambda x, _: x.softmax(-1).topk(1).values * 3,
    "softmax after": softmax_after,
    "groups": grouped,
    "largest of groups": largest_of_groups,
    "renormalized over tokens": lambda x, _: renormalized(*x.softmax(-1).topk(CHOICES), axis=0),
}
OTHERS = {
    "smallest": lambda x, _: x.softmax(-1).topk(CHOICES, largest=False),
    "softmax over tokens": lambda x, _: x.softmax(0).topk(CHOICES),
    "choice over tokens": lambda x, _: x.softmax(-1).topk(CHOICES, dim=0),
    "biased weights": lambda x, bias: (x.sigmoid() + bias).topk(CHOICES),
    "logits too": lambda x, _: (lambda top: (top.values.softmax(-1), *top))(x.topk(CHOICES)),
    "zeros for other groups": lambda x, bias: grouped(x, bias, fill=0.0),
    "mean of groups": lambda x, bias: grouped(x, bias, of_groups=lambda groups: groups.mean(-1)),
    "groups in turn": lambda x, bias: grouped(x, bias, spread=lambda marks: marks[:, None].expand(-1, 3, 4).flatten(1)),
}


@each_backend
@pytest.mark.parametrize("name", [*ROUTERS, *OTHERS])
def test_a_router_becomes_a_call_only_if_route_computes_it(name, backend, fuser_device):
    x, bias = torch.randn(TOKENS, EXPERTS).to(fuser_device), torch.randn(EXPERTS).to(fuser_device) / 9
    report = fused((ROUTERS | OTHERS)[name], backend, x, bias)
    assert ("route" in steps_in(report)) == (name in ROUTERS), str(report)


def test_a_rounding_to_a_third_dtype_stays(fuser_device):
    """Inductor would drop it by itself."""
    x = torch.randn(TOKENS, EXPERTS).to(fuser_device)
    report = fused(lambda x: x.softmax(-1).half().float().topk(CHOICES), "fusejit_eager", x)
    assert [miss.reason for miss in report.missed] == ["it passes its values through float16"]


def batched(x, logits, weights, shift=0):
    indices = logits.topk(CHOICES).indices.flatten()
    return torch.bmm(weights[indices - shift if shift else indices], x.repeat_interleave(CHOICES, 0)[..., None])


def sorted_form(x, logits, weights, between=torch.relu, count=lambda ids: ids, leaks=False):
    ids, order = logits.topk(CHOICES).indices.flatten().sort()
    offsets = torch.histc(count(ids).float(), EXPERTS, 0, EXPERTS - 1).cumsum(0, dtype=torch.int32)
    rows = between(torch.ops.transformers.grouped_mm_fallback(x[order // CHOICES], weights, offsets))
    result = torch.empty_like(rows).index_copy(0, order, rows)
    return (result, rows.sum(0)) if leaks else result


PRODUCTS = {
    "batched": batched,
    "batched, tokens in turn": lambda x, logits, weights: (
        x.repeat(CHOICES, 1)[:, None] @ weights.mT[logits.topk(CHOICES).indices.flatten()]
    ),
    "sorted": sorted_form,
    "sorted, with a norm": lambda *inputs: sorted_form(*inputs, lambda rows: rows / rows.abs().sum(-1, keepdim=True)),
}
NEAR_MISSES = {
    "indices from the end": lambda *inputs: batched(*inputs, shift=EXPERTS),
    "rows that meet": lambda *inputs: sorted_form(*inputs, lambda rows: rows - rows.mean(0)),
    "sorted rows used elsewhere": lambda *inputs: sorted_form(*inputs, leaks=True),
    "other groups": lambda *inputs: sorted_form(*inputs, count=torch.zeros_like),
}


@each_backend
@pytest.mark.parametrize("name", [*PRODUCTS, *NEAR_MISSES])
def test_experts_become_a_call_only_where_that_is_proved_the_same(name, backend, fuser_device):
    pytest.importorskip("transformers.integrations.moe")
    inputs = torch.randn(TOKENS, WIDTH), torch.randn(TOKENS, EXPERTS), torch.randn(EXPERTS, WIDTH, WIDTH) / 4
    report = fused((PRODUCTS | NEAR_MISSES)[name], backend, *(each.to(fuser_device) for each in inputs))
    assert any("experts" in steps for steps in steps_in(report)) == (name in PRODUCTS), str(report)
    assert any(miss.what == "experts" for miss in report.missed) == (name in NEAR_MISSES), str(report)
