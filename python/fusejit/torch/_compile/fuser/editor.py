"""Changes to a graph that keep it in order, with every node's fake tensor up to date."""

import contextlib
import functools
import heapq
import operator
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node, map_arg

from fusejit._interop.torch_private import tree_leaves
from fusejit._interop.torch_state import run_on_fakes, size_seen
from fusejit._names import CACHES, INPUTS, NUMBERS
from fusejit.torch._compile.fuser.executor import Executor
from fusejit.torch._compile.fuser.verdict import check_with_library
from fusejit.torch._compile.graph.aliases import aliases_of, is_plain, memory_of, share_memory
from fusejit.torch._compile.graph.effects import Effects, context_meta
from fusejit.torch._compile.graph.nodes import (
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
)
from fusejit.torch._compile.graph.values import Axes, Value, leaves, size_of
from fusejit.torch._ops.signature import encode
from fusejit.torch._ops.updating_op import run_updating
from fusejit.torch._strides import memory_order

aten = torch.ops.aten

# Keys of a new node's meta.
MADE_FOR = "fusejit_made_for"  # the names of the anchors whose calls need the node
IS_SMALL = "fusejit_is_small"  # the node is a form of a parameter or a table
IS_SHARED = "fusejit_is_shared"  # the node also stands for a later one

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


def _is_attention_on_rows(node: Node, values: dict[Node, Any]) -> bool:
    heads = [values[each] for each in node.args[:3] if each in values]  # type: ignore[index]
    return (
        name_of(node).startswith("_scaled_dot_product")
        and not any(each in values for each in (*node.args[3:], *node.kwargs.values()) if isinstance(each, Node))
        and all(same(head.stride(-1), 1) for head in heads)
    )


def _viewed(value: torch.Tensor, shape: Sequence[Size]) -> torch.Tensor | None:
    """None where that takes a copy."""
    result: torch.Tensor = run_on_fakes(aten.reshape.default, (value, shape), {})
    return result if share_memory(result, value) else None


def _keeps_strides(before: Any, after: Any) -> bool:
    pairs = zip(tree_leaves(before), tree_leaves(after), strict=False)
    return all(same_strides(old, new) for old, new in pairs if isinstance(old, torch.Tensor))


def checked_call(kind: str, arguments: dict[str, Any], **written: torch.Tensor) -> tuple[Any, ...]:
    """The signature, the inputs and the numbers of a call that a launch would take."""
    tensors = {name: arguments[name] for name in INPUTS if name in arguments}
    numbers = {name: float(arguments[name]) for name in sorted(NUMBERS & arguments.keys())}
    options = {name: arguments[name] for name in sorted(arguments.keys() - tensors.keys() - NUMBERS)}
    check_with_library(kind, options | numbers | {name: fake(node) for name, node in tensors.items()} | written)
    return encode(kind, [*tensors, *written], list(numbers), options), list(tensors.values()), list(numbers.values())


