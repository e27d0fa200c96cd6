"""Fuses a graph and the regions nested in it, and sees that they cost no more than they did."""

import copy
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from torch.fx import Graph, GraphModule, Node, map_arg

from fusejit import _calls
from fusejit._interop import torch_state
from fusejit.torch._compile import report
from fusejit.torch._compile.fuser.decode.around_products import is_linear
from fusejit.torch._compile.fuser.editor import IS_SHARED, MADE_FOR
from fusejit.torch._compile.fuser.executor import Executor
from fusejit.torch._compile.fuser.in_place import write_in_place
from fusejit.torch._compile.fuser.memory import Footprint, bytes_of
from fusejit.torch._compile.fuser.passes import POINTWISE, SHARING, Fuser
from fusejit.torch._compile.graph.aliases import is_alias, readers_of
from fusejit.torch._compile.graph.effects import is_higher_order
from fusejit.torch._compile.graph.nodes import (
    FUSED_CALLS,
    NotFusable,
    fake,
    is_exact_copy,
    is_tensor,
    module_of,
    name_of,
)
from fusejit.torch._ops.joined_op import parts_of
from fusejit.torch._ops.rules import outlined
from fusejit.torch._ops.signature import decode

_MOST_ATTEMPTS = 6
_WITH_OWN_KERNELS = ("control_deps", "flex_attention")  # their bodies are no graphs of the model


def calls_in(graph: Graph) -> Iterator[tuple[Node, str, dict[str, Any]]]:
    """Each call's node, op and arguments, with fake tensors."""
    for node in graph.nodes:
        if (name := name_of(node)) not in FUSED_CALLS:
            continue
        signature, tensors, numbers, *more = map_arg(node.args, fake)
        if name == "fusejit::run_updating":
            tensors = [*tensors, *(cache.permute(more[1]) for cache in more[0])]
        is_joined = name == "fusejit::run_joined"
        for part in parts_of(signature, tensors, numbers) if is_joined else [(signature, tensors, numbers)]:
            yield node, *decode(*part)


def _create_ops(graphs: list[Graph]) -> None:
    """Compiles the graphs' ops side by side. The graph's first run would do that one by one."""
    calls: dict[tuple[str, int], tuple[str, dict[str, Any], int]] = {}
    for _, kind, arguments in (call for graph in graphs for call in calls_in(graph)):
        seen, device = outlined(arguments), arguments["x"].device.index or 0
        if all(seen["x"].shape):
            calls.setdefault((_calls.entry_of(kind, seen), device), (kind, seen, device))
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda call: _calls.op_for(*call), calls.values()))


def _bodies(module: GraphModule) -> Iterator[tuple[Node, str, GraphModule]]:
    """Each use of a nested graph: the node, the name of its higher-order op, and the graph."""
    for node in filter(is_higher_order, module.graph.nodes):
        op = node.args[0] if node.target.__name__.startswith("auto_functionalized") else node.target
        for each in node.all_input_nodes:
            if each.op == "get_attr" and isinstance(body := getattr(module, each.target, None), GraphModule):
                yield node, op.__name__, body


def with_regions(module: GraphModule) -> list[GraphModule]:
    """The module, and the bodies of all its nested_compile_region."""
    bodies = dict.fromkeys(body for _, op, body in _bodies(module) if op == "invoke_subgraph")
    return list(dict.fromkeys([module, *(each for body in bodies for each in with_regions(body))]))


def _anchors_of(nodes: Iterable[Node]) -> set[str]:
    return {anchor for node in nodes for anchor in node.meta.get(MADE_FOR, ())}


