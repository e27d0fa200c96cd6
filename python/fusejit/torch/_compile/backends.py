"""The back ends of torch.compile, which the package's entry points name.

What leans on PyTorch's private names is imported late. Whatever fails there, the graph compiles as without fusejit.
"""

import inspect
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from torch.fx import GraphModule

from fusejit._interop import torch_private
from fusejit._native import Error
from fusejit.torch._compile import report
from fusejit.torch._compile.streams import switch_streams

_Compiled: TypeAlias = Callable[..., Any]
_ROUNDING_OPTION = "emulate_precision_casts"
_GRAPHS_MODE = "reduce-overhead"


def _needs_gradients(module: GraphModule) -> bool:
    """Goes by the graph's results. Gradients that only its writes need are found later, by AOTAutograd's trace."""
    (output,) = module.graph.find_nodes(op="output")
    results = [node.meta.get("example_value") for node in output.all_input_nodes if node.op != "placeholder"]
    return any(getattr(result, "grad_fn", None) is not None for result in results)


def _restarts_dynamo(error: Exception) -> bool:
    return any(kind.__name__ == "RestartAnalysis" for kind in type(error).__mro__)


def _compile(module: GraphModule, fused: Callable[[], _Compiled | None], plain: Callable[[], _Compiled]) -> _Compiled:
    """`fused` gives None to leave the graph to `plain`. A fault that `plain` shares is the model's, and is raised."""
    if _needs_gradients(module):
        report.note_gradients()
        return plain()
    if torch_private.lacking:
        report.note_unfused(f"this PyTorch lacks something that fusejit uses ({torch_private.lacking[0]})")
        return plain()
    try:
        with report.unless_it_fails():
            compiled = fused()
    except Exception as error:
        if isinstance(error, Error) or _restarts_dynamo(error):  # the first, for a kernel that cannot be had
            raise
        compiled = plain()
        report.note_unfused(report.warn_of_fault("a graph", error))
    return compiled or plain()


def _inductors_own(mode: str | None, options: Any, name: str | None) -> Any:
    """What torch.compile makes of these for its default back end."""
    wrapper = torch_private.InductorBackend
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
        from fusejit.torch._compile.compilers import with_inductor

        return with_inductor(module, inputs, _inductors_own(mode, options, name).config, name)

    def plain() -> _Compiled:
        if hasattr(torch_private, "InductorBackend"):
            return _inductors_own(mode, options, name)(module, inputs)  # type: ignore[no-any-return]
        return torch_private.lookup_backend("inductor")(module, inputs, config_patches=options)  # type: ignore[no-any-return]

    return _savable(_compile(module, fused, plain))


def fusejit_eager(
    module: GraphModule, inputs: Sequence[Any], *, mode: str | None = None, options: Any = None, **_: Any
) -> _Compiled:
    """Fuses, and runs the rest as PyTorch's own kernels."""
    others = dict(options or {})
    keeps_roundings = others.pop(_ROUNDING_OPTION, None)
    if ignored := [*others, *([] if mode in (None, "default", _GRAPHS_MODE) else [mode])]:
        takes = f'the mode "{_GRAPHS_MODE}" and the option {_ROUNDING_OPTION}'
        warnings.warn(f'"fusejit_eager" ignores {ignored[0]}; it takes {takes}', stacklevel=1)

    def fused() -> _Compiled | None:
        from fusejit.torch._compile.compilers import without_inductor

        return without_inductor(module, inputs, keeps_roundings, as_cuda_graph=mode == _GRAPHS_MODE)

    def plain() -> _Compiled:
        switch_streams(module)
        return torch_private.lookup_backend("eager")(module, list(inputs))  # type: ignore[no-any-return]

    return _savable(_compile(module, fused, plain))


def _savable(compiled: _Compiled) -> _Compiled:
    """In the form that aot_compile() asks of a back end. Only then does AOTAutograd force its cache."""
    is_saved = torch_private.is_loaded("BundledAOTAutogradSerializableCallable") and hasattr(compiled, "serialize")
    if is_saved and getattr(torch_private.functorch_config, "force_autograd_cache", False):
        return torch_private.BundledAOTAutogradSerializableCallable(compiled)  # type: ignore[no-any-return]
    return compiled


def meet_inductor() -> None:
    """Registers the lowerings once Inductor is at work. Importing Inductor sooner would cost other users seconds."""
    if torch_private.is_loaded("lowering") and not torch_private.lacking:
        try:
            from fusejit.torch._compile import lowering  # noqa: F401
        except (ImportError, AttributeError) as error:  # Inductor then calls the ops through the dispatcher
            torch_private.note_lack(str(error))


def _reset() -> None:
    """For torch.compiler.reset()."""
    report.forget_warnings()
    if settings := sys.modules.get("fusejit.torch._compile.settings"):
        settings.forget_values()
    if torch_private.is_loaded("reset_cudagraph_trees"):
        torch_private.reset_cudagraph_trees()


fusejit.reset = fusejit_eager.reset = _reset  # type: ignore[attr-defined]
