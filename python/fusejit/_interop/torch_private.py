"""Every private name of PyTorch's that the package imports. A later release may drop any of them."""

import contextlib
import pkgutil
import sys
import warnings
from types import SimpleNamespace
from typing import Any

import torch

lacking: list[str] = []  # unless it is empty, patched modules and the back ends leave their work to PyTorch


def note_lack(name: str) -> None:
    """Only the first call gives a warning."""
    lacking.append(name)
    if len(lacking) == 1:
        warnings.warn(
            f"PyTorch {torch.__version__} lacks something that fusejit uses ({name}), so models run as they would "
            "without fusejit; upgrade fusejit, or use a PyTorch that its manual lists",
            stacklevel=1,
        )


def _find(path: str, stand_in: Any = None) -> Any:
    """`path` is "module:name". `stand_in` takes the place of what is not there."""
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        note_lack(path.replace(":", "."))
        return stand_in


def _no(*_: Any) -> bool:
    return False


class _Absent:
    """Stands for a class that PyTorch lacks."""


# For eager calls. Where one is lacking, a function takes its tensors to be plain, and no mode or tracer to be active.
DisableTorchFunction = _find("torch._C:DisableTorchFunction", contextlib.nullcontext)
are_transforms_active = _find("torch._C:_are_functorch_transforms_active", _no)
is_torch_function_enabled = _find("torch._C:_is_torch_function_enabled", _no)
is_function_mode_enabled = _find("torch._C:_is_torch_function_mode_enabled", _no)
is_jit_tracing = _find("torch._C:_is_tracing", _no)
count_dispatch_modes = _find("torch._C:_len_torch_dispatch_stack", _no)
dispatch_mode_at = _find("torch._C:_get_dispatch_stack_at", _no)
disabled_torch_function = _find("torch._C:_disabled_torch_function_impl")
is_functorch_wrapped = _find("torch:_C._functorch.is_functorch_wrapped_tensor", _no)
is_functional_tensor = _find("torch:_is_functional_tensor", _no)
is_zerotensor = _find("torch:Tensor._is_zerotensor", _no)
function_modes = _find("torch.overrides:_get_current_function_mode_stack", list)
FakeTensor = _find("torch._subclasses.fake_tensor:FakeTensor", _Absent)
FunctionalTensor = _find("torch._subclasses.functional_tensor:FunctionalTensor", _Absent)
TorchDispatchMode = _find("torch.utils._python_dispatch:TorchDispatchMode", _Absent)
check = _find("torch:_check")
DeviceContext = _find("torch.utils._device:DeviceContext", _Absent)
forward_ad: Any = torch.autograd.forward_ad
if _find("torch.autograd.forward_ad:_current_level") is None:
    forward_ad = SimpleNamespace(_current_level=-1)

# Quicker ways to allocate, which torch.compile's own code takes. A launch does without them, as in a CPU build.
current_gpu = getattr(torch._C, "_cuda_getDevice", None)
empty_strided_cuda = getattr(getattr(getattr(torch._C, "_dynamo", None), "guards", None), "_empty_strided_cuda", None)

# For the compilers, whose import takes seconds. Each is looked up when it is used, and raises if it is lacking.
_LATE = {
    "BundledAOTAutogradSerializableCallable": "torch._dynamo.aot_compile_types",
    "aot_autograd": "torch._dynamo.backends.common",
    "comptime": "torch._dynamo.comptime",
    **dict.fromkeys(("RestartAnalysis", "TorchDynamoException", "FailOnRecompileLimitHit"), "torch._dynamo.exc"),
    "get_external_object_by_index": "torch._dynamo.graph_bytecode_inputs",
    **dict.fromkeys(("lookup_backend", "maybe_mark_dynamic"), "torch._dynamo"),
    "LocalSource": "torch._dynamo.source",
    "TensorifyState": "torch._dynamo.symbolic_convert",
    "tracker_of": "torch._dynamo.comptime:ComptimeVar._i_will_not_complain_if_bc_breaks_VariableTracker",
    "dynamo_config": "torch._dynamo.config:",
    "functorch_config": "torch._functorch.config:",
    "make_boxed_func": "torch._functorch._aot_autograd.utils",
    "InductorBackend": "torch:_TorchCompileInductorWrapper",
    "inductor_config": "torch._inductor.config:",
    "ir": "torch._inductor.ir:",
    "lowering": "torch._inductor.lowering:",
    "PythonWrapperCodegen": "torch._inductor.codegen.wrapper",
    **dict.fromkeys(("reset_cudagraph_trees", "cudagraphify_impl"), "torch._inductor.cudagraph_trees"),
    "get_placeholder_info": "torch._inductor.cudagraph_utils",
    "get_first_incompatible_cudagraph_node": "torch._inductor.utils",
    "select_decomp_table": "torch._inductor.decomposition",
    "GraphLowering": "torch._inductor.graph",
    "force_stride_order": "torch._inductor.inductor_prims",
    "OutputCode": "torch._inductor.output_code",
    "V": "torch._inductor.virtualized",
    "enable_python_dispatcher": "torch._dispatch.python",
    "auto_functionalized_v2_dense": "torch._higher_order_ops.auto_functionalize",
    "suggest_memory_format": "torch._prims_common",
    "FakeTensorMode": "torch._subclasses.fake_tensor",
    "graph_pickler": "torch.fx._graph_pickler:",
    "tree_leaves": "torch.utils._pytree",
    **dict.fromkeys(("compile_fx", "compile_fx_inner"), "torch._inductor.compile_fx"),
    **dict.fromkeys(("CompileContext", "TracingContext"), "torch._guards"),
}


def __getattr__(name: str) -> Any:
    if name not in _LATE:
        raise AttributeError(name)
    return pkgutil.resolve_name(_LATE[name] if ":" in _LATE[name] else f"{_LATE[name]}:{name}")


def find_late(name: str, stand_in: Any = None) -> Any:
    """For a use that no fallback surrounds. `stand_in` takes the place of what is not there."""
    try:
        return __getattr__(name)
    except (ImportError, AttributeError) as error:
        note_lack(str(error))
        return stand_in


def is_loaded(name: str) -> bool:
    """Whether something has imported the module of this late name."""
    return _LATE[name].partition(":")[0] in sys.modules
