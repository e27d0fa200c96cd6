"""The cases that FlashInfer offers. Kernels that can be launched as dependents are timed with and without that."""

import functools
from collections.abc import Callable
from typing import Any

import flashinfer
import torch

from benchmarks.kernels.case import CACHE_SCALE, PAGE, Case
from benchmarks.kernels.libraries.way import ON_THE_SLICE, Way, form_of
from torch_reference.pipeline import EPS, Tensors

_EPS = EPS["rms_norm"]


def _silu_and_mul(case: Case, pdl: bool, t: Tensors) -> Tensors:
    return {"y": flashinfer.silu_and_mul(t["x"], enable_pdl=pdl)}


def _rms_norm(case: Case, pdl: bool, t: Tensors) -> Tensors:
    return {"y": flashinfer.rmsnorm(t["x"], t["weight"], _EPS, enable_pdl=pdl)}


def _add_rms_norm(case: Case, pdl: bool, t: Tensors) -> Tensors:
    flashinfer.fused_add_rmsnorm(t["x"], t["residual"], t["weight"], _EPS, enable_pdl=pdl)
    return {"y": t["x"], "residual_out": t["residual"]}


def _norm_add_norm(case: Case, pdl: bool, t: Tensors) -> Tensors:
    y = flashinfer.gemma_rmsnorm(t["x"], t["input_norm_weight"], _EPS, enable_pdl=pdl)
    flashinfer.gemma_fused_add_rmsnorm(y, t["residual"], t["weight"], _EPS, enable_pdl=pdl)
    return {"y": y, "residual_out": t["residual"]}


def _rope_table(t: Tensors) -> Tensors:
    """One f32 table, which is always read through positions."""
    table = torch.cat([t["cos"], t["sin"]], -1).flatten(1).float()
    return {"table": table, "positions": t.get("positions", torch.arange(len(table), device=table.device))}


def _rope_and_page_tables(t: Tensors) -> Tensors:
    """FlashInfer takes no slots. One sequence owns every page in order, so a token's position equals its slot."""
    int32 = functools.partial(torch.tensor, dtype=torch.int32, device=t["x"].device)
    pages, places = len(t["k_cache"]), t["slots"].int()
    return _rope_table(t) | {
        "sequences": torch.zeros_like(places),
        "places": places,
        "pages": int32(range(pages)),
        "first_pages": int32([0, pages]),
        "last_page_lengths": int32([PAGE]),
    }


def _rotate_in_place(case: Case, q: torch.Tensor, k: torch.Tensor, t: Tensors) -> None:
    rope = case.rope
    q, k = q[..., rope.turning], k[..., rope.turning]
    flashinfer.apply_rope_with_cos_sin_cache_inplace(
        t["positions"], q, k, rope.dims, t["table"], is_neox=not rope.interleaved
    )


def _rope(case: Case, y: torch.Tensor, t: Tensors) -> Tensors:
    """The kernel takes queries and keys, so half of y's heads stand for each."""
    q, k = y.view(len(y), -1, case.rope.head_dim).chunk(2, 1)
    _rotate_in_place(case, q, k, t)
    return {"y": y}


def _norm_and_rope(case: Case, pdl: bool, t: Tensors) -> Tensors:
    return _rope(case, _rms_norm(case, pdl, t)["y"], t)


def _rope_ways(case: Case) -> list[Way]:
    in_place = Way(lambda t: _rope(case, t["x"], t), in_place=True, extra_inputs=_rope_table)
    if case.rope.dims == case.rope.head_dim:
        return [in_place]
    return [
        Way(lambda t: _rope(case, t["x"].clone(), t), "PyTorch's copy, rope", extra_inputs=_rope_table),
        in_place._replace(label=ON_THE_SLICE, comparable=False),
    ]


def _queries_and_keys(pdl: bool, t: Tensors) -> tuple[torch.Tensor, torch.Tensor]:
    if "weight" not in t:
        return t["x"], t["k"]
    norm = functools.partial(flashinfer.rmsnorm, eps=_EPS, enable_pdl=pdl)
    return norm(t["x"], t["weight"]), norm(t["k"], t["k_weight"])


def _qkv(case: Case, pdl: bool, t: Tensors) -> Tensors:
    q, k = _queries_and_keys(pdl, t)
    _rotate_in_place(case, q, k, t)
    caches = t["k_cache"], t["v_cache"]
    flashinfer.append_paged_kv_cache(
        k, t["v"], t["sequences"], t["places"], caches, t["pages"], t["first_pages"], t["last_page_lengths"]
    )
    return {"y": q, "k_cache": t["k_cache"], "v_cache": t["v_cache"]}


def _qkv_fp8(case: Case, pdl: bool, t: Tensors) -> Tensors:
    q, k = _queries_and_keys(pdl, t)
    y, _ = flashinfer.rope.rope_quantize_fp8_append_paged_kv_cache(
        q_rope=q,
        k_rope=k,
        q_nope=None,
        k_nope=None,
        v=t["v"],
        cos_sin_cache=t["table"],
        pos_ids=t["positions"],
        paged_kv_cache=(t["k_cache"], t["v_cache"]),
        kv_indices=t["pages"],
        kv_indptr=t["first_pages"],
        batch_indices=t["sequences"],
        positions=t["places"],
        is_neox=not case.rope.interleaved,
        quant_scale_kv=1 / CACHE_SCALE,
        page_size=PAGE,
        enable_pdl=pdl,
    )
    return {"y": y, "k_cache": t["k_cache"], "v_cache": t["v_cache"]}


def ways(case: Case) -> list[Way]:
    def both(launch: Callable[[Case, bool, Tensors], Tensors], label: str = "", **traits: Any) -> list[Way]:
        return [Way(functools.partial(launch, case, pdl), label, **traits) for pdl in (False, True)]

    match form_of(case):
        case "activation silu gated":
            return both(_silu_and_mul)
        case "rms_norm weight":
            return both(_rms_norm)
        case "rms_norm residual weight":
            return both(_add_rms_norm, in_place=True)
        case "rms_norm weight_offset input_norm_weight residual weight" if case.entry["weight_offset"] == 1:
            return both(_norm_add_norm, "gemma_rmsnorm, gemma_fused_add_rmsnorm", in_place=True)
        case "add rope":
            return _rope_ways(case)
        case "rms_norm rope weight":
            return both(_norm_and_rope, "rmsnorm, rope", extra_inputs=_rope_table)
        case "qkv rope slots":
            launch = functools.partial(_qkv, case, False)
            return [Way(launch, "rope, append_paged_kv_cache", in_place=True, extra_inputs=_rope_and_page_tables)]
        case "qkv rope k_weight slots weight":
            return both(_qkv, "rmsnorm twice, rope, append_paged_kv_cache", extra_inputs=_rope_and_page_tables)
        case "qkv cache_dtype rope k_scale k_weight slots v_scale weight" if case.rope.dims == case.rope.head_dim:
            label = "rmsnorm twice, rope_quantize_fp8_append_paged_kv_cache, which leaves the queries in fp8 too"
            return both(_qkv_fp8, label, extra_inputs=_rope_and_page_tables)
    return []
