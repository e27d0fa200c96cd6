"""Has a functional graph write in place again, for PyTorch's own kernels.

Where the model wrote into a tensor, the graph has a changed copy, and for a view a *scatter* that puts it back into a
copy of the whole. Any other op or call may write over an argument too, if that is spent.
"""

import functools
import operator
from collections.abc import Collection
from typing import Any

import torch
from torch.fx import Graph, Node, map_arg
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from fusejit import _calls
from fusejit._interop import torch_private, torch_state
from fusejit._interop.torch_state import run_on_fakes
from fusejit._names import IN_PLACE
from fusejit.torch._compile.fuser.memory import REUSED
from fusejit.torch._compile.graph.aliases import (
    is_alias,
    is_new_memory,
    is_plain,
    is_whole,
    memory_of,
    readers_of,
    same_place,
    show_the_same,
)
from fusejit.torch._compile.graph.effects import SCATTERS, context_of, is_higher_order, updates_of_inputs
from fusejit.torch._compile.graph.nodes import (
    PERMUTES,
    call_of,
    fake,
    first,
    is_tensor,
    name_of,
    same_sizes,
    same_strides,
    sole_user,
)

aten = torch.ops.aten

_ALWAYS_VIEWS = (*PERMUTES, "squeeze", "unsqueeze", "alias")


@functools.cache
def _in_place_form(op: Any) -> Any:
    """The op that takes the same arguments and writes its result over the first, if there is one."""

    def parameters(each: Any) -> list[tuple[str, str]]:
        return [(parameter.name, str(parameter.type)) for parameter in each._schema.arguments]

    forms = getattr(aten, op._schema.name.removeprefix("aten::") + "_", None) if op.namespace == "aten" else None
    candidates = [getattr(forms, name) for name in forms.overloads()] if forms and not op.is_view else []
    writing = [each for each in candidates if each._schema.is_mutable and torch.Tag.inplace_view not in each.tags]
    return next((each for each in writing if parameters(each) == parameters(op)), None)


def _on(op: Any, tensor: torch.Tensor, args: Any, kwargs: Any) -> torch.Tensor:
    args, kwargs = map_arg((args, kwargs), fake)
    return run_on_fakes(op, (tensor, *args), kwargs)  # type: ignore[no-any-return]


def _depends_on_data(node: Node) -> bool:
    """Whether one of the node's sizes or indices does, so that no trace can tell where its view lies."""
    values = [each.meta.get("val") for each in node.all_input_nodes]
    return bool(free_unbacked_symbols([each for each in values if isinstance(each, torch.Tensor | torch.SymInt)]))


def _way_back(value: Node, target: Node, *, is_update: bool) -> tuple[list[Node], Node] | None:
    """Takes `value` to lie where `target` does, and follows it through views and scatters until it is all the memory.

    Returns the nodes on the way, and a node that shows the memory as the last of them does. `is_update` says that the
    model wrote into an input here, so that later nodes were traced with the input's strides.
    """
    memory, way, place = memory_of(target), [value], fake(target)
    shown: Node | None = target  # a node that lies at `place`, if the graph has one
    while True:
        user = sole_user(way[-1])
        user = None if user and _depends_on_data(user) else user
        if user and user.target in SCATTERS and user.args[1] is way[-1] and memory_of(first(user)) is memory:
            if not same_place(place, _on(SCATTERS[user.target], fake(first(user)), user.args[2:], user.kwargs)):
                return None
            shown, place = first(user), fake(first(user))
        elif shown and is_whole(shown) and same_strides(fake(way[-1]), place) and not _is_put_back(way[-1], memory):
            return way, shown
        elif is_tensor(memory) and same_place(place, fake(memory)) and not _is_put_back(way[-1], memory):
            return (way, memory) if is_update or same_strides(fake(way[-1]), place) else None
        elif user and (name_of(user) in _ALWAYS_VIEWS or (is_update and user.target is aten.view.default)):
            # Only an input's strides are guarded. Where those of a traced result are wrong, view() would be a copy.
            shown, place = None, _on(user.target, place, user.args[1:], user.kwargs)
        else:
            return None
        way.append(user)


def _is_put_back(value: Node, memory: Node) -> bool:
    """Whether a view of the value is scattered into the memory."""
    return any(each.target in SCATTERS and memory_of(first(each)) is memory for each in readers_of(value))


