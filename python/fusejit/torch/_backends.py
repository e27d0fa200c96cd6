"""The back ends of torch.compile, which the package's entry points name.

What leans on PyTorch's private names is imported late. Whatever fails there, the graph compiles as without fusejit.
"""

import inspect
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch.fx import GraphModule

from fusejit import _torch_private
from fusejit._native import Error
from fusejit.torch import _report
from fusejit.torch._streams import switch_streams

_Compiled: TypeAlias = Callable[..., Any]
_ROUNDING_OPTION = "emulate_precision_casts"


def _needs_gradients(module: GraphModule) -> bool:
    """By its results. A graph that needs them only for what it writes is found out when it is traced."""
    (output,) = module.graph.find_nodes(op="output")
    results = [node.meta.get("example_value") for node in output.all_input_nodes if node.op != "placeholder"]
    return any(getattr(result, "grad_fn", None) is not None for result in results)


def _restarts_dynamo(error: Exception) -> bool:
    return any(kind.__name__ == "RestartAnalysis" for kind in type(error).__mro__)


def _compile(module: GraphModule, fused: Callable[[], _Compiled | None], plain: Callable[[], _Compiled]) -> _Compiled:
    """`fused` gives None to leave the graph to `plain`. A fault that `plain` shares is the model's, and is raised."""
    if _needs_gradients(module):
        _report.note_gradients()
        return plain()
    if _torch_private.lacking:
        _report.note_unfused(f"this PyTorch lacks something that fusejit uses ({_torch_private.lacking[0]})")
        return plain()
    try:
        with _report.unless_it_fails():
            compiled = fused()
    except Exception as error:
        if isinstance(error, Error) or _restarts_dynamo(error):  # the first, for a kernel that cannot be had
            raise
        compiled = plain()
        _report.note_unfused(_report.warn_of_fault("a graph", error))
    return compiled or plain()


def _inductors_own(mode: str | None, options: Any, name: str | None) -> Any:
    """What torch.compile makes of these for its default back end."""
    wrapper: Any = torch._TorchCompileInductorWrapper
    return wrapper(mode, options, None, **({"name": name} if "name" in inspect.signature(wrapper).parameters else {}))


def fusejit(
    module: GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Any = None,
    name: str | None = None,
    **_: Any,
) -> _Compiled:
    """Fuses, and hands the rest to Inductor."""

    def fused() -> _Compiled | None:
        from fusejit.torch._compilers import with_inductor

        return with_inductor(module, inputs, _inductors_own(mode, options, name).config, name)

    def plain() -> _Compiled:
        if hasattr(torch, "_TorchCompileInductorWrapper"):
            return _inductors_own(mode, options, name)(module, inputs)  # type: ignore[no-any-return]
        return torch._dynamo.lookup_backend("inductor")(module, inputs, config_patches=options)  # type: ignore[call-arg,arg-type]

    return _savable(_compile(module, fused, plain))


def fusejit_eager(
    module: GraphModule, inputs: Sequence[Any], *, mode: str | None = None, options: Any = None, **_: Any
) -> _Compiled:
    """Fuses, and runs the rest as PyTorch's own kernels."""
    others = dict(options or {})
    keeps_roundings = others.pop(_ROUNDING_OPTION, None)
    if mode or others:
        warnings.warn(f'"fusejit_eager" ignores modes and options, other than {_ROUNDING_OPTION}', stacklevel=1)

    def fused() -> _Compiled | None:
        from fusejit.torch._compilers import without_inductor

        return without_inductor(module, inputs, keeps_roundings)

    def plain() -> _Compiled:
        switch_streams(module)
        return torch._dynamo.lookup_backend("eager")(module, list(inputs))

    return _savable(_compile(module, fused, plain))


def _savable(compiled: _Compiled) -> _Compiled:
    """In the form that aot_compile() asks of a back end. Only then does AOTAutograd force its cache."""
    types = sys.modules.get("torch._dynamo.aot_compile_types")
    if types and getattr(torch._functorch.config, "force_autograd_cache", False) and hasattr(compiled, "serialize"):
        return types.BundledAOTAutogradSerializableCallable(compiled)  # type: ignore[no-any-return]
    return compiled


def _reset() -> None:
    """torch.compiler.reset() calls it."""
    _report.forget_warnings()
    if settings := sys.modules.get("fusejit.torch._settings"):
        settings.forget_values()
    if trees := sys.modules.get("torch._inductor.cudagraph_trees"):
        trees.reset_cudagraph_trees()


fusejit.reset = fusejit_eager.reset = _reset  # type: ignore[attr-defined]
