"""A module's call outside torch.compile and torch.export."""

import functools
import itertools
import warnings
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from fusejit import _calls, _torch_state
from fusejit._default import default_runtime
from fusejit._frameworks import Shape, pytorch
from fusejit._functions import has_channels_last
from fusejit._native import ArgumentError, CompileError, ConfigError, DriverError
from fusejit._torch_state import handles_functions, is_unobserved, may_need_gradient, needing_gradient, wraps_its_values
from fusejit.torch import _eligibility
from fusejit.torch._eligibility import extent_of, read_arguments
from fusejit.torch._formula import Formula
from fusejit.torch._strides import UNKNOWN_STRIDES, memory_order, packed_strides, same_memory_layout

_has_names = getattr(torch.Tensor, "has_names", None)  # later releases have no named tensors


@dataclass(eq=False)
class Plan:
    """How the kernel serves inputs of one shape and strides."""

    options: dict[str, Any]
    parameter_shape: Shape
    shape: Shape
    order: Shape | None = None  # of the axes, as the kernel takes them
    copies_input: bool = False
    strides: Shape | None = None  # of the result, where the input is not simply packed
    copies_result: bool = False
    failure: str | None = None  # a compile that failed is not tried at each call


# By formula, extent and a packed input's strides: the name of a shortcut, and the options. The shortcut knows the
# shapes, dtypes and GPUs that have passed every check under that name, and takes no others.
_repeats: dict[tuple[Formula, Any, Shape], tuple[str, dict[str, Any]]] = {}
_MOST_REPEATS = 4096
_repeat_numbers = itertools.count()


def forget_plans() -> None:
    make_plan.cache_clear()
    _repeats.clear()


def _needs_copy(formula: Formula, shape: Shape, strides: Shape, inner_axes: int) -> bool:
    """A kernel follows two strided runs of leading axes, and a group norm's none."""
    if formula.kind == "group_norm" or not same_memory_layout(
        shape[-inner_axes:], strides[-inner_axes:], packed_strides(shape[-inner_axes:])
    ):
        return not same_memory_layout(shape, strides, packed_strides(shape))
    leading = [(size, stride) for size, stride in zip(shape[:-inner_axes], strides, strict=False) if size > 1]
    return sum(outer[1] != inner[0] * inner[1] for outer, inner in itertools.pairwise(leading)) > 1


def _orders(formula: Formula, shape: Shape, strides: Shape, inner_axes: int) -> tuple[Shape, Shape] | None:
    """The axes in the order in which the kernel takes them, and in which the result has them in memory."""
    natural = tuple(range(len(shape)))
    if formula.kind == "group_norm":
        if not has_channels_last(shape, strides):
            return natural, natural
        order = (0, *natural[2:], 1)
        in_format = len(shape) in (4, 5) and same_memory_layout(shape, strides, packed_strides(shape, order))
        return order, order if in_format and not same_memory_layout(shape, strides, packed_strides(shape)) else natural
    order = memory_order(shape, strides)
    stepping = [axis for axis in order if strides[axis] != 0]
    rule = (
        "packed" if stepping == sorted(stepping) else formula.strides.rule_for(order[-1] == natural[-1], 0 in strides)
    )
    if rule != "as input":
        return (natural, natural) if rule == "packed" else None
    return order if order[-inner_axes:] == natural[-inner_axes:] else natural, order


@functools.lru_cache(maxsize=4096)
def make_plan(formula: Formula, extent: Any, strides: Shape, *input_facts: Any) -> Plan | str:
    """`input_facts` are the other arguments of check_input()."""
    if reason := _eligibility.check_input(formula, extent, *input_facts):
        return reason
    shape = tuple(input_facts[3])
    if 0 in shape:
        return "the input is empty"
    plan = Plan(_eligibility.options_of(formula, extent), _eligibility.parameter_shape(formula, extent, shape), shape)
    if (orders := _orders(formula, shape, strides, len(plan.parameter_shape))) is None:
        return UNKNOWN_STRIDES
    order, result_order = orders
    if order != tuple(range(len(shape))):
        plan.order = order
    if formula.kind == "group_norm":
        plan.options["layout"] = "channels_last" if plan.order else "channels_first"
    if plan.order or strides != packed_strides(shape):
        permuted_shape, permuted_strides = (tuple(values[axis] for axis in order) for values in (shape, strides))
        plan.copies_input = _needs_copy(formula, permuted_shape, permuted_strides, len(plan.parameter_shape))
        plan.strides = packed_strides(shape, result_order)
        plan.copies_result = not same_memory_layout(shape, plan.strides, packed_strides(shape, order))
    return plan


