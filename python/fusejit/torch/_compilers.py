"""Hands a graph to AOTAutograd or Inductor, with a rewrite in between. That takes PyTorch's private functions."""

import functools
import hashlib
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.source import LocalSource
from torch._functorch import config as functorch_config
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch.fx import GraphModule, Node, map_arg
from torch.fx.experimental.proxy_tensor import make_fx

from fusejit import _native
from fusejit._torch_state import run_on_fakes
from fusejit.torch import _report
from fusejit.torch._fuser.target import Target

aten = torch.ops.aten

# Inductor would take these apart before the fuser sees them.
_NORMS = [
    getattr(aten, name).default
    for name in ("native_layer_norm", "native_group_norm", "_fused_rms_norm")
    if hasattr(aten, name)
]


def fix_settings(module: GraphModule) -> None:
    """Makes constants of the floats in Dynamo's graph that are no arguments of the call, such as a module's eps.

    With dynamic=True every float is a symbol from the start, and no op can take one. Otherwise a float is a symbol
    only once it has changed, and then it stays one.
    """
    if torch._dynamo.config.assume_static_by_default:
        return
    for node in module.graph.find_nodes(op="placeholder"):
        source = getattr(node.meta.get("grapharg"), "source", None)
        while type(source).__name__.endswith("GetItemSource"):  # as in *args
            source = source.base  # type: ignore[union-attr]
        if getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False) and not isinstance(source, LocalSource):
            for user in node.users:
                if isinstance(number := user.meta.get("example_value"), torch.SymFloat):
                    float(number)  # which guards on its value


def functional(
    rewrite: Callable[[GraphModule], None], module: GraphModule, inputs: Sequence[Any]
) -> Callable[..., Any]:
    """Traces Dynamo's graph to functional ATen, and runs that. It is rewritten if it is for inference."""

    def as_it_is(graph: GraphModule, _: Any) -> Any:
        return make_boxed_func(graph.forward)

    def rewritten(graph: GraphModule, example_inputs: Any) -> Any:
        rewrite(graph)
        return as_it_is(graph, example_inputs)

    backend = aot_autograd(fw_compiler=as_it_is, inference_compiler=rewritten, keep_inference_input_mutations=True)
    return backend(module, inputs)


def _inductors_own(mode: str | None, options: Mapping[str, Any] | None) -> Any:
    return torch._TorchCompileInductorWrapper(mode, dict(options or {}), None)


def inductor(
    module: GraphModule, inputs: Sequence[Any], mode: str | None, options: Mapping[str, Any] | None
) -> Callable[..., Any]:
    return _inductors_own(mode, options)(module, inputs)  # type: ignore[no-any-return]


def other_wrapper(mode: str | None, options: Mapping[str, Any] | None) -> str | None:
    """The option by which Inductor would launch its kernels from something other than Python source, if one is set."""
    from torch._inductor import config

    with config.patch(_inductors_own(mode, options).config):
        return next((name for name in ("cpp_wrapper", "fx_wrapper") if getattr(config, name, False)), None)


def reset_cuda_graphs() -> None:
    if trees := sys.modules.get("torch._inductor.cudagraph_trees"):
        trees.reset_cudagraph_trees()


@functools.cache
def _digest_of_package() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join([_native.version.encode(), *(path.read_bytes() for path in sources)])).hexdigest()


def _decompose(module: GraphModule, node: Node, decompositions: Mapping[Any, Any]) -> None:
    """Puts in the node's place what Inductor would have had there."""
    inputs = node.all_input_nodes

    def call(*values: Any) -> Any:
        given = dict(zip(inputs, values, strict=True))
        args, kwargs = map_arg((node.args, node.kwargs), given.__getitem__)
        return node.target(*args, **kwargs)  # type: ignore[operator]

    traced = run_on_fakes(make_fx(call, decompositions), [each.meta["val"] for each in inputs], {})
    copies = dict(zip(traced.graph.find_nodes(op="placeholder"), inputs, strict=True))
    with module.graph.inserting_before(node):
        results = module.graph.graph_copy(traced.graph, copies)
    for item in list(node.users):
        item.replace_all_uses_with(results[item.args[1]])  # type: ignore[index,arg-type]
        module.graph.erase_node(item)
    module.graph.erase_node(node)


def inductor_after(
    rewrite: Callable[[GraphModule, Target], object],
    module: GraphModule,
    inputs: Sequence[Any],
    mode: str | None,
    options: Mapping[str, Any] | None,
) -> Callable[..., Any]:
    """As inductor(), with a rewrite of the ATen graph if that is for inference."""
    from torch._inductor import config
    from torch._inductor.compile_fx import compile_fx, compile_fx_inner
    from torch._inductor.decomposition import select_decomp_table
    from torch._inductor.graph import GraphLowering

    from fusejit.torch._lowering import choose_layouts

    patches = _inductors_own(mode, options).config
    with config.patch(patches):
        decompositions = select_decomp_table()

    def compile_rewritten(graph: GraphModule, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("is_inference"):
            is_channels_last = GraphLowering.decide_layout_opt(graph, is_inference=True)
            rewrite(graph, Target(True, config.max_autotune or config.max_autotune_gemm, is_channels_last))
            choose_layouts(graph)
        for each in graph.modules():
            if isinstance(each, GraphModule):
                left = [node for node in each.graph.nodes if node.target in _NORMS and node.target in decompositions]
                for node in left:
                    _decompose(each, node, decompositions)
                if left:
                    each.graph.eliminate_dead_code()
                    each.recompile()
        kwargs.pop("get_decomp_fn", None)  # later releases pass on the shortened table, and then cannot cache the graph
        return compile_fx_inner(graph, *args, **kwargs)

    # AOTAutograd's cache is asked before the rewrite, so its key must name this code. A hit would leave a report empty.
    tag = f"{torch.compiler.config.cache_key_tag} fusejit {_digest_of_package()}"
    uncached = {"enable_autograd_cache": False, "enable_remote_autograd_cache": False} if _report.is_wanted() else {}
    with torch.compiler.config.patch(cache_key_tag=tag), functorch_config.patch(uncached):  # type: ignore[attr-defined]
        kept = {op: decomposition for op, decomposition in decompositions.items() if op not in _NORMS}
        return compile_fx(module, inputs, compile_rewritten, patches, kept)  # type: ignore[return-value]
