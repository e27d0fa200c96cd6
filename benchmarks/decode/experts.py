"""The ops of a mixture of experts: `route`, the experts' two products, and combining a prompt's rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn import functional

import fusejit
from benchmarks import timing
from benchmarks.decode.checks import require_close
from torch_reference import experts as reference


class Mixture(NamedTuple):
    width: int
    inner: int
    experts: int
    choices: int
    is_gpt_oss: bool = False  # transposed weights, with biases and an interleaved gate


_GROUPS = {"scoring": "sigmoid", "groups": 8, "top_groups": 4, "scores_per_group": 2, "factor": 2.5}
ROUTERS: dict[str, tuple[int, int, dict[str, Any]]] = {
    "softmax, 8 of 128": (128, 8, {}),
    "softmax, 10 of 512": (512, 10, {}),
    "sigmoid with a bias and groups, 8 of 256, f32": (256, 8, _GROUPS),
}
MIXTURES = {
    "Qwen3 30B-A3B": Mixture(2048, 768, 128, 8),
    "Qwen3-Next": Mixture(2048, 512, 512, 10),
    "Mixtral 8x7B": Mixture(4096, 14336, 8, 2),
    "gpt-oss 20B": Mixture(2880, 2880, 32, 4, is_gpt_oss=True),
    "DeepSeek-V3, 32 of its experts": Mixture(7168, 2048, 32, 8),
}
PROMPT_TOKENS = 4096
_LAYERS = 4  # each with weights of its own, so that none stays in L2


def _random(*shape: int, spread: float = 1) -> torch.Tensor:
    return torch.empty(shape, dtype=torch.bfloat16, device="cuda").normal_(std=spread)


def _timed(launch: Callable[[Any], Any], sets: list[Any]) -> tuple[float, Any]:
    launch(sets[0])  # no capture should hold a compile
    return timing.median_time(launch, sets)


def time_router(name: str, rows: int) -> dict[str, float]:
    experts, choices, keys = ROUTERS[name]
    sets = [_random(rows, experts).to(torch.float32 if keys else torch.bfloat16) for _ in range(64)]
    bias = {"choice_bias": _random(experts, spread=0.1).float()} if keys else {}
    entry = {"renormalize": True, **keys}
    ours, (weights, indices) = _timed(lambda x: fusejit.route(x, choices, **entry, **bias), sets)
    wide = {name: each.double() for name, each in {"x": sets[0], **bias}.items()}
    want = reference.route(entry | {"experts_per_token": choices}, wide)
    require_close("route", weights, want["y"])
    if not torch.equal(indices, want["indices"]):
        raise RuntimeError("route chose other experts than the reference")
    return {"fusejit": ours, "PyTorch: softmax and topk": _timed(lambda x: x.softmax(-1).topk(choices), sets)[0]}


def _random_layer(mixture: Mixture, rows: int) -> dict[str, Any]:
    width, inner, experts, choices, is_gpt_oss = mixture
    layer: dict[str, Any] = {}
    for name, outputs, inputs in (("up", 2 * inner, width), ("down", width, inner)):
        weight = _random(experts, *((inputs, outputs) if is_gpt_oss else (outputs, inputs)), spread=inputs**-0.5)
        layer[name] = {"weight": weight.mT, "bias": _random(experts, outputs)} if is_gpt_oss else {"weight": weight}
    layer["weights"], layer["chosen"] = _random(rows, experts).softmax(-1).topk(choices)
    return layer


def _by_pytorch(x: torch.Tensor, layer: dict[str, Any], is_interleaved: bool) -> torch.Tensor:
    """In f32, for one row."""
    rows = functional.rms_norm(x.float(), x.shape[-1:], eps=1e-6).expand(layer["chosen"].shape[1], -1)
    for name in ("up", "down"):
        own = {key: each[layer["chosen"][0]].float() for key, each in layer[name].items()}
        rows = (own["weight"] @ rows[..., None])[..., 0] + own.get("bias", 0)
        if name == "up":
            gate, up = (rows[:, ::2], rows[:, 1::2]) if is_interleaved else rows.chunk(2, -1)
            rows = functional.silu(gate) * up
    return x + torch.matmul(layer["weights"][0].float(), rows)


def time_experts(mixture: Mixture, rows: int, bytes_per_us: float) -> dict[str, float]:
    """The floor counts the experts that the rows did choose."""
    x, layers = _random(rows, mixture.width), [_random_layer(mixture, rows) for _ in range(_LAYERS)]
    gate = {"activation": "silu", "gated": True, "gate_layout": "interleaved" if mixture.is_gpt_oss else "halves"}
    hidden = _random(rows, mixture.choices, mixture.inner)

    def up(layer: dict[str, Any]) -> Any:
        return fusejit.linear(x, **layer["up"], experts=layer["chosen"], norm_kind="rms", **gate)

    def down(layer: dict[str, Any], h: torch.Tensor = hidden) -> Any:
        return fusejit.linear(
            h, **layer["down"], experts=layer["chosen"], expert_weights=layer["weights"], y_residual=x
        )

    both, y = _timed(lambda layer: down(layer, up(layer)), layers)
    require_close("the experts", y[:1], _by_pytorch(x[:1], layers[0], mixture.is_gpt_oss))
    visited = sum(len(layer["chosen"].unique()) for layer in layers) / _LAYERS
    floor = visited * 3 * mixture.width * mixture.inner * x.itemsize / bytes_per_us
    return {"floor": floor, "both": both, "gate and up": _timed(up, layers)[0], "down": _timed(down, layers)[0]}


def _combined(given: dict[str, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    rows = given["x"].flatten(0, 1)[given["sources"]]
    rows = rows + given["expert_bias"][given["experts"]] if "experts" in given else rows
    h = given["residual"] + (rows * given["expert_weights"][..., None]).sum(1)
    return functional.rms_norm(h, h.shape[-1:], given["weight"], 1e-6), h


def time_combining(mixture: Mixture, *, peers: bool = True) -> dict[str, float]:
    """With the residual add and an RMS norm. The floor is a plain copy of as many bytes."""
    width, _, experts, choices, has_bias = mixture
    moved, sets = PROMPT_TOKENS * width * (choices + 3) * 2, []
    for _ in range(timing.set_count(moved)):
        weights, chosen = _random(PROMPT_TOKENS, experts).softmax(-1).topk(choices)
        given = {"x": _random(PROMPT_TOKENS, choices, width), "residual": _random(PROMPT_TOKENS, width)}
        given |= {"weight": _random(width), "expert_weights": weights}
        given |= {"sources": chosen.flatten().argsort().argsort().view_as(chosen)}
        sets.append(given | ({"experts": chosen, "expert_bias": _random(experts, width)} if has_bias else {}))
    ours, (y, _) = _timed(lambda given: fusejit.rms_norm(**given), sets)
    wide = {name: each.float() if each.is_floating_point() else each for name, each in sets[0].items()}
    require_close("combining", y, _combined(wide)[0])
    times = {"floor": timing.floor_time(moved), "fusejit": ours}
    return times | ({"torch.compile": _timed(torch.compile(_combined, dynamic=False), sets)[0]} if peers else {})
