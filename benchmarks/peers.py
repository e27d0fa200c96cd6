"""Each library's way to compute a case. A library that does not offer the case gives no way."""

import functools
import importlib.util
from collections.abc import Callable
from typing import Any, NamedTuple

import formulas
import torch
from cases import Case, Tensors

import fusejit


class Way(NamedTuple):
    launch: Callable[[Tensors], Tensors]
    in_place: bool = False


def _fusejit(case: Case) -> list[Way]:
    op = fusejit.Op(case.entry)
    return [Way(lambda inputs: op(**inputs))]


def _eager(case: Case) -> list[Way]:
    return [Way(functools.partial(formulas.compute, case))]


def _compiled(case: Case) -> list[Way]:
    torch.compiler.reset()  # or the limit on recompiling one function would be reached
    options: dict[str, Any] = {"coordinate_descent_tuning": True}
    return [Way(torch.compile(lambda t: formulas.compute(case, t), fullgraph=True, dynamic=False, options=options))]


def _plain_form(case: Case) -> str:
    """Such as "rms_norm residual weight". Empty if the case has more to it than an op and its inputs."""
    if {"quant", "begin_axis", "param_dtype"} & case.entry.keys() or case.channels_last:
        return ""
    words = [case.entry["op"], case.entry.get("activation"), "gated" if case.entry.get("gated") else None]
    return " ".join([*filter(None, words), *sorted(case.entry.get("inputs", ()))])


def _liger(case: Case) -> list[Way]:
    from liger_kernel.transformers import functional as liger

    def add_rms_norm(t: Tensors) -> Tensors:
        y, total = liger.liger_fused_add_rms_norm(t["x"], t["residual"], t["weight"], eps)
        return {"y": y, "residual_out": total}

    def group_norm(t: Tensors) -> Tensors:
        return {"y": liger.liger_group_norm(t["x"], t["weight"], t["bias"], case.shape[1], case.entry["groups"], eps)}

    eps = formulas.EPS.get(case.entry["op"])
    offered: dict[str, Callable[[Tensors], Tensors]] = {
        "layer_norm bias weight": lambda t: {"y": liger.liger_layer_norm(t["x"], t["weight"], t["bias"], eps)},
        "rms_norm weight": lambda t: {"y": liger.liger_rms_norm(t["x"], t["weight"], eps)},
        "rms_norm residual weight": add_rms_norm,
        "group_norm bias weight": group_norm,
        "group_norm silu bias weight": lambda t: {"y": torch.nn.functional.silu(group_norm(t)["y"])},
        "activation silu gated": lambda t: {"y": liger.liger_swiglu(*t["x"].chunk(2, -1))},
    }
    return [Way(launch) for form, launch in offered.items() if form == _plain_form(case)]


def _flashinfer(case: Case) -> list[Way]:
    import flashinfer

    def launch(dependent: bool, t: Tensors) -> Tensors:
        if "weight" not in t:
            return {"y": flashinfer.silu_and_mul(t["x"], enable_pdl=dependent)}
        if "residual" not in t:
            return {"y": flashinfer.rmsnorm(t["x"], t["weight"], eps, enable_pdl=dependent)}
        flashinfer.fused_add_rmsnorm(t["x"], t["residual"], t["weight"], eps, enable_pdl=dependent)
        return {"y": t["x"], "residual_out": t["residual"]}

    eps, form = formulas.EPS["rms_norm"], _plain_form(case)
    if form not in ("rms_norm weight", "rms_norm residual weight", "activation silu gated"):
        return []
    return [Way(functools.partial(launch, dependent), in_place="residual" in form) for dependent in (False, True)]


LIBRARIES = {
    name: ways
    for name, module, ways in (
        ("fusejit", "fusejit", _fusejit),
        ("eager", "torch", _eager),
        ("torch.compile", "triton", _compiled),
        ("Liger", "liger_kernel", _liger),
        ("FlashInfer", "flashinfer", _flashinfer),
    )
    if importlib.util.find_spec(module)
}
