"""Times Llama 8B's decode step, as steps.py does, with the weights in each format of fusejit.torch.narrow()."""

import argparse
import copy
import functools
from collections.abc import Callable
from typing import Any

import torch

import fusejit.torch
from benchmarks import timing
from benchmarks.decode import language_models, steps

WIDE = "bf16"
FORMATS = (WIDE, "int8", "fp8", "int8_group64", "fp8_block", "mxfp8", "nvfp4", "mxfp4")
_CASE = steps.Case("Llama 8B", 4)


def _wide_twin(model: Any, format: str) -> tuple[Any, int]:
    """Narrows the model. Returns one whose wide weights have the same values, and the bytes that narrowing saved."""
    twin, saved = copy.deepcopy(model), 0
    for name in fusejit.torch.narrow(model, format) if format != WIDE else ():
        layer, wide = model.get_submodule(name), twin.get_submodule(name).weight
        is_ours = isinstance(layer, fusejit.torch.NarrowLinear)
        wide.copy_(layer.wide_weight() if is_ours else layer.weight.dequantize())
        held = (layer.codes, layer.scales) if is_ours else (layer.weight.qdata, layer.weight.scale)
        saved += wide.nbytes - sum(each.nbytes for each in held)
    return twin, saved


def _compile(format: str, way: str) -> Callable[[], dict[str, float]]:
    model = steps.model_of(_CASE)
    twin, saved = _wide_twin(model, format)
    run = steps.compiled(model, way)
    by_batch = {batch: steps.Step(_CASE, twin, batch) for batch in _CASE.batches}
    for step in by_batch.values():
        step.check(run, twin, f"{way} with {format}")
    prompt = torch.randint(1000, (1, _CASE.live), device="cuda")

    def measure() -> dict[str, float]:
        times = {f"{way} {batch}": step.time(run) for batch, step in by_batch.items()}
        times["prompt"] = timing.wall_time(lambda: model(prompt, use_cache=False), 1, wait=True)
        return times | {f"bytes {batch}": step.bytes_read - saved for batch, step in by_batch.items()}

    return measure


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--format", action="append", help=f"may be repeated; default: {', '.join(FORMATS)}")
    parser.add_argument("--way", choices=steps.WAYS, action="append", help="may be repeated; default: fusejit's two")
    flags = parser.parse_args()
    formats, ways = flags.format or FORMATS, flags.way or steps.WAYS[2:]
    jobs = [(format, way) for format in formats for way in ways]
    results = language_models.run_jobs(functools.partial(_compile, *job) for job in jobs)
    rate = steps.print_heading()
    print(f"\n| format | batch | floor | {' | '.join(ways)} | an eager prompt |\n|---|{'--:|' * (3 + len(ways))}")
    for format in formats:
        times = steps.times_of(format, jobs, results)
        for batch in _CASE.batches if times else ():
            print(f"| {format} | {steps.cells_of(times, batch, ways, rate)} | {times['prompt']:.0f} |")
    return int(not all(results))


if __name__ == "__main__":
    raise SystemExit(main())
