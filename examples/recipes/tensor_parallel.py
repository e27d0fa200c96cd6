"""Runs a prompt through a model that is split among torchrun's processes. Each fuses its own shards."""

import argparse
import os

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.distributed import DistributedConfig

import fusejit.torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", help="a name on Hugging Face, or a folder")
parser.add_argument("prompt")
flags = parser.parse_args()

# transformers joins the ranks, and gives each its GPU.
split = DistributedConfig(tp_size=int(os.environ["WORLD_SIZE"]))
model = AutoModelForCausalLM.from_pretrained(flags.model, distributed_config=split)
tokenizer = AutoTokenizer.from_pretrained(flags.model)
model.model.compile(backend="fusejit")  # the layers, without the head that gathers the logits

input_ids = tokenizer(flags.prompt, return_tensors="pt").input_ids.to(model.device)
with torch.no_grad(), fusejit.torch.fusion_report() as report:
    logits = model(input_ids, logits_to_keep=1, use_cache=False).logits
if torch.distributed.get_rank() == 0:
    print(f"{flags.prompt} → {tokenizer.decode(logits[0, -1].argmax())}\n{report}")
torch.distributed.destroy_process_group()
