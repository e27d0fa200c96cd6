"""The memory that a graph needs at the traced sizes, if its ops run in order and each tensor is freed after its use."""

import itertools
import math
from bisect import bisect_left
from collections.abc import Collection, Iterable

import torch
from torch.fx import Graph, Node

from fusejit._interop.torch_private import tree_leaves
from fusejit._interop.torch_state import size_seen
from fusejit.torch._compile.fuser.editor import IS_SMALL
from fusejit.torch._compile.graph.aliases import is_alias, memory_of, readers_of
from fusejit.torch._compile.graph.nodes import first, mutates, name_of

REUSED = "fusejit_reused"  # in a node's meta: the places of the results that the node writes over its arguments


def bytes_of(value: object) -> int:
    tensors = [each for each in tree_leaves(value) if isinstance(each, torch.Tensor)]
    return sum(math.prod(map(size_seen, each.shape)) * each.itemsize for each in tensors)


def _allocated(node: Node) -> int:
    if node.op != "call_function" or is_alias(node) or mutates(node) or node.meta.get(IS_SMALL):
        return 0
    return bytes_of(node.meta.get("val")) - bytes_of([node.meta["val"][place] for place in node.meta.get(REUSED, ())])


class Footprint:
    def __init__(self, graph: Graph) -> None:
        self._places = {node: place for place, node in enumerate(graph.nodes)}
        self.nodes = {node.name: node for node in graph.nodes}
        self._ends = dict(self._places)  # the last use of the memory that each node made
        for node, place in self._places.items():
            self._ends.update((memory_of(each), place) for each in node.all_input_nodes)
        changes = [0] * (len(self._places) + 1)
        for node, place in self._places.items():
            # Until its getitem, an item counts as a part of its tuple.
            start = self._ends[first(node)] + 1 if name_of(node) == "getitem" and not is_alias(node) else place
            if start <= self._ends[node]:
                changes[start] += (size := _allocated(node))
                changes[self._ends[node] + 1] -= size
        self._used = list(itertools.accumulate(changes))
        self.peak = max(self._used)

    def nodes_over(self, limit: int) -> list[Node]:
        return [node for node, place in self._places.items() if self._used[place] > limit]

    def alive_at(self, nodes: Iterable[Node]) -> list[Node]:
        """The nodes whose memory is in use while any of these runs."""
        places = [*sorted(self._places[node] for node in nodes), len(self._places)]
        starts = self._places.items()
        return [
            node
            for node, start in starts
            if places[bisect_left(places, start)] <= self._ends[node] and _allocated(node)
        ]

    def forget(self, node: Node) -> None:
        """For a node that will not run."""
        self._used[self._places[node]] = 0

    def keep_for(self, earlier: Node, later: Node, repeats: Collection[Node], limit: float) -> bool:
        """Counts `earlier` as kept until it takes the place of `later`, unless the graph would then pass `limit`.

        It pays for an argument that only `repeats` read after it, which need then not be kept.
        """
        spared = [
            memory
            for memory in set(map(memory_of, later.all_input_nodes))
            if memory < earlier and all(each in repeats or not earlier < each for each in readers_of(memory))
        ]
        waiting = slice(self._ends[earlier] + 1, self._places[later])
        growth = max(_allocated(earlier) - sum(map(_allocated, spared)), 0)
        if max(self._used[waiting], default=0) + growth > limit:
            return False
        self._used[waiting] = [used + growth for used in self._used[waiting]]
        self._ends[earlier] = max(self._ends[earlier], self._ends[later])
        return True
