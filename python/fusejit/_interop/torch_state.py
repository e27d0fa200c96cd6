"""When PyTorch needs more from a call than a kernel's reads and writes of memory."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch
from torch import is_grad_enabled

from fusejit._interop import torch_private
from fusejit._interop.torch_private import (
    DeviceContext,
    DisableTorchFunction,
    are_transforms_active,
    count_dispatch_modes,
    forward_ad,
    function_modes,
    is_function_mode_enabled,
    is_jit_tracing,
)
from fusejit._native import ArgumentError

Result = TypeVar("Result")

GPU = "cuda"  # PyTorch's name for the devices that run the kernels
# Whether the flash and cuDNN kernels all take fewer heads of keys than of queries.
SHARES_HEADS_IN_ATTENTION = torch.__version__ >= "2.9"

# What stands for a plain tensor while torch.compile or torch.export traces.
TRACED_TYPES = (torch.Tensor, torch.nn.Parameter, torch_private.FakeTensor, torch_private.FunctionalTensor)


def size_seen(size: int | torch.SymInt, unknown: int = 0) -> int:
    """The value in the call that is being traced. A symbol stays one, since this adds no guard."""
    if not isinstance(size, torch.SymInt):
        return size
    return unknown if size.node.hint is None else int(size.node.hint)


def run_on_fakes(op: Any, args: Any, kwargs: Any) -> Any:
    """As a tracer would, in the mode of the graph that is being compiled."""
    with torch_private.TracingContext.get().fake_mode, torch_private.enable_python_dispatcher():
        return op(*args, **kwargs)


def in_isolation(work: Callable[[], Result]) -> Result:
    """Runs `work` outside the caller's modes, tracers, autocast and default device, which all belong to a thread."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def _rms_eps_is_the_inputs() -> bool:
    small = torch.full((1,), 1e-3, dtype=torch.bfloat16, device="cpu")
    return bool(torch.nn.functional.rms_norm(small, (1,)) < 0.5)


_RMS_EPS_IS_THE_INPUTS = in_isolation(_rms_eps_is_the_inputs)


def default_rms_eps(dtype: torch.dtype) -> float:
    """What PyTorch takes for an eps of None: that of the input's type in 2.6, and later that of f32 or f64."""
    keeps_type = dtype == torch.float64 or (_RMS_EPS_IS_THE_INPUTS and dtype in (torch.float16, torch.bfloat16))
    return torch.finfo(dtype if keeps_type else torch.float32).eps


def may_need_gradient() -> bool:
    return is_grad_enabled() or forward_ad._current_level >= 0


def needing_gradient(arguments: dict[str, Any]) -> str | None:
    """The name of a tensor whose gradient the kernels would lose."""
    if is_grad_enabled():
        for name, value in arguments.items():
            if isinstance(value, torch.Tensor) and value.requires_grad:
                return name
    if forward_ad._current_level >= 0:
        for name, value in arguments.items():
            if isinstance(value, torch.Tensor) and forward_ad.unpack_dual(value).tangent is not None:
                return name
    return None


def refuse_gradients(arguments: dict[str, Any]) -> None:
    if name := needing_gradient(arguments):
        raise ArgumentError(
            f"{name} needs a gradient, and fusejit's kernels are forward only; "
            "call them under torch.no_grad() or torch.inference_mode(), or detach it"
        )


def without_function_modes(launch: Callable[[Any, Any], Result], first: Any, second: Any) -> Result:
    """A mode such as torch.set_default_device()'s would run Python for each query that a launch makes of a tensor."""
    if not is_function_mode_enabled():
        return launch(first, second)
    with DisableTorchFunction():
        return launch(first, second)


def launch_forward_only(launch: Callable[[Any, Any], Result], first: Any, arguments: dict[str, Any]) -> Result:
    """Refuses a call that needs a gradient. Every call of an Op runs this."""
    if is_grad_enabled() or forward_ad._current_level >= 0:
        refuse_gradients(arguments)
    if is_function_mode_enabled():
        return without_function_modes(launch, first, arguments)
    return launch(first, arguments)


def repeater(launch: Callable[[str, dict[str, Any]], Any]) -> Callable[[str, dict[str, Any]], Any]:
    """`launch`, but None for a call that a tracer records or that needs a gradient. Every eager call runs this."""

    def repeat(kind: str, arguments: dict[str, Any]) -> Any:
        if is_jit_tracing() or count_dispatch_modes():
            return None
        if is_function_mode_enabled():
            with DisableTorchFunction():
                return repeat(kind, arguments)
        if (is_grad_enabled() or forward_ad._current_level >= 0) and needing_gradient(arguments):
            return None
        return launch(kind, arguments)

    return repeat


def is_traced_op_by_op() -> bool:
    """Whether torch.jit.trace or a dispatch mode sees each op."""
    return bool(is_jit_tracing() or count_dispatch_modes())


def is_unobserved() -> bool:
    """Whether no tracer, mode or transform is active."""
    return not (is_jit_tracing() or count_dispatch_modes() or is_function_mode_enabled() or are_transforms_active())


def autocast_dtype() -> torch.dtype | None:
    """None where autocast is off for the GPU."""
    return torch.get_autocast_dtype(GPU) if torch.is_autocast_enabled(GPU) else None


def is_capturing(device: torch.device) -> bool:
    """Whether a CUDA graph is recording the current stream."""
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def foreign_function_mode() -> str | None:
    """The name of an active TorchFunctionMode, unless it only sets the default device."""
    for mode in function_modes():
        if not isinstance(mode, DeviceContext):
            return type(mode).__name__
    return None


def interceptor() -> str | None:
    """What expects to see PyTorch's own ops just now, outside torch.compile and torch.export."""
    if is_jit_tracing():
        return "torch.jit.trace"
    if count_dispatch_modes():
        return type(torch_private.dispatch_mode_at(count_dispatch_modes() - 1)).__name__
    if are_transforms_active():
        return "a transform of torch.func"
    return foreign_function_mode() if is_function_mode_enabled() else None


def wraps_its_values(kind: type[torch.Tensor]) -> bool:
    """Whether such a tensor works out its values when it is used, as a DTensor or a pending collective does."""
    return kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def handles_functions(kind: type[torch.Tensor]) -> bool:
    """Whether such a tensor sees each function that it is passed to, if only to give the results its own type."""
    handler: object = kind.__torch_function__
    return kind is not torch.Tensor and handler is not torch_private.disabled_torch_function


def as_plain(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory, without its subclass."""
    with DisableTorchFunction():
        return tensor.as_subclass(torch.Tensor)


def why_not_memory(tensor: torch.Tensor) -> str | None:
    """What the tensor is, if its values cannot be had from an address and strides: the words after its name."""
    if wraps_its_values(type(tensor)):
        return f"is a {type(tensor).__name__}, which wraps its values"
    with DisableTorchFunction():
        if tensor.is_nested:
            return "is a nested tensor"
        if tensor.layout != torch.strided:
            return f"has the layout {tensor.layout}"
        if torch_private.is_functorch_wrapped(tensor) or torch_private.is_functional_tensor(tensor):
            return "belongs to a transform such as vmap"
        if tensor.device.type == GPU and tensor.numel() > 0:
            address = 0 if torch_private.is_zerotensor(tensor) else tensor.untyped_storage().data_ptr()
            return None if address else "has no memory allocated"
    return None