class Editor:
    """If a method raises, the graph computes what it did before."""

    def __init__(self, graph: Graph, executor: Executor, left_out: Collection[str]) -> None:
        """`left_out` names the anchors whose calls an earlier attempt found to need too much memory."""
        self.graph, self.executor, self.effects, self._left_out = graph, executor, Effects(graph), left_out
        self.anchor = ""  # the name of the node whose call is being made
        self._inputs: list[Node] = [node for node in graph.nodes if node.op == "placeholder"]
        self._shared: dict[tuple[Any, ...], Node] = {}
        self._added: list[Node] = []
        self._last: Node | None = None  # after which the next node that does work goes
        self._like: Node | None = None
        self._meta: dict[str, Any] = {}

    @contextlib.contextmanager
    def working_at(self, place: Node, *, like: Node) -> Iterator[None]:
        """New nodes that read memory follow `place`. They get the stream, the pool and the module of `like`."""
        if self.anchor in self._left_out:
            raise NotFusable("it would need more memory than PyTorch's ops")
        self._last, self._like = max([place, *self._inputs[-1:]]), like
        self._meta = context_meta(like)
        self._meta |= {"nn_module_stack": like.meta["nn_module_stack"]} if "nn_module_stack" in like.meta else {}
        self._meta |= {MADE_FOR: like.meta.get(MADE_FOR, frozenset()) | {self.anchor}} if self.anchor else {}
        try:
            yield
        finally:
            self._last = self._like = None

    @contextlib.contextmanager
    def making_small_tensors(self, are_small: bool = True) -> Iterator[None]:
        """Within the block, an equal call gives the same node. So what every layer needs is computed once."""
        outer, self._meta = self._meta, self._meta | {IS_SMALL: are_small}
        try:
            yield
        finally:
            self._meta = outer

    def add(self, op: Any, *args: Any, **kwargs: Any) -> Node:
        """A view or a size comes right after its last argument, and is made once. Other ops need working_at()."""
        nodes = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Node)]
        after, does_work = max(nodes + self._inputs[-1:]), hasattr(op, "is_view") and not op.is_view
        key: tuple[Any, ...] = (op, repr((args, kwargs)))
        if does_work:
            assert self._last is not None and self._like is not None
            after, key = max(after, self._last), (*key, self.effects.span_of(self._like))
        is_shared = not does_work or self._meta.get(IS_SMALL)
        if not is_shared or (node := self._shared.get(key)) is None or node._erased:
            value = run_on_fakes(op, *map_arg((args, kwargs), fake))
            with self.graph.inserting_after(after):
                node = self.graph.call_function(op, args, kwargs)
            node.meta = {**(self._meta if does_work else context_meta(nodes[0])), "val": value}
            self._added.append(node)
            self._shared |= {key: node} if is_shared else {}
        elif after < node:
            after.append(node)
        if does_work:
            self._last = max(after, node)
        return node

    def run(self, kind: str, arguments: dict[str, Any]) -> list[Node]:
        """The outputs of a new fusejit::run. Raises NotFusable if a launch would refuse the call."""
        return self._outputs_of(self.add(torch.ops.fusejit.run.default, *checked_call(kind, arguments)))

    def run_updating(
        self, kind: str, arguments: dict[str, Any], caches: Sequence[Node], order: list[int]
    ) -> list[Node]:
        """As run(), for y and the new values of k_cache and v_cache. `order` permutes those into the op's axes."""
        views = [run_on_fakes(aten.permute.default, (fake(cache), order), {}) for cache in caches]
        inputs = checked_call(kind, arguments, **dict(zip(CACHES, views, strict=True)))
        return self._outputs_of(self.add(run_updating, *inputs, list(caches), order))

    def _outputs_of(self, call: Node) -> list[Node]:
        results = [self.add(operator.getitem, call, place) for place in range(len(call.meta["val"]))]
        self._last = max(results)
        return results

    def hoisted(self, node: Node) -> Node:
        """Moves a view, and those that it is made from, to just after their arguments."""
        if is_view(node):
            after = max([*map(self.hoisted, node.all_input_nodes), *self._inputs[-1:]])
            if after.next is not node:
                after.append(node)
        return node

    def cast(self, node: Node, dtype: torch.dtype) -> Node:
        if fake(node).dtype == dtype:
            return node
        if self.executor.fuses_the_rest:  # which only takes the ops that its decompositions leave
            return self.add(torch.ops.prims.convert_element_type.default, node, dtype)
        return self.add(aten._to_copy.default, node, dtype=dtype)

    def packed(self, node: Node) -> Node:
        return self.add(aten.clone.default, node, memory_format=torch.contiguous_format)

    def sliced(self, node: Node, axis: int, start: int, length: int, step: int = 1) -> Node:
        if same(fake(node).shape[axis], length):
            return node
        return self.add(aten.slice.Tensor, node, axis, start, start + (length - 1) * step + 1, step)

    def permuted(self, node: Node, order: Sequence[int]) -> Node:
        return node if list(order) == sorted(order) else self.add(aten.permute.default, node, list(order))

    def reshaped(self, node: Node, shape: Sequence[Size]) -> Node:
        if same_sizes(fake(node).shape, shape):
            return node
        sizes = [*map(self.size, shape)]
        return self.add(aten.view.default, self.packed(node) if _viewed(fake(node), shape) is None else node, sizes)

    def expanded(self, node: Node, shape: Sequence[Size]) -> Node:
        if same_sizes(fake(node).shape, shape):
            return node
        return self.add(aten.expand.default, node, [*map(self.size, shape)])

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
        return functools.reduce(lambda a, b: self.add(op, a, b), map(self._computed, expression.args))

    def replace(self, replacements: Mapping[Node, Node]) -> None:
        """Puts each new node in an old one's place. Every user of that but its views must come after the new one.

        If a new node has other strides, they flow on to later nodes. Where one of those cannot take them, as the
        graph's output cannot, it is copied into the old order.
        """
        for old in sorted(replacements, reverse=True):
            new = replacements[old]
            if (changes := self._restrided(old, fake(new))) is None:
                new = self._in_order_of(fake(old), new)
            for node, value in (changes or {}).items():
                node.meta["val"] = value
            for view in sorted(aliases_of(old)[1:], reverse=True):
                if view < new:
                    new.append(view)
            memory_of(new).meta |= {IS_SHARED: True} if IS_SHARED in old.meta else {}
            old.replace_all_uses_with(new)
        self.erase([*replacements, *replacements.values()])

    def replace_by_copy(self, node: Node) -> Node:
        """Has all users read a packed copy, which it returns. Raises NotFusable unless they can take its strides."""
        users, copy = list(node.users), self.packed(node)
        if (changes := self._restrided(node, fake(copy))) is None:
            raise NotFusable("a later step depends on its strides")
        for each, value in changes.items():
            each.meta["val"] = value
        node.replace_all_uses_with(copy, users.__contains__)
        return copy

    def _in_order_of(self, old: torch.Tensor, new: Node) -> Node:
        order = memory_order(*([*map(size_seen, sizes)] for sizes in (old.shape, old.stride())))
        return self.permuted(self.packed(self.permuted(new, order)), [order.index(i) for i in range(len(order))])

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
            arguments: Any = map_arg((node.args, node.kwargs), lambda each: values.get(each, each.meta.get("val")))
            is_reshape = name_of(node) in ("view", "_unsafe_view")
            changes[node] = _viewed(*arguments[0]) if is_reshape else run_on_fakes(node.target, *arguments)
            if changes[node] is None:
                return None
            if not _keeps_strides(node.meta.get("val"), changes[node]):
                values[node] = changes[node]
                for user in node.users:
                    heapq.heappush(waiting, user)
        return changes

    def erase_leftovers(self) -> None:
        """The nodes that were added for a call that was not made."""
        added, self._added = self._added, []
        self.erase(added)

    def erase_replaced(self, node: Node) -> None:
        """As erase(), for an op that counts as having effects, though the caller knows that it has none."""
        inputs = node.all_input_nodes
        self.erase(list(node.users))
        self.graph.erase_node(node)
        self.erase(inputs)

    def erase(self, nodes: Iterable[Node]) -> None:
        """Erases those of the nodes that nothing uses, and whatever only they used."""
        waiting = list(nodes)
        while waiting:
            node = waiting.pop()
            if node.op == "call_function" and not node._erased and not node.users and not _has_effects(node):
                waiting += node.all_input_nodes
                self.graph.erase_node(node)


def _has_effects(node: Node) -> bool:
    is_checked = name_of(node).startswith(("_assert", "_linalg_check", "sym_constrain"))
    return not is_plain(node) or is_checked or node.is_impure()
