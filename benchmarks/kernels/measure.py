"""One case, timed and checked in several libraries."""

import json
import tempfile
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import torch

import fusejit
from benchmarks import timing
from benchmarks.kernels.case import Case, bytes_of
from benchmarks.kernels.libraries.installed import LIBRARIES
from benchmarks.kernels.libraries.way import Way
from benchmarks.kernels.output_checks import wrong_outputs

_RESULTS_VERSION = 1


class Attempt(NamedTuple):
    """What came of one way."""

    label: str
    comparable: bool = True
    time_us: float | None = None
    wrong: tuple[str, ...] = ()  # names of outputs
    error: str = ""


def prewarm(cases: Iterable[Case]) -> None:
    """Compiles in parallel what the cases would compile one by one."""
    ops = [{**case.entry, "name": str(index)} for index, case in enumerate(cases)]
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "cases.json")
        config.write_text(json.dumps({"version": 1, "ops": ops}))
        fusejit.prewarm(config)


def _time_and_check(case: Case, way: Way, set_count: int, *, strict: bool) -> Attempt:
    sets = [case.random_inputs() for _ in range(set_count)]
    inputs = {name: tensor.clone() for name, tensor in sets[0].items()} if way.in_place else sets[0]
    sets = [{**tensors, **way.extra_inputs(tensors)} for tensors in sets]
    first = way.launch(sets[0])
    if way.in_place:  # every replay changes the inputs, so only this launch can be checked
        first = {name: tensor.clone() for name, tensor in first.items()}
    time, timed = timing.median_time(way.launch, sets)
    wrong = wrong_outputs(case, inputs, first if way.in_place else timed, strict=strict)
    return Attempt(way.label, way.comparable, None if wrong else time, tuple(wrong))


@torch.no_grad()
def _attempts(library: str, case: Case, set_count: int) -> list[Attempt]:
    attempts = []
    for way in LIBRARIES[library](case):
        try:
            attempts.append(_time_and_check(case, way, set_count, strict=library == "fusejit"))
        except Exception as error:  # a peer may refuse a size, and still have another way
            if library == "fusejit":
                raise
            attempts.append(Attempt(way.label, error=repr(error)))
    torch.cuda.empty_cache()  # of the graphs' pools, which nothing else can use
    return attempts


def measure(case: Case, peer_processes: Mapping[str, Executor]) -> dict[str, Any]:
    """Times the floor, fusejit and then each peer. A library's time is that of its fastest right, comparable way."""
    inputs = case.random_inputs()
    moved = bytes_of(inputs | fusejit.Op(case.entry)(**inputs))
    result: dict[str, Any] = {"name": case.entry["name"], "bytes": moved, "floor_us": timing.floor_time(moved)}
    attempts = {"fusejit": _attempts("fusejit", case, timing.set_count(moved))}
    for peer, process in peer_processes.items():
        try:
            attempts[peer] = process.submit(_attempts, peer, case, timing.set_count(moved)).result()
        except Exception as error:
            attempts[peer] = [Attempt("", error=repr(error))]

    result |= {"times_us": {}, "wrong": {}, "ways": {}}
    for library, tried in attempts.items():
        result["ways"][library] = [attempt._asdict() for attempt in tried]
        if times := [attempt.time_us for attempt in tried if attempt.comparable and attempt.time_us]:
            result["times_us"][library] = min(times)
        if wrong := sorted({name for attempt in tried for name in attempt.wrong}):
            result["wrong"][library] = wrong
    return result


def write_results(path: Path, cases: list[dict[str, Any]]) -> None:
    names = ("fusejit", "torch", "triton", "liger_kernel", "flashinfer-python", "nvidia-cudnn-frontend")
    versions = {name: found.version for name in names for found in metadata.distributions(name=name)}
    results = {"version": _RESULTS_VERSION, "gpu": torch.cuda.get_device_name(), "packages": versions, "cases": cases}
    path.write_text(json.dumps(results, indent=1) + "\n")
