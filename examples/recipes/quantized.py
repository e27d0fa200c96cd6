"""Stores a model with narrow weights, loads it again, and continues a prompt."""

import argparse

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import fusejit.torch
import fusejit.torch.checkpoints  # teaches from_pretrained() the formats that torchao lacks

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", help="a name on Hugging Face, or a folder")
parser.add_argument("output", help="a folder for the narrow checkpoint")
parser.add_argument("prompt")
parser.add_argument("--format", default="int8")
parser.add_argument("--tokens", type=int, default=200)
flags = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"
tokenizer = AutoTokenizer.from_pretrained(flags.model)
model = AutoModelForCausalLM.from_pretrained(flags.model, dtype=torch.bfloat16)
fusejit.torch.narrow(model, flags.format, filter=lambda name, _: name != "lm_head")  # on the CPU: any model fits
model.save_pretrained(flags.output)
tokenizer.save_pretrained(flags.output)

model = AutoModelForCausalLM.from_pretrained(flags.output, device_map=device)
inputs = tokenizer(flags.prompt, return_tensors="pt").to(device)
tokens = fusejit.torch.generate(model, **inputs, max_new_tokens=flags.tokens)
print(tokenizer.decode(tokens[0], skip_special_tokens=True))
