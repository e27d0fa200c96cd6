"""The back ends of torch.compile, which the package's entry points name."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.fx import GraphModule

from fusejit.torch import _compilers, _report
from fusejit.torch._fuser import eager, interpolate_op
from fusejit.torch._fuser.fuse import fuse
from fusejit.torch._fuser.target import Target


def _needs_gradients(module: GraphModule) -> bool:
    """Notes it in the report if so."""
    (output,) = module.graph.find_nodes(op="output")
    results = [node.meta.get("example_value") for node in output.all_input_nodes if node.op != "placeholder"]
    needed = any(getattr(result, "grad_fn", None) is not None for result in results)
    if needed:
        _report.note_unfused("it needs gradients; run the model under torch.no_grad() or torch.inference_mode()")
    return needed


def _is_called_without_python(mode: str | None, options: Mapping[str, Any] | None) -> bool:
    """Notes it in the report if so."""
    if wrapper := _compilers.other_wrapper(mode, options):
        _report.note_unfused(f"Inductor's {wrapper} cannot call fusejit")
    return wrapper is not None


def fusejit(
    module: GraphModule, inputs: Sequence[Any], *, mode: str | None = None, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """Fuses, and hands the rest to Inductor."""
    if _needs_gradients(module) or _is_called_without_python(mode, options):
        return _compilers.inductor(module, inputs, mode, options)
    _compilers.fix_settings(module)
    return _compilers.inductor_after(fuse, module, inputs, mode, options)


fusejit.reset = _compilers.reset_cuda_graphs  # type: ignore[attr-defined]


def fusejit_eager(
    module: GraphModule, inputs: Sequence[Any], *, mode: str | None = None, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """Fuses, and runs the rest as PyTorch's own kernels."""
    if mode or options:
        warnings.warn('"fusejit_eager" ignores modes and options, which are Inductor\'s', stacklevel=1)
    if _needs_gradients(module):
        return module.forward
    _compilers.fix_settings(module)
    has_calls = []

    def finish(graph: GraphModule) -> None:
        has_calls.append(fuse(graph, Target()))
        interpolate_op.reveal_interpolations(graph)
        eager.finish(graph)

    interpolate_op.hide_interpolations(module)
    compiled = _compilers.functional(finish, module, inputs)
    # A functional graph can be slower than the one that it came from, which may write in place.
    return compiled if any(has_calls) else module.forward