class _Writer:
    def __init__(self, graph: Graph, only_for: Collection[str] | None) -> None:
        self._graph, self._updates, self._only_for = graph, updates_of_inputs(graph), only_for
        self._copies = graph.find_nodes(op="call_function", target=aten.copy_.default)
        self._updated_inputs = {memory_of(first(copy)) for copy in self._copies}
        self.copies_left: list[Node] = []

    def run(self) -> None:
        for node in list(self._graph.nodes):
            if node._erased or node.op != "call_function":
                continue
            if is_higher_order(node):
                self._unwrap(node)
            elif name_of(node) == "fusejit::run":
                self._reuse_inputs(node)
            elif name_of(node) == "fusejit::run_updating":
                self._write_over(node, dict(enumerate(node.args[3], 1)))
            elif node.target is aten._foreach_add.Scalar and self._only_updates_inputs(node):
                self._write_over(node, dict(enumerate(node.args[0])))
                node.target = aten._foreach_add_.Scalar
            elif name_of(node) not in ("", "getitem") and not self._write_over_first(node) and node.target in SCATTERS:
                self.copies_left.append(node)
        for copy in self._copies:
            target, value = copy.args[:2]
            if show_the_same(value, target):
                copy.replace_all_uses_with(target)
                self._graph.erase_node(copy)

    def _may_write(self, node: Node, target: Node, *, as_the_model: bool, way: Collection[Node] = ()) -> bool:
        """Whether nothing else needs the values in the target's memory. `way` only puts the new ones back."""
        memory = memory_of(target)
        readers = [each for each in readers_of(memory) if each not in way]
        if any(node < each and not self._copies_back(each, memory) for each in readers):
            return False
        if memory.op == "placeholder":
            return as_the_model and memory in self._updated_inputs
        if as_the_model:  # control_deps hands on its arguments, which may be the graph's inputs
            return memory.op == "call_function" and not any(
                "control_deps" in each.name for each in memory.all_input_nodes
            )
        if (
            self._only_for is not None
            and (calls := node.meta.get("source_fn_stack"))
            and calls[-1][0] not in self._only_for
        ):
            return False
        is_local = all(is_plain(each) and context_of(each) == context_of(node) for each in (memory, *readers))
        # The CPU may be ahead of a copy from its memory to the GPU.
        return is_local and is_new_memory(memory) and fake(memory).device.type == torch_state.GPU

    def _copies_back(self, node: Node, memory: Node) -> bool:
        return node in self._copies and memory_of(node.args[1]) is not memory  # type: ignore[arg-type]

    def _write_over_first(self, node: Node) -> bool:
        is_scatter = node.target in SCATTERS
        if not (is_scatter or _in_place_form(node.target)) or not is_tensor(node) or not is_tensor(node.args[0]):
            return False
        if is_scatter and _depends_on_data(node):
            return False
        target, value = first(node), node
        old = fake(target)
        if old.dtype != fake(node).dtype and name_of(cast := sole_user(node)) == "_to_copy":
            value = cast if old.is_floating_point() and fake(node).is_floating_point() else node  # type: ignore[assignment]
        new = fake(value)
        if (
            (old.dtype, old.device, old.layout) != (new.dtype, new.device, torch.strided)
            or old.is_conj()
            or old.is_neg()
        ):
            return False
        is_update = node in self._updates
        if not same_sizes(old.shape, new.shape) or not (found := _way_back(value, target, is_update=is_update)):
            return False
        way, whole = found
        is_partial = any(each.target in SCATTERS for each in way)
        as_the_model = is_update if memory_of(target).op == "placeholder" else is_partial
        if not _reads_once(node, target) or not self._may_write(node, target, as_the_model=as_the_model, way=way):
            return False

        way[-1].replace_all_uses_with(whole)
        for each in reversed([value, *way[1:]] if value is not node else way[1:]):
            self._erase(each)
        if is_scatter:
            with self._graph.inserting_before(node):
                view = self._graph.call_function(SCATTERS[node.target], (target, *node.args[2:]), node.kwargs)  # type: ignore[index]
            view.meta["val"] = _on(view.target, old, view.args[1:], view.kwargs)
            node.target, node.args, node.kwargs = aten.copy_.default, (view, node.args[1]), {}
        else:
            node.target = _in_place_form(node.target)
        return True

    def _erase(self, node: Node) -> None:
        """Erases the node, and the views that nothing else uses."""
        if node._erased:
            return
        views = [each for each in node.all_input_nodes if is_alias(each)]
        self._graph.erase_node(node)
        for view in views:
            if not view.users:
                self._erase(view)

    def _reuse_inputs(self, call: Node) -> None:
        """Marks the outputs that take the place of an input. Each of the others must have that one's shape, or x's."""
        (kind, arguments), values = call_of(call), call.meta["val"]
        sources: list[Any] = [
            arguments.get(IN_PLACE[kind].get(name, "")) for name in _calls.output_names(kind, arguments)
        ]
        models = [fake(each or arguments["x"]) for each in sources]
        if not all(same_sizes(model.shape, value.shape) for model, value in zip(models, values, strict=True)):
            return
        reused = [
            place
            for place, (source, value) in enumerate(zip(sources, values, strict=True))
            if source
            and fake(source).dtype == value.dtype
            and same_strides(fake(source), value)
            and is_whole(source)
            and _reads_once(call, source)
            and self._may_write(call, source, as_the_model=False)
        ]
        if reused:
            self._write_over(call, {place: sources[place] for place in reused})

    def _only_updates_inputs(self, node: Node) -> bool:
        """Whether each result of an op on a list of inputs is only copied back to its input."""
        inputs: Any = node.args[0]
        uses = {item.args[1]: [(each.target, first(each)) for each in item.users] for item in node.users}
        return len(set(inputs)) == len(inputs) and all(
            uses.get(place) == [(aten.copy_.default, each)] and self._may_write(node, each, as_the_model=True)
            for place, each in enumerate(inputs)
        )

    def _write_over(self, node: Node, sources: dict[Any, Node]) -> None:
        """Replaces each result whose key is in `sources` by that argument, over which the node now writes."""
        node.meta[REUSED] = list(sources)
        for item in list(node.users):
            if name_of(item) == "getitem" and item.args[1] in sources:
                item.replace_all_uses_with(sources[item.args[1]])
                self._graph.erase_node(item)

    def _unwrap(self, node: Node) -> None:
        """A custom op or a Triton kernel that writes is wrapped in an op that first copies what is written."""
        name, kwargs = node.target.__name__, node.kwargs  # type: ignore[union-attr]
        if "functional" not in name:
            return
        written: dict[Any, Any] = {}
        if name == "auto_functionalized_v2":
            bases = list(kwargs["_all_bases"])  # type: ignore[arg-type]
            written = dict(enumerate(bases, len(node.meta["val"]) - len(bases)))
        elif name == "triton_kernel_wrapper_functional" and not kwargs.get("tensor_bases"):
            written = {key: kwargs["kwargs"][key] for key in kwargs["tensors_to_clone"]}  # type: ignore[index,union-attr]
        if not written or not all(self._may_write(node, each, as_the_model=True) for each in written.values()):
            self.copies_left.append(node)
            return
        self._write_over(node, written)
        if name == "auto_functionalized_v2":
            node.target, node.args = torch_private.auto_functionalized_v2_dense, (*node.args, ())
        else:
            node.update_kwarg("tensors_to_clone", [])


def _reads_once(node: Node, argument: Node) -> bool:
    """Whether no other argument of the node shows the same memory."""
    memories: list[Node] = []
    map_arg((node.args, node.kwargs), lambda each: memories.append(memory_of(each)))
    return memories.count(memory_of(argument)) == 1


def calls_that_write(traced: Graph) -> frozenset[str]:
    """The names of the nodes of Dynamo's graph that assign to their first argument, or return that very tensor."""

    def writes(node: Node) -> bool:
        result, target = node.meta.get("example_value"), node.args[0] if node.args else None
        returns_it = isinstance(target, Node) and result is not None and result is target.meta.get("example_value")
        return returns_it or node.target is operator.setitem

    return frozenset(node.name for node in traced.nodes if writes(node))


def write_in_place(graph: Graph, only_for: Collection[str] | None = None) -> list[Node]:
    """Returns the model's writes that still copy the whole of a tensor. The graph must then run in its order.

    With `only_for`, from calls_that_write(), it writes only where eager PyTorch does.
    """
    writer = _Writer(graph, only_for)
    writer.run()
    return writer.copies_left
