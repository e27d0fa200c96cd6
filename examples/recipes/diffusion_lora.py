"""Draws an image at each strength of a LoRA. The repeated blocks of the pipeline's transformer compile once."""

import argparse

import torch
from diffusers import DiffusionPipeline

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("pipeline", help="a name on Hugging Face, or a folder")
parser.add_argument("lora", help="likewise, or a file")
parser.add_argument("prompt")
parser.add_argument("--strengths", type=float, nargs="+", default=[0.3, 0.6, 0.9])
parser.add_argument("--size", type=int, default=1024)
parser.add_argument("--steps", type=int, default=28)
flags = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"
pipeline = DiffusionPipeline.from_pretrained(flags.pipeline, dtype=torch.bfloat16).to(device)
pipeline.load_lora_weights(flags.lora, adapter_name="style")  # before compiling, since it replaces layers
# With dynamic=True the strength is a symbol of the graph, as the image's size is.
pipeline.transformer.compile_repeated_blocks(backend="fusejit", fullgraph=True, dynamic=True)

settings = {"height": flags.size, "width": flags.size, "num_inference_steps": flags.steps}
for strength in flags.strengths:
    pipeline.set_adapters("style", strength)
    image = pipeline(flags.prompt, generator=torch.Generator().manual_seed(0), **settings).images[0]
    image.save(f"lora-{strength}.png")
