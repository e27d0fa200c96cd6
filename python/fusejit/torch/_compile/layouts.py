"""Has Inductor lay tensors out as their readers need, by changing the graph just before the lowering."""

import torch
from torch.fx import GraphModule, Node

from fusejit._interop.torch_private import force_stride_order
from fusejit._interop.torch_state import run_on_fakes, size_seen
from fusejit._names import FULL_SIZE
from fusejit.torch._compile.fuser.profit import is_generated, storage_of
from fusejit.torch._compile.graph.aliases import memory_of, readers_of
from fusejit.torch._compile.graph.effects import context_meta
from fusejit.torch._compile.graph.nodes import call_of, fake, first, is_view, kind_of, name_of, reachable, same_strides
from fusejit.torch._strides import packed_strides

_ALIGNMENT = 16  # bytes, which attention's kernels take for granted


def choose_layouts(module: GraphModule) -> None:
    """Inductor fixes a tensor's layout at its first view. This asks for the layout that a call reads."""
    calls = module.graph.find_nodes(op="call_function", target=torch.ops.fusejit.run.default)
    of_rows = [call for call in calls if kind_of(call) != "attention"]  # which reads its heads in any order
    for node in [each for call in of_rows for name, each in call_of(call)[1].items() if name in FULL_SIZE and each]:
        source, views = storage_of(node), reachable(node, lambda each: [first(each)] if is_view(each) else [])
        if not is_generated(source) or not any(name_of(view) == "permute" for view in views):
            continue
        # An axis of the source is the call's axis with the same stride in the graph.
        of_call, of_source = ([*map(size_seen, fake(each).stride())] for each in (node, source))
        order = sorted(
            range(len(of_source)), key=lambda axis: of_call.index(s) if (s := of_source[axis]) in of_call else 0
        )
        shape = fake(source).shape
        if all(isinstance(size, int) for size in shape) and set(readers_of(views[-2])) <= set(calls):
            with module.graph.inserting_after(source):
                laid_out = module.graph.call_function(force_stride_order, (source, packed_strides(shape, order)))
            laid_out.meta = context_meta(source) | {"val": fake(source)}
            views[-2].replace_input_with(source, laid_out)


def _is_misaligned(node: Node) -> bool:
    return size_seen(fake(node).storage_offset()) * fake(node).itemsize % _ALIGNMENT != 0


def align_for_attention(module: GraphModule) -> None:
    """Inductor drops a clone() that keeps the strides, even one that aligned its tensor. A product with 1 stays."""
    graph, times = module.graph, torch.ops.aten.mul.Tensor
    attentions = [node for node in graph.nodes if name_of(node).startswith("_scaled_dot_product")]
    for attention, heads in [(node, each) for node in attentions for each in dict.fromkeys(node.args[:3])]:
        made = memory_of(heads)
        if name_of(made) == "clone" and _is_misaligned(first(made)) and same_strides(fake(made), fake(first(made))):
            made.target, made.args, made.kwargs = times, (first(made), 1), {}
        elif _is_misaligned(heads):
            with graph.inserting_before(attention):
                copy = graph.call_function(times, (heads, 1))
            copy.meta = context_meta(attention) | {"val": run_on_fakes(times, (fake(heads), 1), {})}
            attention.replace_input_with(heads, copy)
    if attentions:
        module.recompile()
