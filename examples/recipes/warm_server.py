"""The embedding server in two steps. The first traces and compiles. The second does neither, and needs no compiler."""

import argparse
import os
from pathlib import Path
from typing import Any

import embeddings
import torch

import fusejit.torch  # noqa: F401 - the saved graphs call its ops

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="holds the model, its graphs and their kernels")
parser.add_argument("--build", metavar="MODEL", help="fill the folder for this model, and do not serve")
parser.add_argument("--port", type=int, default=8000)
flags = parser.parse_args()

os.environ["FUSEJIT_CACHE_DIR"] = str(flags.folder / "kernels")
os.environ["FUSEJIT_ON_MISS"] = "compile" if flags.build else "fail"
torch.set_grad_enabled(False)
model, tokenizer = embeddings.load(flags.build or flags.folder)
examples = {count: embeddings.batch_of(tokenizer, ["a text to warm up with"] * count) for count in (1, 2)}

if flags.build:
    model.save_pretrained(flags.folder)
    tokenizer.save_pretrained(flags.folder)
    # Guards on Python's objects cannot be saved. Those on tensors stay, and the folder has its own model.
    options: Any = {"guard_filter_fn": torch.compiler.keep_portable_guards_unsafe}
    torch._dynamo.config.enable_aot_compile = True
    embed: Any = torch.compile(embeddings.embed, backend="fusejit_eager", fullgraph=True, options=options)
    for count, batch in examples.items():
        for tensor in batch:  # aot_compile() fails on the symbolic floats of dynamic=True
            torch._dynamo.maybe_mark_dynamic(tensor, [0, 1])
        embed.aot_compile(((model, *batch), {})).save_compiled_function(str(flags.folder / f"graph-{count}"))

graphs = {}  # for one text, and for more
for count, batch in examples.items():
    with (flags.folder / f"graph-{count}").open("rb") as file:
        graphs[count] = torch.compiler.load_compiled_function(file)
    graphs[count](model, *batch)  # loads the kernels

if not flags.build:
    embeddings.serve(
        lambda texts: graphs[min(len(texts), 2)](model, *embeddings.batch_of(tokenizer, texts)), flags.port
    )
