"""Gives the example a text to continue, and holds its logits to transformers'. Needs torch and transformers."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def run_example(program: Path, folder: Path, config: Path, prompt: list[int], count: int) -> torch.Tensor:
    """The logits from which it chose each token."""
    with tempfile.NamedTemporaryFile() as logits:
        command = [str(each) for each in (program.resolve(), folder, config, count, logits.name)]
        subprocess.run(command, input=" ".join(map(str, prompt)), text=True, stdout=subprocess.DEVNULL, check=True)
        return torch.from_numpy(np.fromfile(logits.name, np.float32)).view(count, -1)


@torch.no_grad()
def errors(folder: Path, prompt: list[int], logits: torch.Tensor) -> tuple[float, float]:
    """How far those logits, and transformers' own in bf16, are from transformers' in f32 for the same tokens."""
    tokens = torch.tensor([prompt + logits.argmax(-1).tolist()[:-1]])
    exact, in_bf16 = (
        AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)(tokens).logits[0, -len(logits) :]
        for dtype in (torch.float32, torch.bfloat16)
    )
    return float((logits - exact).norm() / exact.norm()), float((in_bf16 - exact).norm() / exact.norm())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("config", type=Path)
    parser.add_argument("text")
    parser.add_argument("--count", type=int, default=64)
    arguments = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(arguments.folder)
    prompt = tokenizer(arguments.text).input_ids
    logits = run_example(arguments.program, arguments.folder, arguments.config, prompt, arguments.count)
    print(tokenizer.decode(prompt + logits.argmax(-1).tolist()))
    ours, theirs = errors(arguments.folder, prompt, logits)
    print(f"The logits are off by {ours:.2%} of their length, and those of transformers in bf16 by {theirs:.2%}.")
    sys.exit(0 if ours <= theirs else 1)


if __name__ == "__main__":
    main()
