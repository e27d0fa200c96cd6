"""A module's call outside torch.compile and torch.export."""

import itertools
import warnings
from collections.abc import Hashable
from typing import Any

import torch
from torch import nn

from fusejit import _calls, _torch_state
from fusejit._default import default_runtime
from fusejit._frameworks import Shape, pytorch
from fusejit._native import ArgumentError, CompileError, ConfigError, DriverError
from fusejit._torch_state import (
    autocast_dtype,
    handles_functions,
    is_unobserved,
    may_need_gradient,
    needing_gradient,
    wraps_its_values,
)
from fusejit.torch import _eligibility
from fusejit.torch._arguments import fit_tensors
from fusejit.torch._eligibility import extent_of, parameter_dtype, read_arguments
from fusejit.torch._formula import Formula
from fusejit.torch._plan import Plan, make_plan
from fusejit.torch._rehearsal import Capturing, rehearse
from fusejit.torch._strides import (
    packed_strides,
)

_has_names = getattr(torch.Tensor, "has_names", None)  # later releases have no named tensors


# By what _repeat_key() gives: the name of a shortcut, and the options. The shortcut knows the shapes, dtypes and GPUs
# that have passed every check under that name, and takes no others.
_repeats: dict[Hashable, tuple[str, dict[str, Any]]] = {}
_MOST_REPEATS = 4096
_repeat_numbers = itertools.count()


def forget_plans() -> None:
    make_plan.cache_clear()
    rehearse.cache_clear()
    _repeats.clear()


def _check_tensor(name: str, tensor: Any) -> str | None:
    kind = type(tensor)
    if not issubclass(kind, torch.Tensor) or wraps_its_values(kind) or handles_functions(kind):
        return f"the {name} is a {kind.__name__}, and not a plain tensor"
    if cause := _torch_state.why_not_memory(tensor):
        return f"the {name} {cause}"
    return f"the {name} is a negated view" if tensor.is_neg() else None


def _check_tensors(formula: Formula, plan: Plan, arguments: dict[str, Any]) -> str | None:
    for name, key in (("input", "x"), ("weight", "weight"), ("bias", "bias")):
        if arguments.get(key) is not None and (reason := _check_tensor(name, arguments[key])):
            return reason
    return _eligibility.check_parameters(formula, arguments, plan.parameter_shape)


def _check_gate(x: torch.Tensor, gate: Any) -> str | None:
    if reason := _check_tensor("input", x) or _check_tensor("gate", gate):
        return reason
    return "the gate has named axes" if _has_names and _has_names(gate) else _eligibility.check_gate(x, gate)


def _launch_first(formula: Formula, plan: Plan, shortcut: str, arguments: dict[str, Any]) -> torch.Tensor | str:
    """Makes the checks that the shortcut need not repeat, since it takes only the same dtypes, shapes and GPU."""
    if not plan.fits_tensors and (reason := _check_tensors(formula, plan, arguments)):
        return reason
    default_runtime()  # a fault in the user's settings is raised, and so is a miss under on_miss: fail
    try:
        y: torch.Tensor = _calls.call(formula.kind, arguments, shortcut)["y"]
    except (ArgumentError, ConfigError) as error:
        return f"the kernel refuses it: {error}"
    except CompileError as error:
        plan.failure = _warn_of(error)
        return plan.failure
    return y


def _warn_of(error: Exception) -> str:
    reason = f"the kernel is not available: {str(error).splitlines()[0]}"
    _warn(reason)
    return reason


def _warn(reason: str) -> None:
    warnings.warn(f"a fusejit module ran PyTorch's kernel because {reason}", stacklevel=1)


def _repeat_key(formula: Formula, extent: Any, x: torch.Tensor, gate: torch.Tensor | None) -> Hashable:
    return formula, extent, x.dtype, x.stride(), None if gate is None else gate.stride(), autocast_dtype()


