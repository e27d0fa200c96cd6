"""The cases that Liger offers."""

import functools

import torch
from liger_kernel.transformers import functional as liger
from liger_kernel.transformers import liger_llama4_text_rotary_pos_emb

from benchmarks.kernels.case import Case
from benchmarks.kernels.libraries.way import Way, form_of
from torch_reference import pipeline
from torch_reference.pipeline import Tensors

_EPS = pipeline.EPS["rms_norm"]


def _layer_norm(t: Tensors) -> Tensors:
    return {"y": liger.liger_layer_norm(t["x"], t["weight"], t["bias"], pipeline.EPS["layer_norm"])}


def _group_norm(case: Case, t: Tensors) -> Tensors:
    groups, eps = case.entry["groups"], pipeline.EPS["group_norm"]
    y = liger.liger_group_norm(t["x"], t["weight"], t["bias"], case.shape[1], groups, eps)
    return {"y": torch.nn.functional.silu(y) if "activation" in case.entry else y}


def _add_rms_norm(t: Tensors) -> Tensors:
    y, total = liger.liger_fused_add_rms_norm(t["x"], t["residual"], t["weight"], _EPS)
    return {"y": y, "residual_out": total}


def _norm_add_norm(case: Case, t: Tensors) -> Tensors:
    offset = float(case.entry["weight_offset"])
    h = liger.liger_rms_norm(t["x"], t["input_norm_weight"], _EPS, offset, "gemma")
    y, total = liger.liger_fused_add_rms_norm(h, t["residual"], t["weight"], _EPS, offset, "gemma")
    return {"y": y, "residual_out": total}


def _norm_and_rope(case: Case) -> Way:
    """Liger's interleaved rotation is Llama 4's, which needs keys beside the queries. The keys here have no heads."""

    def table(t: Tensors) -> Tensors:
        return {"turns": torch.complex(*(pipeline.angles_of(t, name).flatten(1).float() for name in ("cos", "sin")))}

    def launch(t: Tensors) -> Tensors:
        heads = liger.liger_rms_norm(t["x"], t["weight"], _EPS).view(1, len(t["x"]), -1, case.rope.head_dim)
        return {"y": liger_llama4_text_rotary_pos_emb(heads, heads[:, :, :0], t["turns"])[0]}

    return Way(launch, "rms_norm, llama4_rope", extra_inputs=table)


def _qkv(case: Case) -> Way:
    """As in a Hugging Face model, which looks up each token's angles once, and leaves the cache to PyTorch."""
    has_norms = "weight" in case.entry["inputs"]

    def tables(t: Tensors) -> Tensors:
        return {name: pipeline.angles_of(t, name).flatten(1).repeat(1, 2)[None] for name in ("cos", "sin")}

    def launch(t: Tensors) -> Tensors:
        q, k = t["x"], t["k"]
        if has_norms:
            q, k = liger.liger_rms_norm(q, t["weight"], _EPS), liger.liger_rms_norm(k, t["k_weight"], _EPS)
        rotated = liger.liger_rope(q.transpose(0, 1)[None], k.transpose(0, 1)[None], t["cos"], t["sin"])
        q, k = (heads[0].transpose(0, 1) for heads in rotated)
        for cache, rows in pipeline.cache_rows(case.entry, k, t).items():
            t[cache].flatten(0, 1)[t["slots"]] = rows
        return {"y": q, **{cache: t[cache] for cache in case.caches}}

    label = "rms_norm twice, " * has_norms + "rope, PyTorch's cache writes"
    return Way(launch, label, in_place=not has_norms, extra_inputs=tables)


def ways(case: Case) -> list[Way]:
    match form_of(case):
        case "layer_norm bias weight":
            return [Way(_layer_norm)]
        case "rms_norm weight":
            return [Way(lambda t: {"y": liger.liger_rms_norm(t["x"], t["weight"], _EPS)})]
        case "rms_norm residual weight":
            return [Way(_add_rms_norm)]
        case "rms_norm weight_offset input_norm_weight residual weight":
            return [Way(functools.partial(_norm_add_norm, case), "rms_norm, fused_add_rms_norm")]
        case "group_norm bias weight":
            return [Way(functools.partial(_group_norm, case))]
        case "group_norm silu bias weight":
            return [Way(functools.partial(_group_norm, case), "group_norm, PyTorch's silu")]
        case "activation silu gated":
            return [Way(lambda t: {"y": liger.liger_swiglu(*t["x"].chunk(2, -1))})]
        case "activation silu gate":
            return [Way(lambda t: {"y": liger.liger_swiglu(t["gate"], t["x"])})]
        case "rms_norm rope weight" if case.rope.interleaved and case.rope.dims == case.rope.head_dim:
            return [_norm_and_rope(case)]
        case (
            "qkv rope slots"
            | "qkv rope k_weight slots weight"
            | "qkv cache_dtype rope k_scale k_weight slots v_scale weight"
        ) if not case.rope.interleaved and case.rope.offset == 0:
            return [_qkv(case)]
    return []
