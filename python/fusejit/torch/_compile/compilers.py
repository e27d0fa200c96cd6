"""Hands a graph to AOTAutograd or Inductor, with a rewrite in between."""

import functools
import hashlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.fx import GraphModule, Node, map_arg
from torch.fx.experimental.proxy_tensor import make_fx

from fusejit import _native
from fusejit._interop import torch_private
from fusejit._interop.torch_private import functorch_config, inductor_config
from fusejit._interop.torch_state import run_on_fakes
from fusejit.torch._compile import cuda_graphs, eager, interpolate_op, report
from fusejit.torch._compile.fuser.decode.products import PRODUCTS, is_decode_step
from fusejit.torch._compile.fuser.executor import Executor
from fusejit.torch._compile.fuser.fuse import fuse, with_regions
from fusejit.torch._compile.fuser.in_place import calls_that_write, write_in_place
from fusejit.torch._compile.graph.effects import context_meta
from fusejit.torch._compile.settings import settings_fixed
from fusejit.torch._ops.custom_op import run_writing

aten = torch.ops.aten

# Inductor would take these apart before the fuser sees them.
_KEPT_WHOLE = [
    getattr(aten, name).default
    for name in ("native_layer_norm", "native_group_norm", "_fused_rms_norm", "_safe_softmax")
    if hasattr(aten, name)
]


class _LeftToPyTorch(Exception):
    """Ends AOTAutograd's work on a graph that gets no call. The report has the reason."""


def _call_region(body: GraphModule, identifier: str, *operands: Any) -> Any:
    return body(*operands)


def _open_regions_that_write(module: GraphModule) -> bool:
    """Inlines each nested_compile_region in which fusejit writes, since PyTorch 2.11 cannot keep one apart.

    Returns whether fusejit writes in this graph of Dynamo's.
    """
    writes = False
    for node in module.graph.nodes:
        is_region = getattr(node.target, "__name__", "") == "invoke_subgraph"
        if is_region and _open_regions_that_write(getattr(module, node.args[0].target)):
            node.target = _call_region
            module.recompile()
        writes |= node.target in (_call_region, run_writing)
    return writes


def _is_saved() -> bool:
    """Whether aot_compile() is at work, which takes its result from AOTAutograd's cache."""
    return getattr(functorch_config, "force_autograd_cache", False)


def _recorder_for(module: GraphModule) -> cuda_graphs.Recorder | None:
    if reason := "aot_compile() saves none" if _is_saved() else cuda_graphs.obstacle(module):
        report.warn_once(f'"fusejit_eager" runs a graph without a CUDA graph, since {reason}')
        return None
    return cuda_graphs.Recorder(module)


def without_inductor(
    module: GraphModule, inputs: Sequence[Any], keeps_roundings: bool | None, *, as_cuda_graph: bool
) -> Callable[..., Any] | None:
    """Traces Dynamo's graph to functional ATen, and fuses that. None if the graph gets no call and no CUDA graph."""
    executor = Executor(
        keeps_roundings=inductor_config.emulate_precision_casts if keeps_roundings is None else keeps_roundings,
        calls_that_write=calls_that_write(module.graph),
    )

    _open_regions_that_write(module)
    traced: list[GraphModule] = []

    def for_training(graph: GraphModule, example_inputs: Any) -> Any:
        report.note_gradients()
        raise _LeftToPyTorch

    def for_inference(graph: GraphModule, example_inputs: Any) -> Any:
        traced.append(graph)
        recorder = _recorder_for(graph) if as_cuda_graph else None
        if not fuse(graph, executor) and (
            recorder is None or any(write_in_place(each.graph) for each in with_regions(graph))
        ):
            raise _LeftToPyTorch
        for each in graph.modules():
            if isinstance(each, GraphModule):
                interpolate_op.reveal_interpolations(each)
        for each in with_regions(graph):
            eager.finish(each)
        if _is_saved():
            from fusejit.torch._compile.saved_graph import SavedGraph

            return SavedGraph(graph)
        return recorder.replaying(graph.forward) if recorder else torch_private.make_boxed_func(graph.forward)

    backend = torch_private.aot_autograd(
        fw_compiler=for_training, inference_compiler=for_inference, keep_inference_input_mutations=True
    )
    with settings_fixed(module), interpolate_op.interpolations_hidden(module):
        try:
            return backend(module, inputs)  # type: ignore[no-any-return]
        except _LeftToPyTorch:
            return None
        except Exception as error:
            if traced or isinstance(error, torch_private.RestartAnalysis | ImportError | AttributeError):
                raise
            report.note_unfused(f"PyTorch cannot trace it to ATen ops ({type(error).__name__})")
            return None


