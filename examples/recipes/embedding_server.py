"""Serves embeddings of any number of texts, of any length. Nothing compiles once the port is open."""

import argparse

import embeddings
import torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", help="a name on Hugging Face, or a folder")
parser.add_argument("--port", type=int, default=8000)
flags = parser.parse_args()

model, tokenizer = embeddings.load(flags.model)
embed = torch.compile(embeddings.embed, backend="fusejit", fullgraph=True, dynamic=True)


@torch.inference_mode()
def answer(texts: list[str]) -> torch.Tensor:
    return embed(model, *embeddings.batch_of(tokenizer, texts))


# A size of 1 is never a symbol, so one text has a graph of its own. Sizes that are equal here would stay equal.
for count in (1, 2):
    answer(["a text to warm up with"] * count)
with torch.compiler.set_stance("eager_on_recompile"):  # a request that no graph fits runs unfused, and does not wait
    embeddings.serve(answer, flags.port)