def _shortcut_for(formula: Formula, extent: Any, x: torch.Tensor, gate: torch.Tensor | None, plan: Plan) -> str:
    """Its name. It is apart from the functions' shortcuts, which take more."""
    if plan.strides is not None:
        return "module " + formula.kind
    if len(_repeats) >= _MOST_REPEATS:
        _repeats.clear()
    key = _repeat_key(formula, extent, x, gate)
    name = _repeats[key][0] if key in _repeats else f"module {next(_repeat_numbers)}"
    _repeats[key] = name, plan.options
    return name


def repeat(module: nn.Module, formula: Formula, x: torch.Tensor, gate: Any) -> torch.Tensor | None:
    """The usual call in few steps: a packed x like one that launch() has taken. None leaves the call to launch()."""
    if not is_unobserved() or (_has_names and _has_names(x)):
        return None
    if gate is not None and (type(gate) is not torch.Tensor or (_has_names and _has_names(gate))):
        return None
    arguments = read_arguments(module, formula, x, gate)
    if type(arguments) is not dict or (may_need_gradient() and needing_gradient(arguments)):
        return None
    try:
        extent = getattr(module, formula.extent_name) if formula.extent_name else formula.extent
        shortcut, options = _repeats[_repeat_key(formula, extent, x, gate)]
        if options:
            arguments.update(options)
        return pytorch().shortcuts.launch(shortcut, arguments)  # type: ignore[no-any-return]
    except (KeyError, TypeError, RuntimeError):  # launch() finds the cause
        return None


def launch(module: nn.Module, inputs: tuple[Any, Any]) -> torch.Tensor | str:
    """The result for an input and a gate, or the reason to leave the call to PyTorch."""
    x, gate = inputs
    if type(x) is not torch.Tensor and (reason := _check_tensor("input", x)):
        return reason
    if gate is not None and (reason := _check_gate(x, gate)):
        return reason
    formula: Formula = module.fusejit_formula  # type: ignore[assignment]
    arguments = read_arguments(module, formula, x, gate)
    if isinstance(arguments, str):
        return arguments
    if may_need_gradient() and needing_gradient(arguments):
        _warn(_eligibility.GRADIENT)
        return _eligibility.GRADIENT
    try:
        extent = extent_of(module, formula)
        dtypes = (x.dtype, None if gate is None else gate.dtype, parameter_dtype(arguments), autocast_dtype())
        plan = make_plan(formula, extent, x.layout, x.shape, x.stride(), x.device, x.ndim, *dtypes)
    except Capturing as capturing:
        return str(capturing)
    except (RuntimeError, TypeError):  # nested and sparse tensors may have no strides, and an attribute no hash
        return _check_tensor("input", x) or "the module's attributes are not plain values"
    if isinstance(plan, str):
        return plan
    if plan.failure:
        return plan.failure
    if _has_names and _has_names(x):
        return "the input has named axes"
    if plan.fits_tensors and (reason := _check_tensors(formula, plan, arguments)):
        return reason

    shortcut = _shortcut_for(formula, extent, x, gate, plan)
    _arrange(formula, plan, arguments)
    try:
        y = pytorch().shortcuts.launch(shortcut, arguments)
        if y is None and isinstance(y := _launch_first(formula, plan, shortcut, arguments), str):
            return y
    except DriverError as error:
        return _warn_of(error)
    return y if plan.strides is None else _with_strides(y, plan, plan.strides)


def _arrange(formula: Formula, plan: Plan, arguments: dict[str, Any]) -> None:
    if plan.order:
        arguments["x"] = arguments["x"].permute(plan.order)
        if "gate" in arguments:
            arguments["gate"] = arguments["gate"].permute(plan.order)
    if plan.copies_input:
        arguments["x"] = arguments["x"].contiguous()
    if plan.fits_tensors:
        fit_tensors(formula, arguments)
    arguments.update(plan.options)


def _with_strides(y: torch.Tensor, plan: Plan, strides: Shape) -> torch.Tensor:
    """Neither way gives a view, whose later writes autograd would restrict."""
    if not plan.copies_result:
        return y.as_strided_(plan.shape, strides)
    values = y.as_strided(plan.shape, packed_strides(plan.shape, plan.order))
    return y.new_empty_strided(plan.shape, strides).copy_(values)
