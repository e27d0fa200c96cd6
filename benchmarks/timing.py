"""The timing methods of docs/performance.md. Times are in microseconds a launch."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

_ROTATION_BYTES = 256 << 20
_LEAST_LAUNCHES = 8
_SAMPLES = 25

Operands = TypeVar("Operands")
Result = TypeVar("Result")


def set_count(moved_bytes: int) -> int:
    return min(max(math.ceil(_ROTATION_BYTES / moved_bytes), 2), 64)


def median_time(launch: Callable[[Operands], Result], sets: Sequence[Operands]) -> tuple[float, Result]:
    """Also returns what the timed launches left for the first set."""
    launches = math.ceil(_LEAST_LAUNCHES / len(sets)) * len(sets)
    results = {}  # each is kept until its set comes round again, so that outputs rotate too
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        graph.capture_begin()
        try:
            for index in range(launches):
                results[index % len(sets)] = launch(sets[index % len(sets)])
        finally:  # or nothing could be timed after a launch that raises
            graph.capture_end()

    start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    samples = []
    for _ in range(_SAMPLES):
        graph.replay()  # keeps the GPU busy while the timed replay is queued
        start.record()
        graph.replay()
        stop.record()
        stop.synchronize()
        samples.append(start.elapsed_time(stop))
    return statistics.median(samples) * 1e3 / launches, results[0]


def wall_time(call: Callable[[], object], calls: int, *, wait: bool) -> float:
    """The host's time for a call. With `wait`, that includes the GPU's work."""
    samples = []
    for _ in range(_SAMPLES):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        if wait:
            torch.cuda.synchronize()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples) * 1e6 / calls


def floor_time(moved_bytes: int) -> float:
    """The faster of an elementwise kernel and a device-to-device copy that read half of the bytes and write half."""
    pairs = [
        [torch.randn(math.ceil(moved_bytes / 32) * 8, dtype=torch.float16, device="cuda") for _ in range(2)]
        for _ in range(set_count(moved_bytes))
    ]
    torch.neg(pairs[0][0], out=pairs[0][1])
    by_kernel, _ = median_time(lambda pair: torch.neg(pair[0], out=pair[1]), pairs)
    by_copy, _ = median_time(lambda pair: pair[1].copy_(pair[0]), pairs)
    return min(by_kernel, by_copy)
