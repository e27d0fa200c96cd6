"""A module's call outside torch.compile and torch.export."""

import itertools
import warnings
from collections.abc import Hashable
from typing import Any

import torch
from torch import nn

from fusejit import _calls
from fusejit._default import default_runtime
from fusejit._interop import torch_state
from fusejit._interop.framework import Shape
from fusejit._interop.lookup import pytorch
from fusejit._interop.torch_state import (
    autocast_dtype,
    handles_functions,
    is_unobserved,
    may_need_gradient,
    needing_gradient,
    wraps_its_values,
)
from fusejit._native import ArgumentError, CompileError, ConfigError, DriverError
from fusejit.torch._patch import eligibility
from fusejit.torch._patch.arguments import fit_tensors
from fusejit.torch._patch.eligibility import extent_of, parameter_dtype, read_arguments
from fusejit.torch._patch.formula import Formula
from fusejit.torch._patch.rehearsal import Capturing, rehearse
from fusejit.torch._patch.setups import Setup, setup_for
from fusejit.torch._strides import packed_strides

_has_names = getattr(torch.Tensor, "has_names", None)  # later releases have no named tensors


# By what _repeat_key() gives: the name of a shortcut, and the options. The shortcut knows the shapes, dtypes and GPUs
# that have passed every check under that name, and takes no others.
_repeats: dict[Hashable, tuple[str, dict[str, Any]]] = {}
_MOST_REPEATS = 4096
_repeat_numbers = itertools.count()


def forget_setups() -> None:
    setup_for.cache_clear()
    rehearse.cache_clear()
    _repeats.clear()


def _check_tensor(name: str, tensor: Any) -> str | None:
    kind = type(tensor)
    if not issubclass(kind, torch.Tensor) or wraps_its_values(kind) or handles_functions(kind):
        return f"the {name} is a {kind.__name__}, and not a plain tensor"
    if cause := torch_state.why_not_memory(tensor):
        return f"the {name} {cause}"
    return f"the {name} is a negated view" if tensor.is_neg() else None


def _check_tensors(formula: Formula, setup: Setup, arguments: dict[str, Any]) -> str | None:
    for name, key in (("input", "x"), ("weight", "weight"), ("bias", "bias")):
        if arguments.get(key) is not None and (reason := _check_tensor(name, arguments[key])):
            return reason
    return eligibility.check_parameters(formula, arguments, setup.parameter_shape)


def _check_gate(x: torch.Tensor, gate: Any) -> str | None:
    if reason := _check_tensor("input", x) or _check_tensor("gate", gate):
        return reason
    return "the gate has named axes" if _has_names and _has_names(gate) else eligibility.check_gate(x, gate)


def _launch_first(formula: Formula, setup: Setup, shortcut: str, arguments: dict[str, Any]) -> torch.Tensor | str:
    """Makes the checks that need no repeating, since a shortcut takes only the same dtypes, shapes and GPU."""
    if not setup.fits_tensors and (reason := _check_tensors(formula, setup, arguments)):
        return reason
    default_runtime()  # a fault in the user's settings is raised, and so is a miss under on_miss: fail
    try:
        y: torch.Tensor = _calls.call(formula.kind, arguments, shortcut)["y"]
    except (ArgumentError, ConfigError) as error:
        return f"the kernel refuses it: {error}"
    except CompileError as error:
        setup.failure = _warn_of(error)
        return setup.failure
    return y


def _warn_of(error: Exception) -> str:
    reason = f"the kernel is not available: {str(error).splitlines()[0]}"
    _warn(reason)
    return reason


def _warn(reason: str) -> None:
    warnings.warn(f"a fusejit module ran PyTorch's kernel because {reason}", stacklevel=1)


def _repeat_key(formula: Formula, extent: Any, x: torch.Tensor, gate: torch.Tensor | None) -> Hashable:
    return formula, extent, x.dtype, x.stride(), None if gate is None else gate.stride(), autocast_dtype()


def _shortcut_for(formula: Formula, extent: Any, x: torch.Tensor, gate: torch.Tensor | None, setup: Setup) -> str:
    """The name of the call's shortcut, which differs from the functions', since those take more tensors."""
    if setup.strides is not None:
        return "module " + formula.kind
    if len(_repeats) >= _MOST_REPEATS:
        _repeats.clear()
    key = _repeat_key(formula, extent, x, gate)
    name = _repeats[key][0] if key in _repeats else f"module {next(_repeat_numbers)}"
    _repeats[key] = name, setup.options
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
        _warn(eligibility.GRADIENT)
        return eligibility.GRADIENT
    try:
        extent = extent_of(module, formula)
        dtypes = (x.dtype, None if gate is None else gate.dtype, parameter_dtype(arguments), autocast_dtype())
        setup = setup_for(formula, extent, x.layout, x.shape, x.stride(), x.device, x.ndim, *dtypes)
    except Capturing as capturing:
        return str(capturing)
    except (RuntimeError, TypeError):  # nested and sparse tensors may have no strides, and an attribute no hash
        return _check_tensor("input", x) or "the module's attributes are not plain values"
    if isinstance(setup, str):
        return setup
    if setup.failure:
        return setup.failure
    if _has_names and _has_names(x):
        return "the input has named axes"
    if setup.fits_tensors and (reason := _check_tensors(formula, setup, arguments)):
        return reason

    shortcut = _shortcut_for(formula, extent, x, gate, setup)
    _arrange(formula, setup, arguments)
    try:
        y = pytorch().shortcuts.launch(shortcut, arguments)
        if y is None and isinstance(y := _launch_first(formula, setup, shortcut, arguments), str):
            return y
    except DriverError as error:
        return _warn_of(error)
    return y if setup.strides is None else _with_strides(y, setup, setup.strides)


def _arrange(formula: Formula, setup: Setup, arguments: dict[str, Any]) -> None:
    if setup.order:
        arguments["x"] = arguments["x"].permute(setup.order)
        if "gate" in arguments:
            arguments["gate"] = arguments["gate"].permute(setup.order)
    if setup.copies_input:
        arguments["x"] = arguments["x"].contiguous()
    if setup.fits_tensors:
        fit_tensors(formula, arguments)
    arguments.update(setup.options)


def _with_strides(y: torch.Tensor, setup: Setup, strides: Shape) -> torch.Tensor:
    """Neither way gives a view, whose later writes autograd would restrict."""
    if not setup.copies_result:
        return y.as_strided_(setup.shape, strides)
    values = y.as_strided(setup.shape, packed_strides(setup.shape, setup.order))
    return y.new_empty_strided(setup.shape, strides).copy_(values)
