"""Runs each op on the stream that the model chose. PyTorch only notes that on the node, for Inductor to act on."""

import contextlib
from typing import Any

from torch.fx import GraphModule, Node

from fusejit._interop.torch_private import find_late


def _on_stream(index: int, target: Any) -> Any:
    """`target` is a function, or the name of a method of the first argument."""
    stream_at = find_late("get_external_object_by_index", contextlib.nullcontext)

    def on_stream(*args: Any, **kwargs: Any) -> Any:
        with stream_at(index):
            return getattr(args[0], target)(*args[1:], **kwargs) if isinstance(target, str) else target(*args, **kwargs)

    return on_stream


def _keep(*tensors: Any) -> None:
    """A freed tensor's memory is reused in the order of its own stream, while another may still be reading it."""


def _stream_of(node: Node) -> Any:
    return (node.meta.get("custom") or {}).get("stream")


def switch_streams(module: GraphModule) -> None:
    graph = module.graph
    calls = [node for node in graph.nodes if node.op in ("call_function", "call_method")]
    if all(_stream_of(node) is None for node in calls):
        return
    if shared := [node for node in calls if any(_stream_of(user) != _stream_of(node) for user in node.users)]:
        with graph.inserting_before(graph.find_nodes(op="output")[0]):
            graph.call_function(_keep, tuple(shared))
    for node in calls:
        if (index := _stream_of(node)) is not None:
            with graph.inserting_before(node):
                node.replace_all_uses_with(graph.call_function(_on_stream(index, node.target), node.args, node.kwargs))
            graph.erase_node(node)
    module.recompile()
