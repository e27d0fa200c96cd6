"""Attention with few queries becomes an attention call, and qkv takes the writes into a static cache."""

import math

import pytest
import torch
from torch.nn import functional

import fusejit.torch

from support.fuser_checks import compiled, each_backend, fused, steps_in

SEQUENCES, HEADS, KV_HEADS, KEYS, D = 2, 4, 2, 21, 16
sdpa = functional.scaled_dot_product_attention


def repeated(x):
    return x.repeat_interleave(HEADS // KV_HEADS, 1)


def scores(q, k):
    return q @ repeated(k).transpose(2, 3) / math.sqrt(D)


def weighted(scores, v):
    return scores.softmax(-1, dtype=torch.float32).to(v.dtype) @ repeated(v)


def lowest(like):
    return torch.finfo(like.dtype).min


def added(mask, like):
    return torch.zeros_like(mask, dtype=like.dtype).masked_fill(~mask, lowest(like))


def in_groups(q, k, v, mask):
    grouped = q.unflatten(1, (KV_HEADS, -1))
    weights = (grouped @ k[:, :, None].transpose(3, 4)).masked_fill(~mask[:, None], -math.inf).softmax(-1)
    return (weights @ v[:, :, None]).flatten(1, 2)


# Each takes q, k, v and a boolean mask.
FUSED = {
    "sdpa": lambda q, k, v, mask: sdpa(q, k, v, enable_gqa=True, scale=0.3),
    "sdpa, masked": lambda q, k, v, mask: sdpa(q * 0.5, repeated(k), repeated(v), mask),
    "sdpa, causal": lambda q, k, v, mask: sdpa(q, repeated(k), repeated(v), is_causal=True),
    "sdpa, a bias for each head": lambda q, k, v, mask: sdpa(q, repeated(k), repeated(v), q[..., :1] * mask),
    "sdpa, heads in turn": lambda q, k, v, mask: sdpa(q, k.repeat(1, 2, 1, 1), v.repeat(1, 2, 1, 1)),
    "written out": lambda q, k, v, mask: weighted(scores(q, k) + added(mask, q), v),
    "filled": lambda q, k, v, mask: weighted(scores(q, k).masked_fill(~mask, -math.inf), v),
    "chosen": lambda q, k, v, mask: weighted(torch.where(mask, scores(q, k), lowest(q)), v),
    "soft cap": lambda q, k, v, mask: weighted(torch.tanh(scores(q, k) / 2) * 2 + added(mask, q), v),
    "in groups": in_groups,
}
LEFT = {
    "weights that are returned": lambda q, k, v, mask: (weights := scores(q, k).softmax(-1), weights @ repeated(v)),
    "a softmax over the heads": lambda q, k, v, mask: scores(q, k).softmax(1) @ repeated(v),
    "a scaled mask": lambda q, k, v, mask: weighted((scores(q, k) + q[..., :1] * mask) * 2, v),
    "a fill that counts": lambda q, k, v, mask: weighted(scores(q, k).masked_fill(~mask, -2.0), v),
    "narrower values": lambda q, k, v, mask: weighted(scores(q, k), v[..., :8]),
}


def inputs_for(device, queries, dtype=torch.float32):
    q = torch.randn(SEQUENCES, queries, HEADS, D, device=device, dtype=dtype).transpose(1, 2)
    k, v = torch.randn(2, SEQUENCES, KV_HEADS, KEYS, D, device=device, dtype=dtype)
    mask = torch.rand(SEQUENCES, 1, queries, KEYS, device=device) < 0.6
    mask[..., 0] = True
    return q, k.clone(), v.clone(), mask


def count(report, op):
    return sum(call.op == op for call in report.fused)


@pytest.mark.parametrize(("backend", "queries"), [("fusejit_eager", 3), ("fusejit", 1)])
@pytest.mark.parametrize("case", FUSED)
def test_each_spelling_becomes_one_call(case, backend, queries, fuser_device):
    report = fused(FUSED[case], backend, *inputs_for(fuser_device, queries))
    assert steps_in(report) == {"attention": 1}, str(report)


@pytest.mark.parametrize("case", LEFT)
def test_what_the_op_does_not_compute_is_left(case, fuser_device):
    assert count(fused(LEFT[case], "fusejit_eager", *inputs_for(fuser_device, 2)), "attention") == 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("case", ["sdpa, masked", "written out"])
@torch.no_grad()
def test_a_query_with_no_key_gets_what_it_does_in_pytorch(case, dtype, fuser_device):
    """Zeros under a boolean mask, and the values' mean under the lowest number, which in f16 hides no score."""
    q, k, v, mask = inputs_for(fuser_device, 3, dtype)
    mask[0, 0, 1] = False
    with fusejit.torch.fusion_report() as report:
        got = compiled(FUSED[case], "fusejit_eager")(q, k, v, mask)
    wide = [each.float() for each in (q, k, v)]
    if case == "sdpa, masked":
        want = FUSED[case](*wide, mask | ~mask.any(-1, keepdim=True)) * mask.any(-1, keepdim=True)
    else:
        want = weighted(scores(*wide[:2]) + added(mask, q).float(), wide[2])
    assert count(report, "attention") == 1
    torch.testing.assert_close(got.float(), want, atol=0.02, rtol=0.02)


@pytest.mark.parametrize(("queries", "start", "places"), [(1, 0, [4, 99]), (1, 0, [0]), (1, 1, [4, 9]), (2, 0, [4, 9])])
def test_a_mask_may_end_at_a_given_place(queries, start, places, fuser_device):
    def step(q, k, v, places):
        mask = torch.arange(start, start + KEYS, device=q.device) <= places.view(-1, 1, 1, 1)
        return sdpa(q, k, v, mask, enable_gqa=True)

    inputs = (*inputs_for(fuser_device, queries)[:3], torch.tensor(places, device=fuser_device))
    assert steps_in(fused(step, "fusejit_eager", *inputs)) == {"attention": 1}


def by_index(keys, values, places, k, v):
    for cache, rows in ((keys, k), (values, v)):
        torch.ops.aten.index_put_(cache, [None, None, places], rows)  # cache[:, :, places] = rows


def by_copy(keys, values, places, k, v):
    keys.index_copy_(2, places, k), values.index_copy_(2, places, v)


def step_with(write, before=lambda keys: None, after=lambda keys: None):
    def step(q, keys, values, mask, places, k, v):
        old = before(keys)
        write(keys, values, places, k, v)
        return sdpa(q, repeated(keys), repeated(values), mask), old, after(keys)

    return step


@each_backend
@pytest.mark.parametrize(
    ("step", "places", "writes"),
    [
        (step_with(by_copy), [7, 3], 1),
        (step_with(by_index), [-1, 0], 1),
        (step_with(by_copy, before=torch.sum), [7, 3], 0),
        (step_with(by_copy, after=torch.clone), [7, 3], 0),
        (step_with(lambda keys, values, places, k, v: by_copy(values, keys, places.flip(0), v, k)), [7, 3], 1),
        (
            step_with(
                lambda keys, values, places, k, v: (
                    keys.index_copy_(2, places, k),
                    values.index_copy_(2, places + 1, v),
                )
            ),
            [7, 3],
            0,
        ),
    ],
    ids=["copy", "from the end", "old keys read", "new keys returned", "values first", "other places"],
)
@torch.no_grad()
def test_a_write_into_a_cache_is_taken_where_it_can_be_in_place(step, places, writes, backend, fuser_device):
    q, keys, values, mask = inputs_for(fuser_device, 2)
    rest = (mask, torch.tensor(places, device=fuser_device), *(torch.randn_like(keys[:, :, :2]) for _ in range(2)))
    ours, theirs = ([keys.clone(), values.clone()] for _ in range(2))
    with fusejit.torch.fusion_report() as report:
        got = compiled(step, backend)(q, *ours, *rest)
    torch.testing.assert_close(got, step(q, *theirs, *rest), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(ours, theirs, atol=0, rtol=0)
    assert (count(report, "qkv"), count(report, "attention")) == (writes, 1), str(report)
