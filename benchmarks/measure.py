"""One case, timed and checked in several libraries."""

import json
import sys
import tempfile
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Any

import peers
import timing
import torch
from cases import Case, Tensors, bytes_of
from checks import wrong_outputs

import fusejit

_RESULTS_VERSION = 1


def prewarm(cases: Iterable[Case]) -> None:
    """Compiles in parallel what the cases would compile one by one."""
    ops = [{**case.entry, "name": str(index)} for index, case in enumerate(cases)]
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "cases.json")
        config.write_text(json.dumps({"version": 1, "ops": ops}))
        fusejit.prewarm(config)


def _time_and_check(case: Case, way: peers.Way, sets: list[Tensors], *, strict: bool) -> tuple[float, list[str]]:
    inputs = sets[0]
    if way.in_place:
        sets = [{name: tensor.clone() for name, tensor in tensors.items()} for tensors in sets]
    first = way.launch(sets[0])
    if way.in_place:  # every replay changes the inputs, so only this launch can be checked
        first = {name: tensor.clone() for name, tensor in first.items()}
    time, timed = timing.median_time(way.launch, sets)
    return time, wrong_outputs(case, inputs, first if way.in_place else timed, strict=strict)


@torch.no_grad()
def measure(case: Case, libraries: Iterable[str]) -> dict[str, Any]:
    """A library's time is that of its fastest way. One with wrong outputs is listed under "wrong" instead."""
    sets = [case.random_inputs()]
    moved = bytes_of(sets[0]) + bytes_of(fusejit.Op(case.entry)(**sets[0]))
    sets += [case.random_inputs() for _ in range(timing.set_count(moved) - 1)]
    result: dict[str, Any] = {"name": case.entry["name"], "bytes": moved, "floor_us": timing.floor_time(moved)}
    times: dict[str, float] = {}
    wrong: dict[str, list[str]] = {}
    for library in libraries:
        for way in peers.LIBRARIES[library](case):
            try:
                time, outputs = _time_and_check(case, way, sets, strict=library == "fusejit")
            except Exception as error:  # a peer may refuse a size, which should not cost the rest of the run
                if library == "fusejit":
                    raise
                print(f"{library} failed on {result['name']}: {error}", file=sys.stderr)
                continue
            if outputs:
                wrong[library] = outputs
            else:
                times[library] = min(time, times.get(library, time))
    del sets
    torch.cuda.empty_cache()  # of the graphs' pools, which nothing else can use
    return {**result, "times_us": times, "wrong": wrong}


def write_results(path: Path, cases: list[dict[str, Any]]) -> None:
    names = ("fusejit", "torch", "triton", "liger_kernel", "flashinfer-python")
    versions = {name: found.version for name in names for found in metadata.distributions(name=name)}
    results = {"version": _RESULTS_VERSION, "gpu": torch.cuda.get_device_name(), "packages": versions, "cases": cases}
    path.write_text(json.dumps(results, indent=1) + "\n")
