"""Where a call may stand: between the same effects as the nodes that it replaces, on their stream and in their pool."""

import bisect
from collections.abc import Collection, Hashable
from typing import Any

import torch
from torch.fx import Graph, Node

from fusejit.torch._compile.graph.aliases import aliases_of, is_alias, is_plain, memory_of, readers_of
from fusejit.torch._compile.graph.nodes import NotFusable, first, is_tensor, mutates, name_of

aten = torch.ops.aten

# How a functional graph spells a write into a view, with the op that makes that view from the same arguments.
SCATTERS = {
    aten.slice_scatter.default: aten.slice.Tensor,
    aten.select_scatter.default: aten.select.int,
    aten.diagonal_scatter.default: aten.diagonal.default,
    aten.as_strided_scatter.default: aten.as_strided.default,
}
_PARTIAL_WRITES = ("copy", "index_put", "index_copy", "index_add", "scatter", "scatter_add")


def is_effect(node: Node) -> bool:
    """Whether the node may change memory, or wait for something that does, in a way that its results do not show."""
    if node.op != "call_function":
        return node.op in ("call_method", "call_module")
    if name_of(node):
        return mutates(node) or (not is_plain(node) and (node.is_impure() or not node.target._schema.returns))  # type: ignore[union-attr]
    return is_higher_order(node) and "functional" not in node.target.__name__  # type: ignore[union-attr]


def is_higher_order(node: Node) -> bool:
    return getattr(node.target, "namespace", "") == "higher_order"


def context_of(node: Node) -> tuple[Hashable, Hashable]:
    """The stream and the memory pool that the model chose for the node, if any."""
    annotations = node.meta.get("custom") or {}
    return annotations.get("stream"), annotations.get("mempool")


def context_meta(node: Node) -> dict[str, Any]:
    """The meta that gives a new node this one's stream and pool."""
    return {"custom": node.meta["custom"]} if "custom" in node.meta else {}


def _updates_of(value: Node, target: Node) -> set[Node]:
    """The steps by which a functional graph makes `value` from `target`. Empty unless each changes its first tensor."""
    steps: set[Node] = set()
    while (value := memory_of(value)) is not target:
        if not (name_of(value) and value.args and is_tensor(value.args[0])):
            return set()
        steps.add(value)
        if value.target in SCATTERS:
            steps |= _updates_of(value.args[1], memory_of(first(value)))  # type: ignore[arg-type]
        value = first(value)
    return steps


def updates_of_inputs(graph: Graph) -> set[Node]:
    """The nodes that stand for the model's writes into its inputs. The graph copies their last result back."""
    copies = graph.find_nodes(op="call_function", target=aten.copy_.default)
    return {step for copy in copies for step in _updates_of(copy.args[1], memory_of(first(copy)))}


class Effects:
    """Those of a graph, which the fuser neither adds to nor moves."""

    def __init__(self, graph: Graph) -> None:
        self._effects = list(filter(is_effect, graph.nodes))
        self._updates = updates_of_inputs(graph)

    def span_of(self, node: Node) -> Hashable:
        """Nodes with equal spans lie between the same effects, and run on one stream and in one pool."""
        return bisect.bisect(self._effects, node), context_of(node)

    def is_write(self, node: Node) -> bool:
        """Whether the model changed the node's first tensor in place, where the graph makes a changed copy."""
        return node in self._updates or node.target in SCATTERS or name_of(node) in _PARTIAL_WRITES

    def is_written(self, node: Node, *, until: Node | None = None, ignored: Collection[Node] = ()) -> bool:
        """Whether the model writes into the node's memory, at or before `until`."""
        memory = memory_of(node)
        writes = (each for each in readers_of(memory) if self.is_write(each) and memory_of(first(each)) is memory)
        return any(each not in ignored and (until is None or not until < each) for each in writes)

    def is_ever_written(self, node: Node) -> bool:
        """As is_written(), but an input of the graph also counts if any values are copied back into it."""
        return self.is_written(node) or any(map(mutates, readers_of(memory_of(node))))

    def place_for(
        self, replaced: Collection[Node], operands: Collection[Node], results: Collection[Node], gone: Collection[Node]
    ) -> Node:
        """The node after which one call on `operands` can do the work of `replaced`. Raises NotFusable.

        `results` are the nodes that the call's outputs stand for, and `gone` those that it leaves unused.
        """
        steps = [node for node in replaced if not is_alias(node)]
        if len(set(map(self.span_of, steps))) > 1:
            raise NotFusable("a wait, a write, or a change of stream or memory pool lies between its steps")
        if not self._updates.isdisjoint(steps):
            raise NotFusable("one of its steps writes into an input of the graph")
        if any(alias in operands for result in results for alias in aliases_of(result)):
            raise NotFusable("one of its results is also one of its inputs")
        place: Node = max([min([node for node in steps if node in gone] or results).prev, *operands])
        if any(reader not in gone and not place < reader for result in results for reader in readers_of(result)):
            raise NotFusable("one of its results is needed before all of its inputs are ready")
        if any(self.is_written(node, until=place, ignored=gone) for node in operands):
            raise NotFusable("one of its inputs is overwritten before all of them are ready")
        return place


def drop_implied_dependencies(graph: Graph) -> None:
    """PyTorch has a wait depend on every earlier node of its stream, so that each would seem to be used elsewhere.

    Those that another of them reads need not be named.
    """
    for node in graph.nodes:
        if is_higher_order(node) and node.target.__name__ == "control_deps":
            named = set(node.args[0])
            node.update_arg(0, tuple(each for each in node.args[0] if named.isdisjoint(each.users) or is_effect(each)))