def _check_tensor(name: str, tensor: Any) -> str | None:
    kind = type(tensor)
    if not issubclass(kind, torch.Tensor) or wraps_its_values(kind) or handles_functions(kind):
        return f"the {name} is a {kind.__name__}, and not a plain tensor"
    if cause := _torch_state.why_not_memory(tensor):
        return f"the {name} {cause}"
    return f"the {name} is a negated view" if tensor.is_neg() else None


def _launch_first(formula: Formula, plan: Plan, shortcut: str, arguments: dict[str, Any]) -> torch.Tensor | str:
    """Makes the checks that the shortcut need not repeat, since it takes only the same dtypes, shapes and GPU."""
    for name, key in (("input", "x"), ("weight", "weight"), ("bias", "bias")):
        if arguments.get(key) is not None and (reason := _check_tensor(name, arguments[key])):
            return reason
    if reason := _eligibility.check_parameters(formula, arguments, plan.parameter_shape):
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


def _shortcut_for(formula: Formula, extent: Any, strides: Shape, plan: Plan) -> str:
    """Its name. It is apart from the functions' shortcuts, which take more."""
    if plan.strides is not None:
        return "module " + formula.kind
    if len(_repeats) >= _MOST_REPEATS:
        _repeats.clear()
    return _repeats.setdefault((formula, extent, strides), (f"module {next(_repeat_numbers)}", plan.options))[0]


def repeat(module: nn.Module, formula: Formula, x: torch.Tensor) -> torch.Tensor | None:
    """The usual call in few steps: a packed x like one that launch() has taken. None leaves the call to launch()."""
    if not is_unobserved() or (_has_names and _has_names(x)):
        return None
    arguments = read_arguments(module, formula, x)
    if type(arguments) is not dict or (may_need_gradient() and needing_gradient(arguments)):
        return None
    try:
        extent = getattr(module, formula.extent_name) if formula.extent_name else formula.extent
        shortcut, options = _repeats[formula, extent, x.stride()]
        if options:
            arguments.update(options)
        return pytorch().shortcuts.launch(shortcut, arguments)  # type: ignore[no-any-return]
    except (KeyError, TypeError, RuntimeError):  # launch() finds the cause
        return None


def launch(module: nn.Module, x: Any) -> torch.Tensor | str:
    """The result, or the reason to leave the call to PyTorch."""
    if type(x) is not torch.Tensor and (reason := _check_tensor("input", x)):
        return reason
    formula: Formula = module.fusejit_formula  # type: ignore[assignment]
    arguments = read_arguments(module, formula, x)
    if isinstance(arguments, str):
        return arguments
    if may_need_gradient() and needing_gradient(arguments):
        _warn(_eligibility.GRADIENT)
        return _eligibility.GRADIENT
    try:
        autocast = torch.is_autocast_enabled(_torch_state.GPU)
        extent, strides = extent_of(module, formula), x.stride()
        plan = make_plan(formula, extent, strides, x.device, x.layout, x.dtype, x.shape, autocast)
    except (RuntimeError, TypeError):  # nested and sparse tensors may have no strides, and an attribute no hash
        return _check_tensor("input", x) or "the module's attributes are not plain values"
    if isinstance(plan, str):
        return plan
    if plan.failure:
        return plan.failure
    if _has_names and _has_names(x):
        return "the input has named axes"

    if plan.order:
        x = x.permute(plan.order)
    arguments["x"] = x.contiguous() if plan.copies_input else x
    arguments.update(plan.options)
    shortcut = _shortcut_for(formula, extent, strides, plan)
    try:
        y = pytorch().shortcuts.launch(shortcut, arguments)
        if y is None and isinstance(y := _launch_first(formula, plan, shortcut, arguments), str):
            return y
    except DriverError as error:
        return _warn_of(error)
    return y if plan.strides is None else _with_strides(y, plan, plan.strides)


def _with_strides(y: torch.Tensor, plan: Plan, strides: Shape) -> torch.Tensor:
    """Neither way gives a view, whose later writes autograd would restrict."""
    if not plan.copies_result:
        return y.as_strided_(plan.shape, strides)
    values = y.as_strided(plan.shape, packed_strides(plan.shape, plan.order))
    return y.new_empty_strided(plan.shape, strides).copy_(values)