def _remedies(fused: Footprint, unfused: Footprint, limit: int) -> Iterator[set[str]]:
    """The names of what an attempt could leave out in order to need less memory, the least loss first."""
    over = fused.nodes_over(limit)
    alive = fused.alive_at(over)
    # Some of the nodes that are over are in both graphs, under one name.
    alive_anyway = unfused.alive_at(unfused.nodes[node.name] for node in over if node.name in unfused.nodes)
    kept = [
        fused.nodes[name]
        for name in {node.name for node in alive} & unfused.nodes.keys() - {node.name for node in alive_anyway}
    ]
    readers = [reader for memory in kept for reader in readers_of(unfused.nodes[memory.name])]
    users = [each for memory in kept for each in (memory, *readers_of(memory))]
    made = [node for node in alive if node.name not in unfused.nodes]
    yield {SHARING} if any(IS_SHARED in each.meta for each in (*users, *made)) else set()
    yield {reader.name for reader in readers if is_exact_copy(reader)}  # a call that reads past one keeps its source
    # An op that is over without being a call is so for what the calls around it keep.
    yield _anchors_of(over) if all(node.name not in unfused.nodes or is_alias(node) for node in over) else set()
    yield _anchors_of(users)
    yield _anchors_of(each for memory in made for each in (memory, *readers_of(memory)) if each not in over)
    yield _anchors_of(maker for memory in alive for maker in (memory, *memory.all_input_nodes)) | {SHARING}


def _fused(graph: Graph, executor: Executor, left_out: set[str]) -> tuple[Graph, list[report.NearMiss]]:
    fuser = Fuser(fused := copy.deepcopy(graph), executor, left_out)
    fuser.run()
    fused.lint()
    return fused, [miss for misses in fuser.misses.values() for miss in misses]


def _leeway(graph: Graph) -> int:
    """The bytes of one linear call's results. It has few rows, and makes at once what the model makes in turn."""
    return max((bytes_of(node.meta["val"]) for node in graph.nodes if is_linear(node)), default=0)


def _fused_within_memory(graph: Graph, executor: Executor) -> tuple[Graph, list[report.NearMiss]]:
    """For PyTorch's own kernels. Leaves out the calls that would raise the graph's peak of memory."""
    write_in_place(unfused := copy.deepcopy(graph), only_for=executor.calls_that_write)
    plain, left_out = Footprint(unfused), set[str]()
    for attempt in range(2 * _MOST_ATTEMPTS):
        left_out |= {POINTWISE} if attempt == _MOST_ATTEMPTS else set()
        fused, misses = _fused(graph, executor, left_out)
        if write_in_place(fused):
            raise NotFusable("one of its writes in place would become a copy of the whole tensor")
        if (footprint := Footprint(fused)).peak <= (limit := plain.peak + _leeway(fused)):
            return fused, misses
        left_out |= next((names for names in _remedies(footprint, plain, limit) if names - left_out), set())
    raise NotFusable("it would need more memory than PyTorch's ops")


def fuse(module: GraphModule, executor: Executor) -> bool:
    """Rewrites an inference graph in place. Returns whether the graph has changed, and so calls fusejit."""
    values = [node.meta["val"] for node in module.graph.nodes if is_tensor(node)]
    if not any(value.device.type == torch_state.GPU for value in values):
        report.note_unfused("none of its tensors is on an NVIDIA GPU")
        return False
    graphs, misses = {}, []
    try:
        for each in with_regions(module):
            misses += [
                report.NearMiss(op, "the fuser does not enter its body", module_of(node))
                for node, op in dict.fromkeys(use[:2] for use in _bodies(each))
                if op not in ("invoke_subgraph", *_WITH_OWN_KERNELS)
            ]
            fused = (
                _fused(each.graph, executor, set())
                if executor.fuses_the_rest
                else _fused_within_memory(each.graph, executor)
            )
            graphs[each], misses = fused[0], misses + fused[1]
    except NotFusable as reason:
        report.note_unfused(str(reason))
        return False
    _create_ops(list(graphs.values()))
    calls = [call for graph in graphs.values() for call in calls_in(graph)]
    for each, graph in graphs.items() if calls else ():
        each.graph = graph
    report.note([report.FusedCall.of(kind, arguments, module_of(node)) for node, kind, arguments in calls], misses)
    return bool(calls)
