"""Times what a call costs the host, eager and compiled, and prints Markdown tables."""

import argparse
import copy
import functools
import statistics
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from transformers.models.llama.modeling_llama import LlamaRMSNorm

import fusejit
import fusejit.torch
from benchmarks.timing import wall_time

_LAYERS = 32


def _print_host_times() -> None:
    x, weight = (torch.randn(shape, dtype=torch.bfloat16, device="cuda") for shape in ((8, 4096), 4096))
    image, scale = torch.randn(2, 64, 8, 8, dtype=x.dtype, device="cuda"), weight[:64]
    op = fusejit.Op({"op": "rms_norm", "dtype": "bf16", "shape": [-1, 4096], "inputs": ["weight"]})
    pairs: dict[str, tuple[Callable[[], object], Callable[[], object]]] = {
        "Op, RMS norm": (lambda: functional.rms_norm(x, (4096,), weight, 1e-6), lambda: op(x=x, weight=weight)),
        "rms_norm": (lambda: functional.rms_norm(x, (4096,), weight, 1e-6), lambda: fusejit.rms_norm(x, weight)),
        "layer_norm": (
            lambda: functional.layer_norm(x, (4096,), weight, weight),
            lambda: fusejit.layer_norm(x, weight, weight),
        ),
        "group_norm": (
            lambda: functional.group_norm(image, 8, scale, scale),
            lambda: fusejit.group_norm(image, 8, scale, scale),
        ),
        "l2_norm": (lambda: functional.normalize(x), lambda: fusejit.l2_norm(x)),
        "gelu": (lambda: functional.gelu(x), lambda: fusejit.gelu(x)),
    }
    for name, module in {"LayerNorm": nn.LayerNorm(4096), "LlamaRMSNorm": LlamaRMSNorm(4096)}.items():
        patched = copy.deepcopy(module.to(x))
        fusejit.torch.patch(patched)
        pairs[f"a patched {name}"] = (functools.partial(module, x), functools.partial(patched, x))
    print("| eager call | PyTorch, µs | fusejit, µs |\n|---|--:|--:|")
    for name, calls in pairs.items():
        theirs, ours = (wall_time(call, 200, wait=False) for call in calls)
        print(f"| {name} | {theirs:.1f} | {ours:.1f} |")


def _compiled_stacks() -> dict[str, Callable[[], object]]:
    """Layers of a small matrix product and an RMS norm, whose time is all the host's."""
    x = torch.randn(8, 256, dtype=torch.bfloat16, device="cuda")
    layers = [layer for _ in range(_LAYERS) for layer in (nn.Linear(256, 256, bias=False), LlamaRMSNorm(256))]
    stack = nn.Sequential(*layers).to(x)
    patched = copy.deepcopy(stack)
    fusejit.torch.patch(patched)

    def with_function(h: torch.Tensor) -> torch.Tensor:
        for product, norm in zip(layers[::2], layers[1::2], strict=True):
            h = fusejit.rms_norm(product(h), norm.weight)
        return h

    ways: dict[str, Callable[..., Any]] = {
        "Inductor's own kernel": torch.compile(stack),
        '`backend="fusejit"`': torch.compile(stack, backend="fusejit"),
        "a patched module": torch.compile(patched),
        "`fusejit.rms_norm`": torch.compile(with_function),
    }
    for call in ways.values():
        call(x)
    return {name: functools.partial(call, x) for name, call in ways.items()}


def _print_compiled_host_times(stacks: dict[str, Callable[[], object]]) -> None:
    print("\n| the norm, under torch.compile | a product and a norm, µs |\n|---|--:|")
    rounds = [{name: wall_time(call, 4, wait=False) for name, call in stacks.items()} for _ in range(3)]
    for name in stacks:
        print(f"| {name} | {statistics.median(each[name] for each in rounds) / _LAYERS:.1f} |")


@torch.no_grad()
def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    torch.manual_seed(0)
    _print_host_times()
    _print_compiled_host_times(_compiled_stacks())


if __name__ == "__main__":
    main()
