"""Readies a fused graph to run as it is, on PyTorch's own kernels."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from fusejit import _calls
from fusejit._interop.torch_state import size_seen
from fusejit._names import IN_PLACE
from fusejit.torch._compile.fuser.memory import REUSED
from fusejit.torch._compile.graph.nodes import (
    FUSED_CALLS,
    PERMUTES,
    RESHAPES,
    call_of,
    fake,
    first,
    is_tensor,
    name_of,
    reachable,
    same_sizes,
)
from fusejit.torch._compile.graph.values import Value, leaves
from fusejit.torch._compile.streams import switch_streams
from fusejit.torch._ops import sites
from fusejit.torch._ops.joined_op import parts_of

aten = torch.ops.aten


def _launch_joined(
    parts: list[tuple[Callable[..., None], int]], axis: int, dtype: torch.dtype, narrowing: int, *tensors: torch.Tensor
) -> torch.Tensor:
    """`parts` has each launch, and the place of its x among the tensors. The first x is `narrowing` times y's width."""
    lengths = [tensors[start].shape[axis] for _, start in parts]
    shape = [*tensors[0].shape[:-1], tensors[0].shape[-1] // narrowing]
    shape[axis] = sum(lengths)
    joined = tensors[0].new_empty(shape, dtype=dtype)
    ends = [start for _, start in parts[1:]] + [len(tensors)]
    for (launch, start), end, y in zip(parts, ends, joined.split(lengths, axis), strict=True):
        launch(*tensors[start:end], y)
    return joined


def _single(signature: str, numbers: list[float], outputs: list[str]) -> Callable[..., Any]:
    site = sites.site(signature, numbers, outputs)
    return site.launch_into if outputs else site.launch


def _joined(
    signatures: list[str], count: int, numbers: list[float], axis: int, dtype: torch.dtype, narrowing: int
) -> Callable[..., Any]:
    parts = [
        (_single(signature, own_numbers, ["y"]), places[0])
        for signature, places, own_numbers in parts_of(signatures, range(count), numbers)
    ]
    return functools.partial(_launch_joined, parts, axis, dtype, narrowing)


class _Launcher(functools.partial[Any]):
    """What `make(*recipe)` returns, at the cost of no Python call. A saved graph holds the recipe."""

    def __new__(cls, make: Callable[..., Any], *recipe: Any) -> "_Launcher":
        launcher = super().__new__(cls, make(*recipe))
        vars(launcher)["recipe"] = (make, *recipe)
        return launcher

    def __reduce__(self) -> Any:
        return _Launcher, vars(self)["recipe"]


def _given_outputs(graph: Graph, call: Node) -> dict[str, Node]:
    """For a call that writes some outputs over its inputs. The others are then allocated by the graph."""
    if name_of(call) != "fusejit::run" or not (reused := call.meta.get(REUSED)):
        return {}
    (kind, arguments), outputs = call_of(call), {}
    for place, name in enumerate(_calls.output_names(kind, arguments)):
        outputs[name] = arguments.get(IN_PLACE[kind].get(name, ""), arguments["x"])
        if place not in reused:
            layout = {"dtype": call.meta["val"][place].dtype, "memory_format": torch.contiguous_format}
            outputs[name] = graph.call_function(torch.empty_like, (outputs[name],), layout)
            outputs[name].meta = call.meta | {"val": call.meta["val"][place]}
    for item in list(call.users):
        item.replace_all_uses_with(list(outputs.values())[item.args[1]])  # type: ignore[index]
        graph.erase_node(item)
    return outputs


def _caches(graph: Graph, call: Node) -> list[Node]:
    """The views that a run_updating writes through. Its results after y become the caches themselves."""
    if name_of(call) != "fusejit::run_updating":
        return []
    caches: Any
    *_, caches, order = call.args
    for item in [each for each in call.users if each.args[1]]:
        item.replace_all_uses_with(caches[item.args[1] - 1])  # type: ignore[operator]
        graph.erase_node(item)
    return [graph.call_function(aten.permute.default, (cache, order)) for cache in caches]


def _launcher(call: Node, outputs: list[str]) -> _Launcher:
    signatures, tensors, numbers, *axis = call.args
    if name_of(call) != "fusejit::run_joined":
        return _Launcher(_single, signatures, list(numbers), outputs)  # type: ignore[arg-type]
    # Joined along the last axis, the whole is wider than the first x, and no part is narrowed.
    narrowing = size_seen(fake(tensors[0]).shape[-1]) // size_seen(fake(call).shape[-1]) or 1  # type: ignore[index,arg-type]
    return _Launcher(_joined, list(signatures), len(tensors), list(numbers), *axis, fake(call).dtype, narrowing)  # type: ignore[arg-type]


def _replace_by_method(node: Node, name: str, *args: Any) -> None:
    method = node.graph.call_method(name, args)
    method.meta = node.meta
    node.replace_all_uses_with(method)
    node.graph.erase_node(node)


def call_sites(module: GraphModule) -> None:
    graph = module.graph
    for node in list(graph.nodes):
        if name_of(node) in FUSED_CALLS:
            with graph.inserting_before(node):
                outputs = _given_outputs(graph, node)
                setattr(module, name := f"launch_{node.name}", _launcher(node, list(outputs)))
                launcher = graph.create_node("get_attr", name)
                _replace_by_method(node, "__call__", launcher, *node.args[1], *_caches(graph, node), *outputs.values())


def _view_or_copy(graph: Graph) -> None:
    """A trace has view() for a reshape() that its strides allowed, and a kernel's real result may have others."""
    for node in list(graph.nodes):
        if node.target in (aten.view.default, aten._unsafe_view.default):
            with graph.inserting_before(node):
                _replace_by_method(node, "reshape", *node.args)


def _keeps_order(node: Node) -> bool:
    """Whether the node is a view that shows all of its argument's values, in their order."""
    value = Value.of(node)
    before = value.before_view() if name_of(node) in (*RESHAPES, *PERMUTES) else None
    return before is not None and leaves(*before.axes) == leaves(*value.axes)


def _shorten_views(graph: Graph) -> None:
    """Each view costs the host a microsecond or two, so a call's input gets one reshape in place of a run of them."""
    for call in [node for node in graph.nodes if name_of(node) in FUSED_CALLS]:
        for view in [each for each in call.all_input_nodes if is_tensor(each) and _keeps_order(each)]:
            *between, source = reachable(view, lambda each: [first(each)] if _keeps_order(each) else [])
            shape = list(fake(view).shape)
            if not same_sizes(fake(source).shape, shape):
                if (
                    len(between) == 1
                    or sum(not isinstance(size, int) for size in shape) > 1
                    or 0 in map(size_seen, shape)
                ):
                    continue
                with graph.inserting_after(view):
                    sizes = [size if isinstance(size, int) else -1 for size in shape]
                    source = graph.call_function(aten.view.default, (source, sizes))
                source.meta = dict(view.meta)
            call.replace_input_with(view, source)
            for each in between:
                if not each.users:
                    graph.erase_node(each)


def finish(module: GraphModule) -> None:
    _shorten_views(module.graph)
    _view_or_copy(module.graph)
    call_sites(module)
    module.recompile()
    switch_streams(module)
