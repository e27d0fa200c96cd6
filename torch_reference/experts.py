"""The steps of a mixture of experts, computed in the dtype of their tensors."""

import math

import torch

from torch_reference.pipeline import Entry, Tensors


def _best(values: torch.Tensor, count: int) -> torch.Tensor:
    """Unlike topk(), a stable sort gives ties to the lower index."""
    return values.sort(dim=-1, descending=True, stable=True).indices[..., :count]


def route(entry: Entry, inputs: Tensors) -> Tensors:
    is_sigmoid = entry.get("scoring") == "sigmoid"
    scores = inputs["x"].sigmoid() if is_sigmoid else inputs["x"].softmax(-1)
    ranked = scores + inputs["choice_bias"] if "choice_bias" in inputs else scores
    if entry.get("groups"):
        groups = ranked.unflatten(-1, (entry["groups"], -1))
        best = _best(groups.topk(entry.get("scores_per_group", 1)).values.sum(-1), entry["top_groups"])
        is_dropped = torch.ones_like(groups[..., 0], dtype=torch.bool).scatter(-1, best, False)
        ranked = groups.masked_fill(is_dropped[..., None], -math.inf).flatten(-2)
    indices = _best(ranked, entry["experts_per_token"])
    weights = scores.gather(-1, indices)
    if entry.get("renormalize"):
        weights = weights / (weights.sum(-1, keepdim=True) + entry.get("eps", 1e-20 if is_sigmoid else 0))
    return {"y": weights * entry.get("factor", 1), "indices": indices}
