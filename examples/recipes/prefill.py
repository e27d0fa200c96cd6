"""Runs prompts of any length through one compiled graph, and prints the likeliest next token of each."""

import argparse

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import fusejit.torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", help="a name on Hugging Face, or a folder")
parser.add_argument("prompts", nargs="+")
flags = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"
tokenizer = AutoTokenizer.from_pretrained(flags.model)
model = AutoModelForCausalLM.from_pretrained(flags.model).to(device)
prefill = torch.compile(model, backend="fusejit", fullgraph=True)

with torch.inference_mode(), fusejit.torch.fusion_report() as report:
    for prompt in flags.prompts:
        input_ids = tokenizer(prompt, return_tensors="pt").input_ids.to(device)
        torch._dynamo.maybe_mark_dynamic(input_ids, 1)  # the length is a symbol from the first call on
        logits = prefill(input_ids, logits_to_keep=1, use_cache=False).logits
        print(f"{prompt} → {tokenizer.decode(logits[0, -1].argmax())}")
print(report)
