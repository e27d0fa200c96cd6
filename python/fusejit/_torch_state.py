"""When PyTorch needs more from a call than a kernel's reads and writes of memory. Its private queries are all here."""

import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any, TypeVar

import torch
from torch import is_grad_enabled
from torch.autograd import forward_ad

from fusejit._native import ArgumentError
from fusejit._torch_private import find


def _no(*_: Any) -> bool:
    return False


class _Absent:
    """Stands for a class that PyTorch lacks."""


# Where one is lacking, a function's call takes its tensors to be plain ones, and no mode or tracer to be active.
DisableTorchFunction = find("torch._C:DisableTorchFunction", contextlib.nullcontext)
_are_functorch_transforms_active: Callable[[], bool] = find("torch._C:_are_functorch_transforms_active", _no)
_is_torch_function_enabled: Callable[[], bool] = find("torch._C:_is_torch_function_enabled", _no)
_is_torch_function_mode_enabled: Callable[[], bool] = find("torch._C:_is_torch_function_mode_enabled", _no)
_is_tracing: Callable[[], bool] = find("torch._C:_is_tracing", _no)
_len_torch_dispatch_stack: Callable[[], int] = find("torch._C:_len_torch_dispatch_stack", _no)
_get_dispatch_stack_at = find("torch._C:_get_dispatch_stack_at", _no)
_disabled_torch_function_impl = find("torch._C:_disabled_torch_function_impl")
_is_functorch_wrapped_tensor = find("torch:_C._functorch.is_functorch_wrapped_tensor", _no)
_is_functional_tensor = find("torch:_is_functional_tensor", _no)
_is_zerotensor = find("torch:Tensor._is_zerotensor", _no)
_get_current_function_mode_stack = find("torch.overrides:_get_current_function_mode_stack", list)
FakeTensor = find("torch._subclasses.fake_tensor:FakeTensor", _Absent)
FunctionalTensor = find("torch._subclasses.functional_tensor:FunctionalTensor", _Absent)
TorchDispatchMode = find("torch.utils._python_dispatch:TorchDispatchMode", _Absent)
DeviceContext = find("torch.utils._device:DeviceContext", _Absent)
if find("torch.autograd.forward_ad:_current_level") is None:
    forward_ad = SimpleNamespace(_current_level=-1)  # type: ignore[assignment]

Result = TypeVar("Result")

GPU = "cuda"  # PyTorch's name for the devices that run the kernels

# What stands for a plain tensor while torch.compile or torch.export traces.
TRACED_TYPES = (torch.Tensor, torch.nn.Parameter, FakeTensor, FunctionalTensor)


def is_being_traced(tensor: torch.Tensor) -> bool:
    """Whether it stands for a plain tensor in AOTAutograd's trace."""
    return type(tensor) is FunctionalTensor


def run_on_fakes(op: Any, args: Any, kwargs: Any) -> Any:
    """As a tracer would, in the mode of the graph that is being compiled."""
    from torch._dispatch.python import enable_python_dispatcher
    from torch._guards import TracingContext

    with TracingContext.get().fake_mode, enable_python_dispatcher():  # type: ignore[union-attr]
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
    if not _is_torch_function_mode_enabled():
        return launch(first, second)
    with DisableTorchFunction():
        return launch(first, second)


def launch_forward_only(launch: Callable[[Any, Any], Result], first: Any, arguments: dict[str, Any]) -> Result:
    """Refuses a call that needs a gradient. Every call of an Op runs this."""
    if is_grad_enabled() or forward_ad._current_level >= 0:
        refuse_gradients(arguments)
    if _is_torch_function_mode_enabled():
        return without_function_modes(launch, first, arguments)
    return launch(first, arguments)


def repeater(launch: Callable[[str, dict[str, Any]], Any]) -> Callable[[str, dict[str, Any]], Any]:
    """`launch`, which gives None where a tracer records the call or it needs a gradient. Every eager call runs this."""

    def repeat(kind: str, arguments: dict[str, Any]) -> Any:
        if _is_tracing() or _len_torch_dispatch_stack():
            return None
        if _is_torch_function_mode_enabled():
            with DisableTorchFunction():
                return repeat(kind, arguments)
        if (is_grad_enabled() or forward_ad._current_level >= 0) and needing_gradient(arguments):
            return None
        return launch(kind, arguments)

    return repeat


def is_recording() -> bool:
    """Whether torch.jit.trace or a dispatch mode sees each op."""
    return bool(_is_tracing() or _len_torch_dispatch_stack())


def is_unobserved() -> bool:
    """Whether no tracer, mode or transform is active."""
    return not (
        _is_tracing()
        or _len_torch_dispatch_stack()
        or _is_torch_function_mode_enabled()
        or _are_functorch_transforms_active()
    )


def autocast_dtype() -> torch.dtype | None:
    """None where autocast is off for the GPU."""
    return torch.get_autocast_dtype(GPU) if torch.is_autocast_enabled(GPU) else None


def is_capturing(device: torch.device) -> bool:
    """Whether a CUDA graph is recording the current stream."""
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def in_transform() -> bool:
    """Whether vmap, grad or another of torch.func's transforms is running."""
    return _are_functorch_transforms_active()


def foreign_function_mode() -> str | None:
    """The name of an active TorchFunctionMode, unless it only sets the default device."""
    for mode in _get_current_function_mode_stack():
        if not isinstance(mode, DeviceContext):
            return type(mode).__name__
    return None


def interceptor() -> str | None:
    """What expects to see PyTorch's own ops just now, outside torch.compile and torch.export."""
    if _is_tracing():
        return "torch.jit.trace"
    if _len_torch_dispatch_stack():
        return type(_get_dispatch_stack_at(_len_torch_dispatch_stack() - 1)).__name__
    if _are_functorch_transforms_active():
        return "a transform of torch.func"
    return foreign_function_mode() if _is_torch_function_mode_enabled() else None


def wraps_its_values(kind: type[torch.Tensor]) -> bool:
    """Whether such a tensor works out its values when it is used, as a DTensor or a pending collective does."""
    return kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def handles_functions(kind: type[torch.Tensor]) -> bool:
    """Whether such a tensor sees each function that it is passed to, if only to give the results its own type."""
    handler: object = kind.__torch_function__
    return kind is not torch.Tensor and handler is not _disabled_torch_function_impl


def subclass_handlers_run() -> bool:
    """They are turned off inside a handler."""
    return _is_torch_function_enabled()


def as_plain(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory, without its subclass."""
    with DisableTorchFunction():
        return tensor.as_subclass(torch.Tensor)


def why_not_memory(tensor: torch.Tensor) -> str | None:
    """What the tensor is, if its values cannot be had from an address and strides. It follows the tensor's name."""
    if wraps_its_values(type(tensor)):
        return f"is a {type(tensor).__name__}, which wraps its values"
    with DisableTorchFunction():
        if tensor.is_nested:
            return "is a nested tensor"
        if tensor.layout != torch.strided:
            return f"has the layout {tensor.layout}"
        if _is_functorch_wrapped_tensor(tensor) or _is_functional_tensor(tensor):
            return "belongs to a transform such as vmap"
        if tensor.device.type == GPU and tensor.numel() > 0:
            address = 0 if _is_zerotensor(tensor) else tensor.untyped_storage().data_ptr()
            return None if address else "has no memory allocated"
    return None
