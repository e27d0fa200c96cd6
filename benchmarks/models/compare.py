"""Times whole models in eager PyTorch, under torch.compile and with fusejit's back ends. Prints Markdown tables.

Each back end of each model has a process of its own, and they take the machine in turn.
"""

import argparse
import fnmatch
import itertools
import json
import multiprocessing
import os
import re
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from benchmarks import charts
from benchmarks.models.forward_passes import MODELS
from benchmarks.models.runner import EAGER, serve

Results: TypeAlias = dict[str, dict[str, dict[str, Any]]]  # by model, way and measurement

BASELINE = "inductor"
BACKENDS = (BASELINE, "fusejit", "fusejit_eager")
_TURNS = 8  # and as many again while the times scatter
_MOST_TURNS = 24
_STEADY_SPREAD = 0.1  # between the quartiles, over the median
# Any other kernel is a library's matrix product, convolution or attention.
_OF_THE_REST = re.compile(r"^(triton_|fusejit_|Memcpy|Memset|memcpy|memset)|at::native|at_cuda_detail")
_PRODUCTS_AMONG_THEM = re.compile("conv_depthwise|fusejit_stream_weights")


def _start(name: str, backend: str) -> Connection:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    context.Process(target=serve, args=(theirs, name, backend)).start()
    theirs.close()
    return ours


def _ask(runner: Connection, *request: object) -> Any:
    runner.send(request)
    return runner.recv()


def _is_steady(samples: list[tuple[float, float] | None]) -> bool:
    """Wall times scatter where the host bounds a pass. A failed way counts as steady: more turns cannot mend it."""
    if None in samples:
        return True
    lower, median, upper = statistics.quantiles(sample[0] for sample in samples if sample)
    return upper - lower <= _STEADY_SPREAD * median


def _time_model(runners: dict[str, Connection], exact: Any, core: int, results: dict[str, dict[str, Any]]) -> None:
    """`runners` and `results` are keyed by way."""
    for way, runner in runners.items():
        values = _ask(runner, "values", way)
        is_known = values is not None and exact is not None
        results[way]["error"] = float(np.linalg.norm(values - exact) / np.linalg.norm(exact)) if is_known else None
    # A GPU at its power limit is quicker after a light load, so each way follows each other one equally often.
    ways = list(runners)
    for turn in range(_MOST_TURNS):
        if turn > 0 and turn % _TURNS == 0 and all(_is_steady(results[way]["samples"]) for way in ways):
            break
        for way in (ways[(turn + place) % 4] for place in (0, 1, 3, 2)):
            results[way].setdefault("samples", []).append(_ask(runners[way], "sample", way, core))
    for runner in runners.values():
        _ask(runner, "release")


def measure(names: list[str], saved: Path | None, *, compiles_together: bool) -> Results:
    """Writes the results so far to `saved` after each stage."""
    if compiles_together:
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    runners = {(name, backend): _start(name, backend) for name, backend in itertools.product(names, BACKENDS)}
    results: Results = {name: {way: {} for way in (EAGER, *BACKENDS)} for name in names}

    def end_stage(stage: str) -> None:
        print(f"{time.strftime('%X')}: {stage} is done", file=sys.stderr, flush=True)
        if saved:
            saved.write_text(json.dumps(results))

    def ask_together(method: str) -> None:
        for runner in runners.values():
            runner.send((method,))
        for runner in runners.values():
            runner.recv()
        end_stage(method)

    def ask_in_turn(method: str) -> None:
        for (name, backend), runner in runners.items():
            results[name][backend][method] = _ask(runner, method)
        end_stage(method)

    ask_together("build")
    (ask_together if compiles_together else ask_in_turn)("first_call")
    for name in names:
        spare = runners[name, "fusejit_eager"]  # this runner also serves eager PyTorch, and f32
        own = {EAGER: spare} | {backend: runners[name, backend] for backend in BACKENDS}
        _time_model(own, _ask(spare, "exact_values"), max(os.sched_getaffinity(0)), results[name])
    end_stage("sample")
    ask_together("start_profiler")
    ask_in_turn("profile")
    for runner in runners.values():
        runner.close()
    return results


