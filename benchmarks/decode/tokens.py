"""Times a token of `generate` for whole models at batch 1, beside the time to read their weights and live keys."""

import argparse
import functools
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import fusejit.torch
from benchmarks import charts
from benchmarks.decode import language_models
from benchmarks.decode.compare import copy_rate

_MODELS = ("Llama 1B", "Qwen3 0.6B", "Llama 8B")
_PROMPT, _SHORT, _LONG = 456, 16, 176
_SAMPLING = {"do_sample": True, "temperature": 0.7, "top_k": 50, "top_p": 0.9}
# By each way's name: its settings, and how many pairs of answers it is timed on.
_WAYS: dict[str, tuple[dict[str, Any], int]] = {
    "eager": ({}, 1),
    "torch.compile": ({"cache_implementation": "static", "max_cache_len": _PROMPT + _LONG}, 3),
    "fusejit": ({}, 9),
    "fusejit, sampling": (_SAMPLING, 9),
    "fusejit, with a penalty": (_SAMPLING | {"repetition_penalty": 1.1}, 9),
}


def _compile(name: str, ways: tuple[str, ...]) -> Callable[[], dict[str, float]]:
    model = language_models.built(name, "AutoModelForCausalLM")
    prompt = torch.randint(1000, (1, _PROMPT), device="cuda")

    def seconds(way: str, tokens: int) -> float:
        generate = functools.partial(fusejit.torch.generate, model) if "fusejit" in way else model.generate
        settings = {"do_sample": False, "min_new_tokens": tokens, "max_new_tokens": tokens, "pad_token_id": 0}
        torch.cuda.synchronize()
        start = time.perf_counter()
        answer = generate(prompt, attention_mask=torch.ones_like(prompt), **(settings | _WAYS[way][0])).tolist()
        if len(answer[0]) != _PROMPT + tokens:
            raise RuntimeError(f"{way} gave {len(answer[0]) - _PROMPT} tokens for {name}, and not {tokens}")
        return time.perf_counter() - start

    seconds("eager", 2)  # starts cuBLAS, for every way alike
    times = {f"first call, {ways[0]}": seconds(ways[0], _SHORT)}
    for way in ways:
        seconds(way, _LONG)

    def measure() -> dict[str, float]:
        for way in ways:
            pairs = [(seconds(way, _SHORT), seconds(way, _LONG)) for _ in range(_WAYS[way][1])]
            short, long = (statistics.median(each) for each in zip(*pairs, strict=True))
            times[way], times[f"short answer, {way}"] = (long - short) / (_LONG - _SHORT) * 1e6, short * 1e3
        config = model.config
        key_bytes = 2 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim * model.dtype.itemsize
        return times | {"bytes": language_models.weight_bytes(model) + key_bytes * (_PROMPT + (_SHORT + _LONG) // 2)}

    return measure


def _measure(names: list[str], *, peers: bool) -> dict[str, Any]:
    groups = [tuple(way for way in _WAYS if "fusejit" in way), *([("torch.compile", "eager")] if peers else [])]
    jobs = [(name, group) for name in names for group in groups]
    results = language_models.run_jobs(functools.partial(_compile, *job) for job in jobs)
    if not all(results):
        raise SystemExit(1)
    models: dict[str, dict[str, float]] = {name: {} for name in names}
    rate = copy_rate()
    for (name, _), times in zip(jobs, results, strict=True):
        models[name] |= {"floor": times.pop("bytes") / rate} | times
    return {"gpu": torch.cuda.get_device_name(), "rate": rate, "models": models}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=_MODELS, action="append", help="may be repeated; default: all")
    parser.add_argument("--no-peers", action="store_true", help="time only fusejit")
    parser.add_argument("--json", type=Path, help="also write the times there")
    parser.add_argument("--load", type=Path, help="take the results from such a file, and measure nothing")
    parser.add_argument("--chart", type=Path, help="draw the tokens a second, with matplotlib")
    flags = parser.parse_args()
    results = (
        json.loads(flags.load.read_text())
        if flags.load
        else _measure(flags.model or [*_MODELS], peers=not flags.no_peers)
    )
    if flags.json:
        flags.json.write_text(json.dumps(results, indent=1))
    models = results["models"]
    print(f"{results['gpu']}, where a large copy moves {results['rate'] / 1e6:.2f} TB/s.")
    print(f"A token is in µs, a first call in s, and a short answer of {_SHORT} tokens in ms.\n")
    print(f"| | {' | '.join(models)} |\n|---|{'--:|' * len(models)}")
    for row in next(iter(models.values())):
        print(f"| {row} | {' | '.join(f'{times[row]:.1f}' for times in models.values())} |")
    if flags.chart:
        charts.draw_tokens(models, flags.chart)


if __name__ == "__main__":
    main()
