"""Write one layer of SmolLM2 into a folder: its weights, real inputs, and what transformers computes from them.

Needs torch and transformers, and downloads HuggingFaceTB/SmolLM2-135M-Instruct (Apache 2.0 licence). Each tensor is a
file of its bare values, last axis fastest, with the dtype as the file's ending.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModel, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYER = 6
POSITIONS = 48  # kPositions in layer.hpp
TEXTS = (
    "A decoder layer is four matrix products, attention, and a handful of small steps between them. The small steps do "
    "almost no arithmetic, so their cost is the memory that they read and write, and joining two of them into one "
    "kernel saves a whole trip through that memory.",
    "The ferry leaves the harbour at seven in the morning and reaches the island two hours later. In winter, when the "
    "wind comes from the north, the crossing can take twice as long, and the baker on the island has learned to keep "
    "a week of flour in his cellar.",
)

Tensors = dict[str, torch.Tensor]


def weights_of(model: Any) -> Tensors:
    """Projections of the same input are stacked, so that each group is one matrix product."""
    layer = model.layers[LAYER]
    attention, mlp = layer.self_attn, layer.mlp
    return {
        "input_norm": layer.input_layernorm.weight,
        "qkv_proj": torch.cat([attention.q_proj.weight, attention.k_proj.weight, attention.v_proj.weight]),
        "o_proj": attention.o_proj.weight,
        "mlp_norm": layer.post_attention_layernorm.weight,
        "gate_up_proj": torch.cat([mlp.gate_proj.weight, mlp.up_proj.weight]),
        "down_proj": mlp.down_proj.weight,
        "next_norm": model.layers[LAYER + 1].input_layernorm.weight,
    }


def rotary_tables(model: Any, like: torch.Tensor) -> Tensors:
    """transformers repeats the angles for the second half of a head, and fusejit takes them once."""
    cos, sin = model.rotary_emb(like, torch.arange(POSITIONS)[None])
    return {"cos": cos[0].chunk(2, dim=-1)[0], "sin": sin[0].chunk(2, dim=-1)[0]}


def run_layer(model: Any, tokens: torch.Tensor, layer_input: torch.Tensor | None = None) -> Tensors:
    """What enters and leaves the layer as the model reads the tokens. `layer_input` replaces what would enter."""
    layer, next_norm = model.layers[LAYER], model.layers[LAYER + 1].input_layernorm
    seen: Tensors = {}

    def enter(_: torch.nn.Module, args: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
        seen["input"] = args[0] if layer_input is None else layer_input.to(args[0].dtype)
        return (seen["input"], *args[1:])

    with (
        layer.register_forward_pre_hook(enter),
        layer.self_attn.o_proj.register_forward_pre_hook(lambda _, args: seen.update(attended=args[0])),
        next_norm.register_forward_hook(lambda _, args, result: seen.update(hidden=args[0], normed=result)),
    ):
        model(tokens, use_cache=False)
    return seen


def write(folder: Path, tensors: Tensors) -> None:
    for name, tensor in tensors.items():
        ending = {torch.bfloat16: "bf16", torch.float32: "f32"}[tensor.dtype]
        (folder / f"{name}.{ending}").write_bytes(tensor.contiguous().view(torch.uint8).numpy().tobytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokens = torch.tensor([tokenizer(text).input_ids[:POSITIONS] for text in TEXTS])
    model = AutoModel.from_pretrained(MODEL, dtype=torch.bfloat16)
    model.config.save_pretrained(folder)
    with torch.no_grad():
        in_bf16 = run_layer(model, tokens)
        write(folder, weights_of(model) | rotary_tables(model, in_bf16["input"]) | in_bf16)
        in_f32 = run_layer(model.float(), tokens, in_bf16["input"])
        write(folder, {name: in_f32[name] for name in ("attended", "hidden", "normed")})
    print(f"wrote layer {LAYER} of {MODEL} to {folder}")


if __name__ == "__main__":
    main()
