"""Changes to a graph that keep it in order, with every node's fake tensor up to date."""

import functools
import heapq
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node, map_arg
from torch.utils._pytree import tree_leaves

from fusejit._names import INPUTS, NUMBERS
from fusejit._torch_state import run_on_fakes
from fusejit.torch import _signature
from fusejit.torch._custom_op import size_seen
from fusejit.torch._fuser.nodes import (
    COPIES,
    FUSED_CALLS,
    NotFusable,
    Size,
    fake,
    has_tag,
    is_view,
    name_of,
    same,
    same_sizes,
    same_strides,
    views_of,
)
from fusejit.torch._fuser.values import Axes, Value, leaves, size_of
from fusejit.torch._strides import memory_order

aten = torch.ops.aten

# Beside views and elementwise ops, these give the same values for any strides of their inputs.
_TAKING_ANY_STRIDES = (
    *COPIES,
    *("mm", "addmm", "bmm", "baddbmm", "convolution", "cat", "stack", "constant_pad_nd", "_unsafe_index", "roll"),
    *("mean", "sum", "amax", "var", "var_mean", "linalg_vector_norm", "_softmax", "silu", "gelu", "getitem"),
    *("avg_pool2d", "_adaptive_avg_pool2d", "max_pool2d_with_indices", "_low_memory_max_pool_with_offsets"),
    *("native_layer_norm", "_fused_rms_norm", "index_copy", "index_put"),
    *FUSED_CALLS,
    "fusejit::interpolate",
)
# By their names in SymPy.
_SIZE_OPS = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Pow": operator.pow,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
}


def takes_any_strides(node: Node) -> bool:
    is_elementwise = has_tag(node, torch.Tag.pointwise) and not has_tag(node, torch.Tag.nondeterministic_seeded)
    return is_view(node) or is_elementwise or name_of(node) in _TAKING_ANY_STRIDES


def reads_only_values(node: Node) -> bool:
    """Whether it makes no difference to the node which memory its inputs lie in."""
    return takes_any_strides(node) or name_of(node).startswith("_scaled_")


def _is_attention_on_rows(node: Node, values: dict[Node, Any]) -> bool:
    heads = [values[each] for each in node.args[:3] if each in values]  # type: ignore[index]
    return (
        name_of(node).startswith("_scaled_dot_product")
        and not any(each in values for each in (*node.args[3:], *node.kwargs.values()) if isinstance(each, Node))
        and all(same(head.stride(-1), 1) for head in heads)
    )


def _reshaping(node: Node) -> Any:
    """The node's op, except that a view of other strides may need a copy."""
    return aten.reshape.default if node.target in (aten.view.default, aten._unsafe_view.default) else node.target


def _keeps_strides(before: Any, after: Any) -> bool:
    pairs = zip(tree_leaves(before), tree_leaves(after), strict=False)
    return all(same_strides(old, new) for old, new in pairs if isinstance(old, torch.Tensor))


