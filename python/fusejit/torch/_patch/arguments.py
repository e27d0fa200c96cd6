"""From a module's tensors to the arguments of a function. torch.compile traces this code."""

from typing import Any

import torch

from fusejit._op import dtype_name
from fusejit.torch._patch.formula import Case, Formula, Outcome


def options_of(formula: Formula, extent: Any, case: Case, outcome: Outcome) -> dict[str, Any]:
    """The arguments that are no tensors, but for eps and the axis."""
    options: dict[str, Any] = {}
    if formula.kind == "group_norm":
        options["groups"] = extent
    elif extent is not None and len(extent) > 1:
        options["begin_axis"] = -len(extent)
    if formula.clamps:
        options["eps_mode"] = "clamp"
    if formula.group_size:
        options["per_head_params"] = True
    if formula.weight_offset:
        options["weight_offset"] = formula.weight_offset
    if outcome.round_before_weight:
        options["round_before_weight"] = True
    if outcome.dtype != case.dtype:
        options["y_dtype"] = dtype_name(outcome.dtype)
    if case.gate_dtype is not None:
        options["activation"] = formula.activation
        if formula.gate_before_norm:
            options["gate_before_norm"] = True
    return options


def needs_fitting(formula: Formula, case: Case) -> bool:
    reshapes = formula.group_size is not None or formula.parameter_shape is not None
    return reshapes or formula.scale != 1 or case.gate_dtype not in (None, case.dtype)


def fit_tensors(formula: Formula, arguments: dict[str, Any]) -> None:
    """Gives the tensors the shapes and dtypes that the kernel takes. With groups, the result has one more axis too."""
    dtype, shape = arguments["x"].dtype, (-1, formula.group_size) if formula.group_size else (-1,)
    if "gate" in arguments:
        arguments["gate"] = arguments["gate"].to(dtype)
    for name in ("x", "gate"):
        if formula.group_size and name in arguments:
            arguments[name] = arguments[name].unflatten(-1, shape)
    for name in ("weight", "bias"):
        if name in arguments:
            arguments[name] = arguments[name].reshape(shape)
            if formula.scale != 1:  # so that the product below is not rounded to 16 bits
                arguments[name] = arguments[name].to(dtype if dtype == torch.float64 else torch.float32)
    if formula.scale != 1:
        arguments["weight"] = arguments["weight"] * formula.scale
