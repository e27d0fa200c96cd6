"""Times one decode step of unchanged models as a CUDA graph, beside the time to read their weights and live keys."""

import argparse
import fnmatch
import functools
import statistics
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from benchmarks.decode import language_models
from benchmarks.decode.compare import copy_rate

WAYS = ("eager", "inductor", "fusejit", "fusejit_eager")
_REPLAYS, _SAMPLES = 10, 25
_AUDIO_FRAMES = 1500


class Case(NamedTuple):
    model: str
    layers: int
    live: int = 512
    room: int = 2048
    batches: tuple[int, ...] = (1, 8)


# The two depths of Qwen3 tell what a layer takes, and so what all else does.
_CASES = [
    Case("Llama 8B", 4, batches=(1, 8, 32)),  # past 16 rows, the products are PyTorch's
    Case("Llama 1B", 4),
    Case("Qwen3 0.6B", 6),
    Case("Qwen3 0.6B", 12),
    Case("Whisper turbo", 4, live=112, room=448),
    Case("Qwen3 30B-A3B", 3),
]


class Step:
    def __init__(self, case: Case, model: Any, batch: int) -> None:
        import transformers

        cache = own = transformers.StaticCache(model.config, case.room)
        self._layers, self._live, self.inputs = own.layers, case.live, dict[str, Any]()
        dense_bytes = language_models.weight_bytes(model, unread=("encoder_attn.k_proj", "encoder_attn.v_proj"))
        self.bytes_read = dense_bytes + language_models.expert_bytes(model, batch)
        audio = transformers.StaticCache(model.config, _AUDIO_FRAMES) if model.config.is_encoder_decoder else None
        if audio is not None:
            cache = transformers.EncoderDecoderCache(own, audio)
            states = torch.randn(batch, _AUDIO_FRAMES, model.config.d_model, device="cuda", dtype=model.dtype)
            self.inputs["encoder_hidden_states"] = states
        tokens = torch.randint(1000, (batch, case.live), device="cuda")
        self.inputs["past_key_values"] = cache
        model(tokens[:, :-1], **self.inputs)
        self.inputs["input_ids"] = tokens[:, -1:].clone(memory_format=torch.contiguous_format)
        self.bytes_read += sum(2 * layer.keys[:, :, : case.live].nbytes for layer in own.layers)
        self.bytes_read += sum(2 * layer.keys.nbytes for layer in audio.layers) if audio is not None else 0

    def rewind(self) -> None:
        for layer in self._layers:
            layer.cumulative_length.fill_(self._live - 1)

    def result(self, run: Any) -> torch.Tensor:
        self.rewind()
        result: torch.Tensor = run(**self.inputs)[0].float()
        return result

    def check(self, run: Any, model: Any, what: str) -> None:
        got, wanted = self.result(run), self.result(model)
        if not (error := float((got - wanted).norm() / wanted.norm())) < 0.05:
            raise RuntimeError(f"{what} is {error:.1%} off eager PyTorch")

    def time(self, run: Any) -> float:
        """In µs. Each replay adds a token, so a sample starts at the stated length and ends a few past it."""
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            run(**self.inputs)
        start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        samples: list[float] = []
        for _ in range(_SAMPLES):
            self.rewind()
            graph.replay()  # keeps the GPU busy while the timed replays are queued
            start.record()
            for _ in range(_REPLAYS):
                graph.replay()
            stop.record()
            stop.synchronize()
            samples.append(start.elapsed_time(stop) * 1e3 / _REPLAYS)
        return statistics.median(samples)


def model_of(case: Case) -> Any:
    depth = {"decoder_layers" if "Whisper" in case.model else "num_hidden_layers": case.layers}
    model = language_models.built(case.model, "AutoModel", **depth)
    return model.decoder if model.config.is_encoder_decoder else model


def compiled(model: Any, way: str) -> Any:
    return model if way == "eager" else torch.compile(model, backend=way, dynamic=False, fullgraph=True)


def _compile(case: Case, ways: tuple[str, ...]) -> Callable[[], dict[str, float]]:
    model, runs = model_of(case), {}
    steps = {batch: Step(case, model, batch) for batch in case.batches}
    for way in ways:
        runs[way] = compiled(model, way)
        for step in steps.values():
            step.check(runs[way], model, f"{way} on {case}")

    def measure() -> dict[str, float]:
        times = {f"{way} {batch}": step.time(run) for way, run in runs.items() for batch, step in steps.items()}
        return times | {f"bytes {batch}": step.bytes_read for batch, step in steps.items()}

    return measure


def print_heading() -> float:
    """Returns the rate of a large copy, in bytes a µs."""
    rate = copy_rate()
    print(f"{torch.cuda.get_device_name()}, where a large copy moves {rate / 1e6:.2f} TB/s. µs, and times the floor.")
    return rate


def times_of(subject: object, jobs: Sequence[tuple[Any, ...]], results: list[dict[str, float]]) -> dict[str, float]:
    """The results of all jobs that begin with the subject."""
    own = [times for job, times in zip(jobs, results, strict=True) if job[0] == subject]
    return {name: time for times in own for name, time in times.items()}


def cells_of(times: dict[str, float], batch: int, ways: Sequence[str], rate: float) -> str:
    """The batch, the floor, and each way's time."""
    floor, row = times[f"bytes {batch}"] / rate, [times.get(f"{way} {batch}", float("nan")) for way in ways]
    return " | ".join([str(batch), f"{floor:.0f}", *(f"{time:.0f} ({time / floor:.2f})" for time in row)])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="*", help="a pattern for the models' names")
    parser.add_argument("--way", choices=WAYS, action="append", help="may be repeated; default: all")
    flags = parser.parse_args()
    cases, ways = [case for case in _CASES if fnmatch.fnmatch(case.model, flags.model)], flags.way or WAYS

    # Eager PyTorch compiles nothing, and so shares the process of the back end that compiles soonest.
    together = tuple(way for way in ways if "eager" in way)
    jobs = [
        (case, group)
        for case in cases
        for group in (together, *((way,) for way in ways if way not in together))
        if group
    ]
    results = language_models.run_jobs(functools.partial(_compile, *job) for job in jobs)
    rate = print_heading()
    print(f"\n| model | layers | batch | floor | {' | '.join(ways)} |\n|---|{'--:|' * (3 + len(ways))}")
    for case in cases:
        times = times_of(case, jobs, results)
        for batch in case.batches if times else ():
            print(f"| {case.model} | {case.layers} | {cells_of(times, batch, ways, rate)} |")
    return int(not all(results))


if __name__ == "__main__":
    raise SystemExit(main())
