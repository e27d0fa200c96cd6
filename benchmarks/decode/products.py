"""`linear` against cuBLAS: a layer's chain of products, and single shapes."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn import functional

import fusejit
from benchmarks import timing
from benchmarks.decode.checks import require_close


class Layer(NamedTuple):
    width: int
    inner: int
    queries: int  # the widths of those projections
    keys: int


class Shape(NamedTuple):
    outputs: int
    inputs: int
    dtype: str = "bfloat16"
    transposed: bool = False


LAYERS = {
    "Llama 8B": Layer(4096, 14336, 4096, 1024),
    "Llama 1B": Layer(2048, 8192, 2048, 512),
    "Qwen3 0.6B": Layer(1024, 3072, 2048, 1024),
}
SHAPES = [
    *(Shape(*sizes) for sizes in [(128, 2048), (576, 1536), (1024, 1024), (1024, 3072), (1024, 8192), (6912, 1152)]),
    *(Shape(*sizes) for sizes in [(2048, 8192), (5120, 2880), (4096, 4096), (4096, 14336), (18944, 3584)]),
    *(Shape(*sizes) for sizes in [(28672, 4096), (8192, 28672), (49152, 576), (151936, 1024), (128256, 4096)]),
    Shape(50257, 768, "float16"),
    Shape(51864, 384, "float16"),
    Shape(4099, 4099, "float16"),
    *(Shape(*sizes, "float16", transposed=True) for sizes in [(2304, 768), (768, 3072), (4096, 4096), (28672, 4096)]),
    Shape(50257, 768, "float16", transposed=True),
    *(Shape(*sizes, "float32") for sizes in [(3072, 768), (4096, 4096)]),
    *(Shape(*sizes, "float32", transposed=True) for sizes in [(2304, 768), (768, 3072)]),
]

Weights = dict[str, torch.Tensor]


def _random_weight(outputs: int, inputs: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.randn(outputs, inputs, dtype=dtype, device="cuda").mul_(inputs**-0.5)


def _random_layer(layer: Layer) -> Weights:
    """The separate weights are views of the concatenated ones, so that every way reads the same memory."""
    qkv = _random_weight(layer.queries + 2 * layer.keys, layer.width)
    gate_up = _random_weight(2 * layer.inner, layer.width)
    q, k, v = qkv.split([layer.queries, layer.keys, layer.keys])
    gate, up = gate_up.chunk(2)
    return {"qkv": qkv, "q": q, "k": k, "v": v, "gate_up": gate_up, "gate": gate, "up": up} | {
        "o": _random_weight(layer.width, layer.queries),
        "down": _random_weight(layer.width, layer.inner),
        "norm": torch.rand(layer.width, dtype=torch.bfloat16, device="cuda") + 0.5,
    }


def _fused_layer(layer: Layer, *, whole: bool, constant: bool) -> Callable[[torch.Tensor, Weights], torch.Tensor]:
    """Bare products, or else the `whole` layer but its attention: with the norms, the gate and the residuals."""

    def op(width: int, *outputs: int, **keys: Any) -> fusejit.Op:
        sizes = dict(zip(("out_features", "out_features2", "out_features3"), outputs, strict=False))
        entry = {"op": "linear", "dtype": "bf16", "shape": [-1, width], "constant_weights": constant, **sizes}
        return fusejit.Op(entry | (keys if whole else {}))

    norm = {"norm_kind": "rms", "round_before_weight": True, "inputs": ["norm_weight"]}
    qkv = op(layer.width, layer.queries, layer.keys, layer.keys, **norm)
    out = op(layer.queries, layer.width, inputs=["y_residual"])
    mlp = op(layer.width, layer.inner, layer.inner, gated=True, activation="silu", **norm)
    down = op(layer.inner, layer.width, inputs=["y_residual"])

    def run(x: torch.Tensor, w: Weights) -> torch.Tensor:
        weight = w["norm"] if whole else None
        queries = qkv(x=x, weight=w["q"], weight2=w["k"], weight3=w["v"], norm_weight=weight)["y"][:, : layer.queries]
        x = out(x=queries, weight=w["o"], y_residual=x if whole else None)["y"]
        inner = mlp(x=x, weight=w["gate"], weight2=w["up"], norm_weight=weight)["y"][:, : layer.inner]
        y: torch.Tensor = down(x=inner, weight=w["down"], y_residual=x if whole else None)["y"]
        return y

    return run


def _seven_products(x: torch.Tensor, w: Weights) -> torch.Tensor:
    queries, _, _ = (functional.linear(x, w[name]) for name in "qkv")
    x = functional.linear(queries, w["o"])
    gate, _ = (functional.linear(x, w[name]) for name in ("gate", "up"))
    return functional.linear(gate, w["down"])


def _four_products(x: torch.Tensor, w: Weights) -> torch.Tensor:
    x = functional.linear(functional.linear(x, w["qkv"])[:, : len(w["q"])], w["o"])
    return functional.linear(functional.linear(x, w["gate_up"])[:, : len(w["gate"])], w["down"])


def _whole_layer(x: torch.Tensor, w: Weights) -> torch.Tensor:
    x = x + functional.rms_norm(x, x.shape[-1:], w["norm"], 1e-6) @ w["q"].T @ w["o"].T
    normed = functional.rms_norm(x, x.shape[-1:], w["norm"], 1e-6)
    return x + (functional.silu(normed @ w["gate"].T) * (normed @ w["up"].T)) @ w["down"].T


def time_chain(layer: Layer, rows: int, bytes_per_us: float, *, peers: bool = True) -> dict[str, float]:
    """A layer's time. Each layer takes the result of the one before, and has weights of its own."""
    moved = 2 * layer.width * (2 * layer.queries + 2 * layer.keys + 3 * layer.inner)
    layers = [_random_layer(layer) for _ in range(max(timing.set_count(moved), 4))]
    x = torch.randn(rows, layer.width, dtype=torch.bfloat16, device="cuda")
    ways = {
        "fusejit": (_fused_layer(layer, whole=False, constant=True), _four_products),
        "not constant": (_fused_layer(layer, whole=False, constant=False), _four_products),
        "whole layer": (_fused_layer(layer, whole=True, constant=True), _whole_layer),
    }
    if peers:
        ways |= {"cuBLAS, 7": (_seven_products, _four_products), "cuBLAS, 4": (_four_products, _four_products)}
    times = {"floor": moved / bytes_per_us}
    for name, (run, reference) in ways.items():
        in_f32 = {key: weight.float() for key, weight in layers[0].items()}
        require_close(name, run(x, layers[0]), reference(x.float(), in_f32))
        time, _ = timing.median_time(functools.partial(functools.reduce, run, layers), [x])
        times[name] = time / len(layers)
    return times