class Editor:
    def __init__(self, graph: Graph, *, for_inductor: bool) -> None:
        self.graph, self._for_inductor = graph, for_inductor
        self._inputs: list[Node] = [node for node in graph.nodes if node.op == "placeholder"]
        self._made: dict[tuple[Any, str], Node] = {}

    def add(self, op: Any, *args: Any, **kwargs: Any) -> Node:
        """A new node, which comes right after its last argument."""
        nodes = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Node)]
        value = run_on_fakes(op, *map_arg((args, kwargs), fake))
        with self.graph.inserting_after(max([*nodes, self._inputs[-1]])):
            node = self.graph.call_function(op, args, kwargs)
        node.meta["val"] = value
        return node

    def shared(self, op: Any, *args: Any, **kwargs: Any) -> Node:
        """As add(), but an equal call gives the same node. So what every layer needs is computed once."""
        node = self._made.get(key := (op, repr((args, kwargs))))
        if node is None or node._erased:
            node = self._made[key] = self.add(op, *args, **kwargs)
        return node

    def run(self, kind: str, arguments: dict[str, Any], like: Node) -> list[Node]:
        """The outputs of a new fusejit::run. It takes its place in the model from `like`."""
        tensors = {name: arguments[name] for name in INPUTS if name in arguments}
        numbers = {name: float(arguments[name]) for name in sorted(NUMBERS & arguments.keys())}
        options = {name: arguments[name] for name in sorted(arguments.keys() - tensors.keys() - NUMBERS)}
        signature = _signature.encode(kind, list(tensors), list(numbers), options)
        call = self.add(torch.ops.fusejit.run.default, signature, list(tensors.values()), list(numbers.values()))
        call.meta["nn_module_stack"] = like.meta.get("nn_module_stack", {})
        return [self.add(operator.getitem, call, place) for place in range(len(call.meta["val"]))]

    def cast(self, node: Node, dtype: torch.dtype) -> Node:
        if fake(node).dtype == dtype:
            return node
        if self._for_inductor:  # which only takes the ops that its decompositions leave
            return self.shared(torch.ops.prims.convert_element_type.default, node, dtype)
        return self.shared(aten._to_copy.default, node, dtype=dtype)

    def packed(self, node: Node) -> Node:
        return self.shared(aten.clone.default, node, memory_format=torch.contiguous_format)

    def sliced(self, node: Node, axis: int, start: int, length: int, step: int = 1) -> Node:
        if same(fake(node).shape[axis], length):
            return node
        return self.shared(aten.slice.Tensor, node, axis, start, start + (length - 1) * step + 1, step)

    def permuted(self, node: Node, order: Sequence[int]) -> Node:
        return node if list(order) == sorted(order) else self.shared(aten.permute.default, node, list(order))

    def reshaped(self, node: Node, shape: Sequence[Size]) -> Node:
        if same_sizes(fake(node).shape, shape):
            return node
        return self.shared(aten.reshape.default, node, [*map(self.size, shape)])

    def expanded(self, node: Node, shape: Sequence[Size]) -> Node:
        if same_sizes(fake(node).shape, shape):
            return node
        return self.shared(aten.expand.default, node, [*map(self.size, shape)])

    def arranged(self, value: Value, axes: Axes) -> Node:
        """The value's tensor with these axes, each of which has all of its indices in the value or none."""
        own, present = leaves(*value.axes), value.indices
        node, wanted = value.node, [index for index in leaves(*axes) if index in present]
        if list(own) != wanted:
            node = self.reshaped(node, [index.size for index in own])
            node = self.permuted(node, [own.index(index) for index in wanted])
        return self.reshaped(node, [size_of(run) if present.issuperset(leaves(run)) else 1 for run in axes])

    def size(self, size: Size) -> Node | int:
        """As an argument of a node. One that varies is computed from the graph's inputs."""
        return size if isinstance(size, int) else self._computed(size.node.expr)

    def _computed(self, expression: Any) -> Node | int:
        if expression.is_Integer:
            return int(expression)
        for node in self._inputs:
            if isinstance(value := node.meta.get("val"), torch.SymInt) and value.node.expr == expression:
                return node
        if (op := _SIZE_OPS.get(type(expression).__name__)) is None:
            raise NotFusable("it needs a size that does not follow from the graph's inputs")
        return functools.reduce(lambda a, b: self.shared(op, a, b), map(self._computed, expression.args))

    def replace(self, old: Node, new: Node) -> None:
        """Every user of `old` but its views must come after `new`.

        If `new` has other strides, they flow on to later nodes. Where one of those cannot take them, as the graph's
        output cannot, `new` is copied into the old order.
        """
        if (changes := self._restrided(old, fake(new))) is None:
            order = memory_order(*([*map(size_seen, sizes)] for sizes in (fake(old).shape, fake(old).stride())))
            new = self.permuted(self.packed(self.permuted(new, order)), [order.index(i) for i in range(len(order))])
        for node, value in (changes or {}).items():
            node.target, node.meta["val"] = _reshaping(node), value
        for view in sorted(views_of(old)[1:], reverse=True):
            if view < new:
                new.append(view)
        old.replace_all_uses_with(new)

    def _restrided(self, start: Node, value: torch.Tensor) -> dict[Node, Any] | None:
        """The new values of the nodes that would see other strides. None if one of them cannot take that."""
        values: dict[Node, Any] = {} if same_strides(fake(start), value) else {start: value}
        changes: dict[Node, Any] = {}
        waiting = sorted(start.users) if values else []
        while waiting:
            if (node := heapq.heappop(waiting)) in changes:
                continue
            if not (takes_any_strides(node) or _is_attention_on_rows(node, values)):
                return None
            args, kwargs = map_arg((node.args, node.kwargs), lambda each: values.get(each, each.meta.get("val")))
            changes[node] = run_on_fakes(_reshaping(node), args, kwargs)
            if not _keeps_strides(node.meta.get("val"), changes[node]):
                values[node] = changes[node]
                for user in node.users:
                    heapq.heappush(waiting, user)
        return changes

    def erase(self, nodes: Iterable[Node]) -> None:
        """Erases those of the nodes that nothing uses, and whatever only they used."""
        waiting = list(nodes)
        while waiting:
            node = waiting.pop()
            if node.op == "call_function" and not node._erased and not node.users and not _has_effects(node):
                waiting += node.all_input_nodes
                self.graph.erase_node(node)


def _has_effects(node: Node) -> bool:
    is_ours = name_of(node) in FUSED_CALLS
    return not is_ours and (node.is_impure() or "::" in name_of(node) or not name_of(node))
