"""One model under one back end, in a process of its own. compare.py asks that process for measurements.

All these processes share the GPU's memory, so each gives back what it can after every measurement.
"""

import contextlib
import copy
import gc
import importlib
import itertools
import os
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import torch

from benchmarks.models.forward_passes import MODELS, Pass

EAGER = "eager"
_SAMPLE_SECONDS = 0.02
_MOST_PASSES = 40  # in a sample
_PROFILED_PASSES = 7
_ACTIVITIES = [torch.profiler.ProfilerActivity.CUDA]
_COMPARED_VALUES = 1 << 20


def _built(name: str, *, in_f32: bool = False) -> Pass:
    """Every process gets the same weights and inputs."""
    torch.manual_seed(0)
    with torch.device("cuda"):
        built = MODELS[name]()
    built.model.eval()
    if in_f32:
        built.model.float()
        floats = {key: x for key, x in built.arguments.items() if torch.is_tensor(x) and x.is_floating_point()}
        built.arguments.update({key: x.float() for key, x in floats.items()})
    elif built.quantize:
        built.quantize(built.model)
    return built


def _some_values(result: Any) -> Any:
    """Evenly spread values of a pass's first result, as an array, which can go to another process."""
    values = (result if isinstance(result, torch.Tensor) else result[0]).flatten()
    return values[:: len(values) // _COMPARED_VALUES | 1].float().cpu().numpy()


@contextlib.contextmanager
def _on_core(core: int) -> Iterator[None]:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


class Runner:
    """A method's `way` is the runner's back end, or EAGER."""

    def __init__(self, name: str, backend: str) -> None:
        self._name, self._backend = name, backend
        self._graphs: dict[str, torch.cuda.CUDAGraph] = {}

    def build(self) -> None:
        self._pass = _built(self._name)
        settings: dict[str, Any] = {"backend": self._backend, "dynamic": False, "fullgraph": True}
        if self._pass.by_blocks:  # which changes the model itself
            model: Any = copy.deepcopy(self._pass.model)
            model.compile_repeated_blocks(**settings)
            self._compiled = model
        else:
            self._compiled = torch.compile(self._pass.model, **settings)
        self._run(EAGER)  # starts cuBLAS and cuDNN
        self.release()

    def _run(self, way: str) -> Any:
        return (self._pass.model if way == EAGER else self._compiled)(**self._pass.arguments)

    def release(self) -> None:
        self._graphs.clear()
        gc.collect()
        torch.cuda.empty_cache()

    def _time(self, run: Callable[[], object], passes: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(passes):
            run()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) * 1e3 / passes

    def first_call(self) -> tuple[float, float]:
        """The first call's seconds: in all, and on the calling thread."""
        start = time.thread_time()
        times = self._time(lambda: self._run(self._backend), 1) / 1e3, time.thread_time() - start
        # Or each runner would keep a process for each core. An earlier import would shorten the first call.
        importlib.import_module("torch._inductor.async_compile").shutdown_compile_workers()
        self.release()
        return times

    def values(self, way: str) -> Any:
        return _some_values(self._run(way))

    def exact_values(self) -> Any:
        """As values(), from the same model in f32."""
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            exact = _built(self._name, in_f32=True)
            values = _some_values(exact.model(**exact.arguments))
            del exact
            self.release()
        return values

    def _replay(self, way: str) -> Callable[[], None]:
        if way not in self._graphs:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                self._run(way)
            self._graphs[way] = graph
        return self._graphs[way].replay

    def sample(self, way: str, core: int) -> tuple[float, float]:
        """A pass's time in ms, without a CUDA graph and as one. All runners take their samples on one core."""
        times = []
        with _on_core(core):
            for run in (lambda: self._run(way), self._replay(way)):
                passes = min(max(round(_SAMPLE_SECONDS * 1e3 / self._time(run, 2)), 3), _MOST_PASSES)
                times.append(self._time(run, passes))
        return times[0], times[1]

    def start_profiler(self) -> None:
        """The profiler is slow to start, and sees only graphs that were captured after its start."""
        with torch.profiler.profile(activities=_ACTIVITIES):
            torch.cuda.synchronize()

    def profile(self) -> list[tuple[str, float, float]]:
        """The kernels of one replay, the median one in length: each name, start and end, in microseconds."""
        marker = torch.zeros(1, dtype=torch.int8, device="cuda")  # no model runs its kernel
        self._time(replay := self._replay(self._backend), 2)
        with torch.profiler.profile(activities=_ACTIVITIES) as profile:
            for _ in range(_PROFILED_PASSES):
                marker.sign_()
                replay()
            torch.cuda.synchronize()
        del replay
        self._graphs.clear()
        torch.cuda.empty_cache()
        events = [event for event in profile.events() if event.device_type.name == "CUDA"]
        kernels = sorted((event.time_range.start, event.time_range.end, event.name) for event in events)
        runs = itertools.groupby(kernels, key=lambda kernel: "sign_kernel" in kernel[2])
        passes = [list(run) for is_marker, run in runs if not is_marker]
        if len(passes) < _PROFILED_PASSES:
            raise RuntimeError(f"the profile has {len(passes)} passes, and should have {_PROFILED_PASSES}")
        median = sorted(passes, key=lambda each: each[-1][1] - each[0][0])[len(passes) // 2]
        return [(name, start - median[0][0], end - median[0][0]) for start, end, name in median]


def serve(connection: Connection, name: str, backend: str) -> None:
    """Answers each (method, *arguments) with its result, or with None after printing why. The caches start empty."""
    with tempfile.TemporaryDirectory() as caches, torch.no_grad(), contextlib.suppress(EOFError):
        for variable in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "FUSEJIT_CACHE_DIR"):
            os.environ[variable] = f"{caches}/{variable}"
        runner = Runner(name, backend)
        while True:
            method, *arguments = connection.recv()
            try:
                result = getattr(runner, method)(*arguments)
            except Exception:
                print(f"{name}, {backend}, {method}:\n{traceback.format_exc()}", flush=True)
                result = None
            connection.send(result)
