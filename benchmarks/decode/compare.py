"""Times the ops of decode beside their floors and PyTorch's kernels, and prints Markdown tables."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks import timing
from benchmarks.decode import attention, experts, products, sampling

_LARGE_COPY_BYTES = 2 << 30

Rows = Iterator[tuple[str, dict[str, float]]]


def copy_rate() -> float:
    """In bytes a microsecond, read and written."""
    return _LARGE_COPY_BYTES / timing.floor_time(_LARGE_COPY_BYTES)


def _chains(rate: float) -> Rows:
    for name, layer in products.LAYERS.items():
        for rows in (1, 8):
            yield f"{name}, {rows}", products.time_chain(layer, rows, rate)


def _shapes(rate: float) -> Rows:
    for shape in products.SHAPES:
        for rows in (1, 8, 16):
            name = f"{shape.outputs} x {shape.inputs} {shape.dtype}{', transposed' * shape.transposed}, {rows}"
            yield name, products.time_shape(shape, rows, rate)


def _attention(_: float) -> Rows:
    for case in attention.CASES:
        yield ", ".join(map(str, case)), attention.time_case(case)


def _sampling(rate: float) -> Rows:
    for case in sampling.CASES:
        yield ", ".join(map(str, case)), sampling.time_case(case, rate)


def _routing(_: float) -> Rows:
    for name in experts.ROUTERS:
        for rows in (1, 8, 64, experts.PROMPT_TOKENS):
            yield f"{name}, {rows}", experts.time_router(name, rows)


def _experts(rate: float) -> Rows:
    for name, mixture in experts.MIXTURES.items():
        for rows in (1, 8):
            yield f"{name}, {rows}", experts.time_experts(mixture, rows, rate)


def _combining(_: float) -> Rows:
    for name, mixture in experts.MIXTURES.items():
        yield name, experts.time_combining(mixture)


_PARTS = {"chains": _chains, "shapes": _shapes, "attention": _attention, "sampling": _sampling}
_PARTS |= {"routing": _routing, "experts": _experts, "combining": _combining}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=_PARTS, action="append", help="may be repeated; default: all")
    parser.add_argument("--json", type=Path, help="also write the times there")
    arguments = parser.parse_args()

    rate = copy_rate()
    print(f"{torch.cuda.get_device_name()}, where a large copy moves {rate / 1e6:.2f} TB/s. Times are in µs.")
    results: dict[str, dict[str, dict[str, float]]] = {}
    for part in arguments.part or _PARTS:
        for name, times in _PARTS[part](rate):
            if part not in results:
                print(f"\n| {part} | {' | '.join(times)} |\n|---|{'--:|' * len(times)}")
            results.setdefault(part, {})[name] = times
            print(f"| {name} | {' | '.join(f'{time:.2f}' for time in times.values())} |", flush=True)
            torch.cuda.empty_cache()
    if arguments.json:
        arguments.json.write_text(json.dumps({"version": 1, "gpu": torch.cuda.get_device_name(), **results}, indent=1))


if __name__ == "__main__":
    main()