@functools.cache
def _digest_of_package() -> str:
    sources = sorted(Path(__file__).parents[2].rglob("*.py"))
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
    for each in set(copies.values()) - set(inputs):
        each.meta |= context_meta(node)
    if isinstance(results, Node):
        node.replace_all_uses_with(results)
    for item in list(node.users):
        item.replace_all_uses_with(results[item.args[1]])  # type: ignore[index,arg-type]
        module.graph.erase_node(item)
    module.graph.erase_node(node)


def with_inductor(
    module: GraphModule, inputs: Sequence[Any], patches: dict[str, Any], name: str | None
) -> Callable[..., Any] | None:
    """Has Inductor compile the fused graph, with these changes to its config. None if its code could not call us."""
    from fusejit.torch._compile import lowering  # noqa: F401 - the import registers the lowerings
    from fusejit.torch._compile.layouts import align_for_attention, choose_layouts

    config = inductor_config
    with config.patch(patches):
        decompositions = torch_private.select_decomp_table()
        whole = [*_KEPT_WHOLE, *(PRODUCTS if config.coordinate_descent_tuning else ())]  # which become sums under it
        if wrapper := next((each for each in ("cpp_wrapper", "fx_wrapper") if getattr(config, each, False)), None):
            report.note_unfused(f"Inductor's {wrapper} cannot call fusejit")
            return None

    _open_regions_that_write(module)
    if is_decode_step(module):  # Inductor would pad products before the fuser sees them, and may copy a weight for it
        patches = {"shape_padding": False} | patches

    def compile_rewritten(graph: GraphModule, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("is_inference"):
            executor = Executor(
                fuses_the_rest=True,
                fuses_into_products=config.max_autotune or config.max_autotune_gemm,
                writes_products=config.coordinate_descent_tuning,
                convolves_channels_last=torch_private.GraphLowering.decide_layout_opt(graph, is_inference=True),
                keeps_roundings=config.emulate_precision_casts,
            )
            for fused in with_regions(graph) if fuse(graph, executor) else ():
                choose_layouts(fused)
            for region in with_regions(graph):
                align_for_attention(region)
        elif not kwargs.get("is_backward"):
            report.note_gradients()
        for each in graph.modules():
            if isinstance(each, GraphModule):
                left = [node for node in each.graph.nodes if node.target in whole and node.target in decompositions]
                for node in left:
                    _decompose(each, node, decompositions)
                if left:
                    each.graph.eliminate_dead_code()
                    each.recompile()
        kwargs.pop("get_decomp_fn", None)  # later releases pass on the shortened table, and then cannot cache the graph
        return torch_private.compile_fx_inner(graph, *args, **kwargs)

    # AOTAutograd's cache is asked before the rewrite, so its key must name this code. A hit would leave a report empty.
    tag = f"{torch.compiler.config.cache_key_tag} fusejit {_digest_of_package()}"
    uncached = (
        {"enable_autograd_cache": False, "enable_remote_autograd_cache": False}
        if report.is_wanted() and not _is_saved()
        else {}
    )
    with settings_fixed(module), torch.compiler.config.patch(cache_key_tag=tag), functorch_config.patch(uncached):  # type: ignore[attr-defined]
        kept = {op: decomposition for op, decomposition in decompositions.items() if op not in whole}
        compile_fx = torch_private.compile_fx
        named = (
            {"compile_region_name": name} if "compile_region_name" in inspect.signature(compile_fx).parameters else {}
        )
        return compile_fx(module, inputs, compile_rewritten, patches, kept, **named)  # type: ignore[no-any-return]
