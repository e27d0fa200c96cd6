"""Capture real inputs for the example from GPT-2, and what PyTorch computes from them.

Needs torch, transformers and safetensors, and downloads openai-community/gpt2 (MIT licence).
"""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch.nn import functional
from transformers import AutoTokenizer, GPT2Model

MODEL = "openai-community/gpt2"
LAYER = 6
TOKENS = 32
INT8_MULTIPLIER = 40.0  # as in deploy.json
PROMPT = (
    "A layer norm reads each value once and writes it once, so its speed is set by the memory "
    "and not by the arithmetic. The only way to make it faster is to move fewer bytes."
)

Tensors = dict[str, torch.Tensor]


def capture_inputs() -> Tensors:
    """The tensors that meet after one block's attention, and the input of its GELU."""
    model = GPT2Model.from_pretrained(MODEL).eval()
    block = model.h[LAYER]
    seen: Tensors = {}
    block.ln_1.register_forward_pre_hook(lambda _, args: seen.update(residual=args[0][0]))
    block.attn.c_proj.register_forward_pre_hook(lambda _, args: seen.update(attention=args[0][0]))
    block.mlp.act.register_forward_pre_hook(lambda _, args: seen.update(hidden=args[0][0]))
    model(AutoTokenizer.from_pretrained(MODEL)(PROMPT, return_tensors="pt").input_ids[:, :TOKENS])
    return {
        "x": (seen["attention"] @ block.attn.c_proj.weight).half(),
        "input_bias": block.attn.c_proj.bias.half(),
        "residual": seen["residual"].half(),
        "weight": block.ln_2.weight.clone(),
        "bias": block.ln_2.bias.clone(),
        "mlp.gelu.x": seen["hidden"].half(),
    }


def pytorch_outputs(inputs: Tensors) -> Tensors:
    """The ops of deploy.json, in PyTorch's float32."""
    total = (inputs["x"].float() + inputs["input_bias"].float() + inputs["residual"].float()).half()
    normed = functional.layer_norm(total.float(), total.shape[-1:], inputs["weight"], inputs["bias"])
    return {
        "residual_out": total,
        "attn.norm.y": normed.half(),
        "attn.norm_int8.y": (normed * INT8_MULTIPLIER).round().clamp(-127, 127).to(torch.int8),
        "mlp.gelu.y": functional.gelu(inputs["mlp.gelu.x"].float(), approximate="tanh").half(),
    }


def main() -> None:
    folder = Path(__file__).parent
    with torch.no_grad():
        inputs = capture_inputs()
    metadata = {"source": f"layer {LAYER} of {MODEL}, by OpenAI, MIT licence"}
    save_file(inputs, folder / "inputs.safetensors", metadata)
    save_file(pytorch_outputs(inputs), folder / "pytorch.safetensors", metadata)
    print(f"the largest residual is {inputs['residual'].abs().max():.0f}")


if __name__ == "__main__":
    main()
