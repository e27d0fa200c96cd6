"""A module's call under torch.compile or torch.export, whose graphs can hold the custom op."""

import traceback
from typing import Any

import torch
from torch import nn

from fusejit import _functions
from fusejit._interop import torch_state
from fusejit._interop.torch_private import are_transforms_active, find_late
from fusejit.torch._patch import eligibility
from fusejit.torch._patch.arguments import fit_tensors, needs_fitting, options_of
from fusejit.torch._patch.formula import Case, Formula, Outcome
from fusejit.torch._patch.rehearsal import Capturing, rehearse
from fusejit.torch._patch.stride_rules import UNKNOWN_STRIDES, StrideRules
from fusejit.torch._patch.usage import count_call

comptime, _tracker_of = find_late("comptime"), find_late("tracker_of")


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _exports_to_onnx() -> bool:
    """torch.onnx.is_in_onnx_export() does not say so in PyTorch 2.6, nor under torch.compile's tracer."""
    return any(frame.f_globals.get("__name__", "").startswith("torch.onnx.") for frame, _ in traceback.walk_stack(None))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _rehearse(fused_class: Any, *case: Any) -> tuple[Any, ...] | str:
    """Takes and returns flat constants, which every release of torch.compile can pass on."""
    try:
        outcome = rehearse(fused_class.fusejit_formula, Case(*case))
    except Capturing as reason:
        return str(reason)
    return outcome if isinstance(outcome, str) else (outcome.dtype, outcome.round_before_weight, *outcome.strides)


def _check_tensor(name: str, tensor: Any) -> str | None:
    if type(tensor) not in torch_state.TRACED_TYPES or tensor.is_nested or tensor.layout != torch.strided:
        return f"the {name} is not a plain, dense tensor"
    return None


def _interceptor() -> str | None:
    if _exports_to_onnx():
        return "torch.onnx.export"
    if are_transforms_active():
        return "a transform of torch.func"
    # Otherwise torch.export has modes of its own.
    return torch_state.foreign_function_mode() if torch.compiler.is_dynamo_compiling() else None


def trace(module: nn.Module, x: Any, gate: Any) -> torch.Tensor | str:
    """The result, or the reason to leave the call to PyTorch."""
    if interceptor := _interceptor():
        return f"{interceptor} expects PyTorch's own ops"
    if reason := _check_tensor("input", x):
        return reason
    formula: Formula = type(module).fusejit_formula  # type: ignore[attr-defined]
    arguments = eligibility.read_arguments(module, formula, x, gate)
    if isinstance(arguments, str):
        return arguments
    for name in ("gate", "weight", "bias"):
        if arguments.get(name) is not None and (reason := _check_tensor(name, arguments[name])):
            return reason
    if torch_state.needing_gradient(arguments):
        return eligibility.GRADIENT
    extent = eligibility.extent_of(module, formula)
    if reason := eligibility.check_input(formula, extent, x.device, x.layout, x.dtype, x.shape):
        return reason
    if gate is not None and (reason := eligibility.check_gate(x, gate)):
        return reason
    if reason := eligibility.check_parameters(
        formula, arguments, eligibility.parameter_shape(formula, extent, x.shape)
    ):
        return reason

    dtypes = (x.dtype, None if gate is None else gate.dtype, eligibility.parameter_dtype(arguments))
    case = Case(x.device, x.ndim, *dtypes, torch_state.autocast_dtype())
    if (outcome := eligibility.known_outcome(formula, case)) is None:
        if isinstance(found := _rehearse(type(module), *case), str):
            return found
        outcome = Outcome(found[0], found[1], StrideRules(*found[2:]))
    if needs_fitting(formula, case):
        fit_tensors(formula, arguments)
    return _call(formula, outcome.strides, x, {**arguments, **options_of(formula, extent, case, outcome)})


def _call(formula: Formula, rules: StrideRules, x: torch.Tensor, arguments: dict[str, Any]) -> torch.Tensor | str:
    if formula.kind == "group_norm":
        y: torch.Tensor = _functions.group_norm(**arguments)
        channels_last = torch.channels_last if x.ndim == 4 else torch.channels_last_3d
        return y if x.ndim in (4, 5) and x.is_contiguous(memory_format=channels_last) else y.contiguous()

    rule, adjacent = rules.in_order, x.stride(formula.axis) == 1
    if not x.is_contiguous():
        rule = rules.rule_for(adjacent, any([stride == 0 for stride in x.stride()]))
    if rule == "unknown":
        return UNKNOWN_STRIDES
    function = getattr(_functions, formula.kind)
    if formula.axis == -1:
        y = function(**arguments).flatten(-2) if formula.group_size else function(**arguments)
    elif rule == "channels last" or (rule == "as input" and adjacent):
        y = function(**{**arguments, "x": x.movedim(formula.axis, -1)}).movedim(-1, formula.axis)
    else:
        y = function(**{**arguments, "x": x.contiguous()}, axis=formula.axis)
    return torch.empty_like(x, dtype=y.dtype).copy_(y) if rule == "as input" else y


def count_traced_call(module: nn.Module, reason: str | None) -> None:
    """Counts now, and leaves nothing in the graph. A counter there would keep layers from sharing compiled code."""
    comptime(_count_in_compiler, lambda: count_call(module, reason))


def _count_in_compiler(context: Any) -> None:
    variable = _tracker_of(context.get_local("module")).realize()
    module = getattr(variable, "value", None) or getattr(variable, "module", None)
    if isinstance(module, nn.Module):
        count_call(module, context.get_local("reason").as_python_constant())
