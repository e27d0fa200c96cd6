"""Each library's way to compute a case. A library that does not offer the case gives no way."""

import contextlib
import functools
import importlib.util
import multiprocessing
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, wait
from typing import Any

import torch

import fusejit
from benchmarks.kernels.case import Case
from benchmarks.kernels.libraries.way import ON_THE_SLICE, Way, form_of
from torch_reference import pipeline
from torch_reference.pipeline import Tensors


def _fusejit_on_the_slice(case: Case) -> Way:
    rope = {key: value for key, value in case.entry["rope"].items() if key not in ("dims", "offset")}
    op = fusejit.Op({**case.entry, "shape": [*case.shape[:-1], case.rope.dims], "rope": rope})

    def launch(t: Tensors) -> Tensors:
        run = t["x"][..., case.rope.turning]
        op(**(t | {"x": run, "y": run}))
        return {"y": t["x"]}

    return Way(launch, ON_THE_SLICE, in_place=True, comparable=False)


def _fusejit(case: Case) -> list[Way]:
    op, caches = fusejit.Op(case.entry), case.caches
    ways = [Way(lambda t: op(**t) | {name: t[name] for name in caches})]
    if form_of(case) == "add rope" and case.rope.dims < case.rope.head_dim == case.shape[-1]:
        ways.append(_fusejit_on_the_slice(case))
    return ways


def _eager(case: Case) -> list[Way]:
    return [Way(functools.partial(pipeline.compute, case.entry))]


def _compiled(case: Case) -> list[Way]:
    torch.compiler.reset()  # or the limit on recompiling one function would be reached
    options: dict[str, Any] = {"coordinate_descent_tuning": True}
    launch = torch.compile(lambda t: pipeline.compute(case.entry, t), fullgraph=True, dynamic=False, options=options)
    return [Way(launch)]


def _liger(case: Case) -> list[Way]:
    from benchmarks.kernels.libraries import liger

    return liger.ways(case)


def _flashinfer(case: Case) -> list[Way]:
    from benchmarks.kernels.libraries import flashinfer

    return flashinfer.ways(case)


def _cudnn(case: Case) -> list[Way]:
    from benchmarks.kernels.libraries import cudnn

    return cudnn.ways(case)


LIBRARIES = {
    name: ways
    for name, module, ways in (
        ("fusejit", "fusejit", _fusejit),
        ("eager", "torch", _eager),
        ("torch.compile", "triton", _compiled),
        ("Liger", "liger_kernel", _liger),
        ("FlashInfer", "flashinfer", _flashinfer),
        ("cuDNN", "cudnn", _cudnn),
    )
    if importlib.util.find_spec(module)
}


def _load(peer: str, case: Case) -> None:
    LIBRARIES[peer](case)


@contextlib.contextmanager
def processes_of(peers: Iterable[str], first_case: Case) -> Iterator[dict[str, Executor]]:
    """A process for each peer, since a kernel that faults spoils all later GPU work of its process."""
    spawn = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        processes: dict[str, Executor] = {peer: stack.enter_context(ProcessPoolExecutor(1, spawn)) for peer in peers}
        # Imports take seconds, so they run side by side. One that fails is reported when its peer is timed.
        wait([process.submit(_load, peer, first_case) for peer, process in processes.items()])
        yield processes
