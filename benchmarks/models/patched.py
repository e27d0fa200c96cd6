"""Times models before and after fusejit.torch.patch(), and prints a Markdown table."""

import argparse
import copy
import sys
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import nn
from torch.nn import functional

import fusejit
import fusejit.torch
from benchmarks.timing import wall_time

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


def _compare(name: str, model: nn.Module, run: Callable[[nn.Module, bool], torch.Tensor]) -> bool:
    """`run` is told whether the model is patched. The patched model must be as close to float64 as the other."""
    exact = run(copy.deepcopy(model).double(), False)
    patched = copy.deepcopy(model)
    swapped = len(fusejit.torch.patch(patched).swapped)
    before, after = (float((run(m, m is patched) - exact).norm() / exact.norm()) for m in (model, patched))
    times = [wall_time(lambda m=m: run(m, m is patched), 2, wait=True) for m in (model, patched)]  # type: ignore[misc]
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


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minilm", default="sentence-transformers/all-MiniLM-L6-v2", help="its name or its folder")
    flags = parser.parse_args()
    torch.manual_seed(0)
    print("| model | norms | before, ms | after, ms | error before | error after |\n|---|--:|--:|--:|--:|--:|")
    layouts = (torch.contiguous_format, torch.channels_last)
    return int(not all([_embeddings(flags.minilm), _llama(), *map(_decoder_block, layouts)]))


if __name__ == "__main__":
    sys.exit(main())