def time_shape(shape: Shape, rows: int, bytes_per_us: float, *, peers: bool = True) -> dict[str, float]:
    """With the default keys, under which a launch reads no weight until the one before has ended."""
    dtype = getattr(torch, shape.dtype)
    moved = shape.outputs * shape.inputs * dtype.itemsize
    weights = [_random_weight(shape.outputs, shape.inputs, dtype) for _ in range(timing.set_count(moved))]
    if shape.transposed:
        weights = [weight.T.contiguous() for weight in weights]
    x = torch.randn(rows, shape.inputs, dtype=dtype, device="cuda")
    op = fusejit.Op(
        {"op": "linear", "dtype": shape.dtype, "shape": [-1, shape.inputs], "out_features": shape.outputs}
        | {"transposed": shape.transposed}
    )
    ways: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {"fusejit": lambda weight: op(x=x, weight=weight)["y"]}
    if peers:
        ways["cuBLAS"] = lambda weight: x @ (weight if shape.transposed else weight.T)
    wanted = x.float() @ (weights[0] if shape.transposed else weights[0].T).float()
    times = {"floor": moved / bytes_per_us}
    for name, run in ways.items():
        run(weights[0])  # cuBLAS cannot set itself up in a capture
        times[name], result = timing.median_time(run, weights)
        require_close(name, result, wanted)
    return times
