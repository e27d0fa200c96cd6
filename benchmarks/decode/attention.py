"""`attention` with one query, in several kinds of cache, against FlashAttention and cuDNN on exact tensors."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import fusejit
from benchmarks import timing
from benchmarks.decode.checks import require_close


class Case(NamedTuple):
    sequences: int
    heads: int
    kv_heads: int
    width: int
    keys: int


CASES = [
    Case(1, 32, 8, 128, 512),
    Case(1, 32, 8, 64, 2048),
    Case(8, 32, 8, 128, 512),
    Case(1, 32, 8, 128, 32768),
    Case(16, 32, 8, 128, 4096),
    Case(4, 8, 4, 256, 4096),
    Case(8, 64, 8, 64, 4096),
    Case(4, 32, 32, 96, 2048),
    Case(1, 8, 1, 256, 16384),
    Case(8, 64, 4, 128, 4096),
    Case(10, 28, 4, 128, 8192),
    Case(64, 32, 8, 128, 1024),
]
_PAGE = 16

Tensors = dict[str, torch.Tensor]


def _exact(k: torch.Tensor, v: torch.Tensor) -> Tensors:
    """k and v are [sequences, kv_heads, keys, width], as transformers has them."""
    return {"k": k.transpose(1, 2), "v": v.transpose(1, 2)}


def _lengths(k: torch.Tensor) -> Tensors:
    return {"lengths": torch.full((len(k),), k.shape[2], dtype=torch.int32, device="cuda")}


def _paged(k: torch.Tensor, v: torch.Tensor) -> Tensors:
    """Token-major pages, in a random order."""
    order = torch.randperm(len(k) * k.shape[2] // _PAGE, device="cuda")
    caches = {name: cache.reshape(-1, _PAGE, *cache.shape[2:])[order] for name, cache in _exact(k, v).items()}
    return caches | _lengths(k) | {"block_table": order.argsort().int().view(len(k), -1)}


def _half_empty(k: torch.Tensor, v: torch.Tensor) -> Tensors:
    return _exact(*(torch.cat([cache, torch.full_like(cache, torch.nan)], 2) for cache in (k, v))) | _lengths(k)


def _masked(k: torch.Tensor, v: torch.Tensor) -> Tensors:
    tensors = _half_empty(k, v)
    return {"mask": torch.arange(2 * k.shape[2], device="cuda") < tensors.pop("lengths").view(-1, 1, 1, 1)} | tensors


_CACHES: dict[str, Callable[[torch.Tensor, torch.Tensor], Tensors]] = {
    "exact": _exact,
    "paged": _paged,
    "half empty": _half_empty,
    "masked": _masked,
}
_PEERS = {"FlashAttention": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}


def _by_pytorch(q: torch.Tensor, pair: tuple[torch.Tensor, ...]) -> torch.Tensor:
    k, v = pair
    return functional.scaled_dot_product_attention(q.transpose(1, 2), k, v, enable_gqa=True).transpose(1, 2)


def _by_fusejit(op: fusejit.Op, q: torch.Tensor, tensors: Tensors) -> torch.Tensor:
    y: torch.Tensor = op(x=q, **tensors)["y"]
    return y


def time_case(case: Case, *, peers: bool = True) -> dict[str, float]:
    random = functools.partial(torch.randn, dtype=torch.bfloat16, device="cuda")
    q = random(case.sequences, 1, case.heads, case.width)
    shape = (case.sequences, case.kv_heads, case.keys, case.width)
    moved = 2 * (q.nbytes + 2 * torch.Size(shape).numel())
    pairs = [(random(shape), random(shape)) for _ in range(timing.set_count(moved))]
    with sdpa_kernel(SDPBackend.MATH):
        wanted = _by_pytorch(q.float(), tuple(cache.float() for cache in pairs[0]))

    times = {"floor": timing.floor_time(moved)}
    for name, lay_out in _CACHES.items():
        sets = [lay_out(*pair) for pair in pairs]
        entry = {"op": "attention", "dtype": "bf16", "shape": list(q.shape), "kv_heads": case.kv_heads}
        op = fusejit.Op(entry | {"inputs": sorted(sets[0].keys() - {"k", "v"})})
        times[name], result = timing.median_time(functools.partial(_by_fusejit, op, q), sets)
        require_close(name, result, wanted)
    for name, backend in _PEERS.items() if peers else ():
        with sdpa_kernel(backend):
            _by_pytorch(q, pairs[0])  # cuDNN cannot plan in a capture
            times[name], result = timing.median_time(functools.partial(_by_pytorch, q), pairs)
        require_close(name, result, wanted)
    return times
