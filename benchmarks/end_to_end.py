"""Models before and after fusejit.torch.patch(), and the host time of a call, eager and compiled.

Prints Markdown tables.
"""

import argparse
import copy
import functools
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import nn
from torch.nn import functional
from transformers.models.llama.modeling_llama import LlamaRMSNorm

import fusejit
import fusejit.torch

_LAYERS = 32
_SENTENCES = [
    "The harbour froze over twice that winter.",
    "A compiler turns source code into something that a machine can run.",
    "Nobody expected the smallest of the three goats to cross the bridge first.",
    "Simmer the onions until they are soft, then add the stock.",
]


class DecoderBlock(nn.Module):
    """The residual block of Stable Diffusion's image decoder."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        halves = [
            (nn.GroupNorm(32, channels, eps=1e-6), nn.SiLU(), nn.Conv2d(channels, channels, 3, padding=1))
            for _ in range(2)
        ]
        self.layers = nn.Sequential(*halves[0], *halves[1])

    def forward(self, x: torch.Tensor) -> Any:
        return x + self.layers(x)


def _wall_time(call: Callable[[], object], calls: int, *, wait: bool) -> float:
    """In microseconds a call."""
    samples = []
    for _ in range(25):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        if wait:
            torch.cuda.synchronize()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples) * 1e6 / calls


def _compare(name: str, model: nn.Module, run: Callable[[nn.Module, bool], torch.Tensor]) -> bool:
    """`run` is told whether the model is patched. The patched model must be as close to float64 as the other."""
    exact = run(copy.deepcopy(model).double(), False)
    patched = copy.deepcopy(model)
    swapped = len(fusejit.torch.patch(patched).swapped)
    before, after = (float((run(m, m is patched) - exact).norm() / exact.norm()) for m in (model, patched))
    times = [_wall_time(lambda m=m: run(m, m is patched), 2, wait=True) for m in (model, patched)]  # type: ignore[misc]
    print(f"| {name} | {swapped} | {times[0] / 1e3:.2f} | {times[1] / 1e3:.2f} | {before:.2e} | {after:.2e} |")
    return swapped > 0 and after <= 1.1 * before


def _embeddings(source: str) -> bool:
    model = transformers.AutoModel.from_pretrained(source, dtype=torch.float16).cuda().eval()
    batch = transformers.AutoTokenizer.from_pretrained(source)(_SENTENCES * 256, padding=True, return_tensors="pt")
    tokens, mask = batch["input_ids"].cuda(), batch["attention_mask"].cuda()

    def embed(encoder: nn.Module, patched: bool) -> Any:
        pooled = (encoder(tokens, mask).last_hidden_state * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return fusejit.l2_norm(pooled, eps=1e-12, eps_mode="clamp") if patched else functional.normalize(pooled)

    return _compare(f"all-MiniLM-L6-v2 and L2 norm, f16, {list(tokens.shape)} tokens", model, embed)


def _llama() -> bool:
    config = transformers.LlamaConfig(
        hidden_size=2048, intermediate_size=8192, num_hidden_layers=16, num_attention_heads=32, num_key_value_heads=8
    )
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()

    def compare(shape: tuple[int, int]) -> bool:
        tokens = torch.randint(config.vocab_size, shape, device="cuda")
        name = f"Llama, 16 layers of 2048, bf16, {list(shape)} tokens"
        return _compare(name, model, lambda llama, _: llama(tokens, use_cache=False).logits)

    return all([compare((8, 1024)), compare((1, 1))])


def _decoder_block(layout: torch.memory_format) -> bool:
    x = torch.randn(1, 256, 512, 512, dtype=torch.float16, device="cuda").contiguous(memory_format=layout)
    block = DecoderBlock(256).cuda().half().to(memory_format=layout)
    name = f"decoder block, f16, {list(x.shape)}, channels {'last' if layout == torch.channels_last else 'first'}"
    return _compare(name, block, lambda layers, _: layers(x.to(next(layers.parameters()).dtype)))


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
        theirs, ours = (_wall_time(call, 200, wait=False) for call in calls)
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
    rounds = [{name: _wall_time(call, 4, wait=False) for name, call in stacks.items()} for _ in range(3)]
    for name in stacks:
        print(f"| {name} | {statistics.median(each[name] for each in rounds) / _LAYERS:.1f} |")


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minilm", default="sentence-transformers/all-MiniLM-L6-v2", help="its name or its folder")
    parser.add_argument("--host-only", action="store_true", help="leave out the models")
    flags = parser.parse_args()
    torch.manual_seed(0)
    _print_host_times()
    _print_compiled_host_times(_compiled_stacks())
    if flags.host_only:
        return 0
    print("\n| model | norms | before, ms | after, ms | error before | error after |\n|---|--:|--:|--:|--:|--:|")
    layouts = (torch.contiguous_format, torch.channels_last)
    return int(not all([_embeddings(flags.minilm), _llama(), *map(_decoder_block, layouts)]))


if __name__ == "__main__":
    sys.exit(main())
