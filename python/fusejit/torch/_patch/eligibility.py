"""Whether a kernel gives what the module's own forward() would. Each check returns the reason why not, or None.

torch.compile traces this code, with symbols for the sizes.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from fusejit._interop import torch_state
from fusejit.torch._patch.formula import DTYPES, Case, Formula, Outcome, frozen
from fusejit.torch._patch.stride_rules import descends

GRADIENT = "the call needs a gradient; use torch.no_grad() or torch.inference_mode() for inference"
_F32 = torch.finfo(torch.float32)
_EPS_RANGE = (_F32.tiny, _F32.max)


def read_arguments(module: nn.Module, formula: Formula, x: torch.Tensor, gate: Any) -> dict[str, Any] | str:
    """The function's tensors and numbers, or the reason why the formula no longer describes the module."""
    if type(module).fusejit_original.forward is not formula.forward:  # type: ignore[attr-defined]
        return "its class's forward() has been replaced; unpatch and patch the model"
    for name, value in formula.settings:
        if (now := getattr(module, name, None)) is not value and frozen(now) != value:
            return f"its {name} has changed; unpatch and patch the model"

    arguments: dict[str, Any] = {"x": x}
    if gate is not None:
        arguments["gate"] = gate
    parameters = module._parameters  # getattr() takes five times as long to find one there
    if name := formula.weight_name:  # type: ignore[assignment]
        arguments["weight"] = parameters[name] if name in parameters else getattr(module, name)
    if name := formula.bias_name:  # type: ignore[assignment]
        arguments["bias"] = parameters[name] if name in parameters else getattr(module, name)
    eps = getattr(module, formula.eps_name) if formula.eps_name else None
    if eps is None and formula.eps:
        eps = formula.eps[formula.dtypes.index(x.dtype) if x.dtype in formula.dtypes else 0]
    if not isinstance(eps, (float, int)) or not (_EPS_RANGE[0] <= eps <= _EPS_RANGE[1] or eps == 0):
        return "its eps is not a number that the kernels take"
    arguments["eps"] = eps
    return arguments


def extent_of(module: nn.Module, formula: Formula) -> Any:
    """The normalized shape, the number of groups, or None for one axis at any size."""
    return frozen(getattr(module, formula.extent_name)) if formula.extent_name else formula.extent


def parameter_shape(formula: Formula, extent: Any, shape: Sequence[int]) -> tuple[int, ...]:
    if formula.kind == "group_norm":
        return (shape[1],)
    return formula.parameter_shape or tuple((shape[formula.axis],) if extent is None else extent)


def check_input(
    formula: Formula, extent: Any, device: torch.device, layout: torch.layout, dtype: torch.dtype, shape: Sequence[int]
) -> str | None:
    if device.type != torch_state.GPU:
        return f"the input is on the device {device.type}; move the model to an NVIDIA GPU"
    if layout != torch.strided:
        return f"the input has the layout {layout}"
    if dtype not in formula.dtypes:
        return f"the input is {dtype}, for which the module's result is not the kernel's"
    if not any([len(shape) == rank for rank in formula.ranks]):  # PyTorch 2.6 traces `in` wrongly with dynamic=True
        return f"the input has {len(shape)} axes"
    if formula.kind == "group_norm":
        fits = isinstance(extent, int) and extent > 0 and len(shape) > 1 and shape[1] % extent == 0
    elif formula.axis != -1:
        fits = extent is None or shape[formula.axis] == extent[0]
    else:
        fits = extent is None or (
            isinstance(extent, tuple) and len(extent) > 0 and tuple(shape[-len(extent) :]) == extent
        )
    return None if fits else "the input's shape does not fit the module"


def check_gate(x: torch.Tensor, gate: torch.Tensor) -> str | None:
    """The caller has checked the gate's type."""
    if gate.device != x.device or gate.shape != x.shape:
        return "the gate is on another device than the input, or has another shape"
    if gate.dtype != x.dtype and (gate.dtype not in DTYPES or gate.dtype.itemsize >= x.dtype.itemsize):
        return f"the gate is {gate.dtype}, whose values the input's {x.dtype} cannot hold"
    # The result's order would follow that of either, by how the module multiplies them.
    if gate.stride() != x.stride() and not (descends(x.shape, x.stride()) and descends(x.shape, gate.stride())):
        return "the gate lies in memory in another order than the input; make both contiguous"
    return None


def check_parameters(formula: Formula, arguments: dict[str, Any], shape: tuple[int, ...]) -> str | None:
    """The caller has checked the parameters' types."""
    x, dtype = arguments["x"], parameter_dtype(arguments)
    for name in ("weight", "bias"):
        parameter = arguments.get(name)
        if parameter is None:
            # PyTorch's own modules do without one. Another class's formula was proved with it.
            if name in arguments and formula.extent_name is None:
                return f"its {name} has been removed; unpatch and patch the model"
        elif parameter.dtype != dtype:
            return f"the weight is {dtype} and the bias is {parameter.dtype}; cast them to one dtype"
        elif dtype not in DTYPES:
            return f"the {name} is {dtype}, which the kernels do not take"
        elif parameter.device != x.device or tuple(parameter.shape) != shape:
            return f"the {name} is on another device than the input, or its shape does not fit"
    return None


def parameter_dtype(arguments: dict[str, Any]) -> torch.dtype | None:
    weight = arguments.get("weight")
    return getattr(arguments.get("bias") if weight is None else weight, "dtype", None)


def known_outcome(formula: Formula, case: Case) -> Outcome | None:
    """None for a case that needs a rehearsal."""
    gate_dtype = case.dtype if formula.gate_name else None
    if case.autocast is None and case.gate_dtype == gate_dtype and case.parameter_dtype in (None, case.dtype):
        return Outcome(case.dtype, formula.round_before_weight, formula.strides)
    return None
