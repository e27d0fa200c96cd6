"""What each format of fusejit.torch.narrow() costs a language model in perplexity, on the CPU and in f32."""

import argparse
import copy
import math
from pathlib import Path
from typing import Any

import torch

import fusejit.torch
from benchmarks.decode.narrow import FORMATS, WIDE

_WINDOW = 1024


@torch.no_grad()
def perplexity(model: Any, windows: torch.Tensor) -> float:
    losses = [float(model(window[None], labels=window[None], use_cache=False).loss) for window in windows]
    return math.exp(sum(losses) / len(losses))


def main() -> None:
    import transformers

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a file in UTF-8")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="a name on the hub, or a folder")
    parser.add_argument("--format", action="append", help=f"may be repeated; default: {', '.join(FORMATS)}")
    parser.add_argument("--windows", type=int, default=16, help=f"of {_WINDOW} tokens, from the text's start")
    flags = parser.parse_args()
    tokens = transformers.AutoTokenizer.from_pretrained(flags.model)(flags.text.read_text("utf-8-sig")).input_ids
    if not 0 < flags.windows * _WINDOW <= len(tokens):
        parser.error(f"the text has {len(tokens)} tokens, which do not make {flags.windows} windows")
    windows = torch.tensor(tokens[: flags.windows * _WINDOW]).view(-1, _WINDOW)
    wide = transformers.AutoModelForCausalLM.from_pretrained(flags.model, dtype=torch.float32)
    print("| format | perplexity |\n|---|--:|")
    for format in flags.format or FORMATS:
        model = copy.deepcopy(wide)
        if format != WIDE:
            fusejit.torch.narrow(model, format)
        print(f"| {format} | {perplexity(model, windows):.2f} |", flush=True)


if __name__ == "__main__":
    main()
