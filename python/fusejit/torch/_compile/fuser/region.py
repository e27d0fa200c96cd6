"""A part of the graph that one call would replace."""

import dataclasses
import heapq
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch.fx import Node

from fusejit.torch._compile.graph.aliases import is_alias, memory_of, readers_of
from fusejit.torch._compile.graph.nodes import (
    NotFusable,
    is_copy,
    is_known,
    is_read_whole,
    is_view,
    kind_of,
    name_of,
    reachable,
)
from fusejit.torch._compile.graph.values import Index, Run, Value, leaves


@dataclasses.dataclass(frozen=True)
class Region:
    """The tensors and options have the names of docs/ops.md. A step makes a larger region from a smaller one."""

    kind: str
    channels: Run  # of y: what a norm reduces, or a group norm's channels
    inputs: Mapping[str, Value]
    outputs: Mapping[str, Value]
    options: Mapping[str, Any]

    samples: Run = ()  # of a group norm
    pairs: Run = ()  # with `gated`: an index of size 2, which x has and y lacks
    factor: float = 1  # multiplies the weight
    sum_dtype: torch.dtype | None = None  # in which the graph adds the residual
    expressed: frozenset[Node] = frozenset()  # the nodes that `before` and `after` compute, with their own roundings
    # For each step after which the op rounds, the nodes that hold the graph's value there.
    rounded: Mapping[str, Collection[Node]] = dataclasses.field(default_factory=dict)

    @property
    def x(self) -> Value:
        return self.inputs["x"]

    @property
    def y(self) -> Value:
        return self.outputs["y"]

    @property
    def channel_indices(self) -> frozenset[Index]:
        return frozenset(leaves(self.channels))

    @property
    def x_channels(self) -> Run:
        is_interleaved = self.options.get("gate_layout") == "interleaved"
        return self.channels + self.pairs if is_interleaved else self.pairs + self.channels

    @property
    def operands(self) -> list[Node]:
        return [value.node for value in self.inputs.values()]

    @property
    def results(self) -> list[Node]:
        return [value.node for value in self.outputs.values()]

    def has(self, *names: str) -> bool:
        """Whether the region has any of these tensors or options."""
        return any(name in each for each in (self.inputs, self.outputs, self.options) for name in names)

    def is_norm_of_products(self) -> bool:
        """Whether only calls of `linear` read this norm. They can take it, and then it needs no kernel."""
        return self.kind in ("rms_norm", "layer_norm") and {*map(kind_of, readers_of(self.y.node))} == {"linear"}

    def reading(self, **inputs: Value) -> "Region":
        return dataclasses.replace(self, inputs={**self.inputs, **{n: v.uncopied() for n, v in inputs.items()}})

    def writing(self, **outputs: Value) -> "Region":
        return dataclasses.replace(self, outputs={**self.outputs, **outputs})

    def given(self, **options: Any) -> "Region":
        return dataclasses.replace(self, options={**self.options, **options})

    def rounding(self, step: str, forms: Collection[Value]) -> "Region":
        return dataclasses.replace(self, rounded={**self.rounded, step: [form.node for form in forms]})

    def replaced(self) -> list[Node]:
        """The nodes whose work the call does. Some may stay for other readers, as a cast that the call reads past."""
        read, found = set(map(memory_of, self.operands)), dict[Node, None]()

        def earlier(node: Node) -> list[Node]:
            steps = (each for each in node.all_input_nodes if is_known(each) or each in self.expressed)
            return [each for each in steps if memory_of(each) not in read]

        for result in self.results:
            found |= dict.fromkeys(reachable(result, earlier))
        return list(found)

    def absorbed(self) -> set[Node]:
        """The nodes that the call would leave unused."""
        operands, gone = set(self.operands), set(self.results)
        waiting = [_Latest(each) for node in gone for each in node.all_input_nodes]
        heapq.heapify(waiting)
        while waiting:
            node = heapq.heappop(waiting).node
            is_own = node.op == "call_function" and node not in operands and node not in gone
            if is_own and all(user in gone or (name_of(user) == "getitem" and not user.users) for user in node.users):
                gone.add(node)
                for each in node.all_input_nodes:
                    heapq.heappush(waiting, _Latest(each))
        return gone

    def check_steps(self, replaced: Collection[Node], gone: Collection[Node]) -> None:
        """Refuses a call whose work would also be done outside it, or that would ignore an argument of an op."""
        operands = set(self.operands)
        for node in sorted({each for absorbed in gone for each in absorbed.all_input_nodes} - {*gone} - operands):
            if self._is_computed_from_x(node, operands):
                raise NotFusable(f"the result of its {_arithmetic_in(node)} is also used elsewhere")
        for node in replaced:
            if not is_read_whole(node) and node not in self.expressed:
                raise NotFusable(f"its {name_of(node)} has an argument that no op takes")

    def _is_computed_from_x(self, node: Node, operands: set[Node]) -> bool:
        x, stored = self.x.node, {self.x.node, *self.results}
        while node not in stored and (is_view(node) or is_copy(node)):
            node = node.all_input_nodes[0]
        sources = reachable(node, lambda each: each.all_input_nodes if x < each and each not in operands else ())
        return node not in stored and x in sources


@dataclasses.dataclass
class _Latest:
    """Makes a heap give the last node first."""

    node: Node

    def __lt__(self, other: "_Latest") -> bool:
        return bool(other.node < self.node)


def _arithmetic_in(node: Node) -> str:
    while is_alias(node) or is_copy(node) or name_of(node) == "getitem":
        node = node.all_input_nodes[0]
    return name_of(node).removeprefix("native_")