def rest_by_kernel(profile: list[tuple[str, float, float]]) -> dict[str, float]:
    """A kernel's time is end - max(start, the end of the kernels before).

    So a matrix product that starts early, and waits for a fused call, gets none of that call's time.
    """
    times: dict[str, float] = Counter()  # type: ignore[assignment]
    now = 0.0
    for name, start, end in profile:
        times["gaps"] += max(start - now, 0)
        if _OF_THE_REST.search(name) and not _PRODUCTS_AMONG_THEM.search(name):
            times[name] += max(end - max(start, now), 0)
        now = max(now, end)
    return times


def _median(place: int) -> Callable[[dict[str, Any]], float]:
    return lambda way: float(statistics.median(sample[place] for sample in way["samples"]))


MEASURES: dict[str, Callable[[dict[str, Any]], float]] = {
    "pass as a graph, ms": _median(1),
    "wall time without CUDA graphs, ms": _median(0),
    "the rest, µs": lambda way: sum(rest_by_kernel(way["profile"]).values()),
    "first call, s": lambda way: way["first_call"][0],
    "first call's own thread, s": lambda way: way["first_call"][1],
    "error against f32, ‰": lambda way: way["error"] * 1e3,
}


def ratios(results: Results, measure: str, way: str) -> list[float]:
    return [MEASURES[measure](ways[way]) / MEASURES[measure](ways[BASELINE]) for ways in results.values()]


def print_tables(results: Results) -> None:
    for measure, value in MEASURES.items():
        if measure.startswith("first") and not all("first_call" in ways[BASELINE] for ways in results.values()):
            continue
        ways = [way for way in (EAGER, *BACKENDS) if way != EAGER or measure.startswith(("pass", "wall", "error"))]
        print(f"| {measure} | {' | '.join(ways)} |\n|---|{'--:|' * len(ways)}")
        for name, row in results.items():
            print(f"| {name} | {' | '.join(f'{value(row[way]):.4g}' for way in ways)} |")
        means = (statistics.geometric_mean(ratios(results, measure, way)) for way in ways)
        print(f"| geometric mean over {BASELINE}'s | {' | '.join(f'{mean:.3f}' for mean in means)} |")
        worst = (max(ratios(results, measure, way)) for way in ways)
        print(f"| worst over {BASELINE}'s | {' | '.join(f'{ratio:.3f}' for ratio in worst)} |\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", nargs="+", default=["*"], help=f"patterns for some of: {'; '.join(MODELS)}")
    parser.add_argument("--together", action="store_true", help="compile side by side, and time no first call")
    parser.add_argument("--json", type=Path, help="save every sample and profile")
    parser.add_argument("--load", type=Path, help="take the results from such a file, and measure nothing")
    parser.add_argument("--chart", type=Path, help="draw the passes as graphs, with matplotlib")
    flags = parser.parse_args()
    if not (names := [name for name in MODELS if any(fnmatch.fnmatch(name, each) for each in flags.model)]):
        parser.error(f"no model matches {flags.model}")
    results: Results = (
        {name: ways for name, ways in json.loads(flags.load.read_text()).items() if name in names}
        if flags.load
        else measure(names, flags.json, compiles_together=flags.together)
    )
    failed = [
        name
        for name, ways in results.items()
        for way in ways.values()
        if None in (way.get("first_call", ()), way["error"], way.get("profile", ()), *way["samples"])
    ]
    if results := {name: ways for name, ways in results.items() if name not in failed}:
        print_tables(results)
        if flags.chart:
            times = {name: {way: _median(1)(ways[way]) for way in ways} for name, ways in results.items()}
            charts.draw_models(times, flags.chart)
    if failed:
        print(f"these failed, and are in no table: {'; '.join(dict.fromkeys(failed))}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
