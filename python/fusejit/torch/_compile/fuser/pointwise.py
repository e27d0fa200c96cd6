"""Makes a call of `pointwise` for a chain that no other call has taken."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.fx import Node

from fusejit._interop.torch_state import size_seen
from fusejit._names import OPERANDS
from fusejit.torch._compile.fuser.chains import Chain, Tracer, identity_of, is_operand
from fusejit.torch._compile.fuser.editor import Editor
from fusejit.torch._compile.graph.aliases import memory_of, readers_of
from fusejit.torch._compile.graph.nodes import NotFusable, arguments_of, fake, first, is_view, name_of, same
from fusejit.torch._compile.graph.values import Axes, Index, Run, Value, leaves, size_of
from fusejit.torch._compile.patterns.moves import moving_term
from fusejit.torch._compile.patterns.pointwise import pointwise_term
from fusejit.torch._compile.patterns.terms import Table, Term
from fusejit.torch._strides import packed_strides

_MOST_AXES = 8


def any_term(value: Value) -> Term | None:
    return pointwise_term(value) or moving_term(value)


def _tensor_of(leaf: Value | Table) -> Value:
    return leaf.value if isinstance(leaf, Table) else leaf


def nodes_read_by(chain: Chain) -> list[Node]:
    return [_tensor_of(each).node for each in chain.operands]


def _are_one_axis(chain: Chain, outer: Index, inner: Index) -> bool:
    """Whether all that the chain reads steps evenly from the inner index into the outer."""
    for strides in (_tensor_of(each).strides() for each in chain.operands):
        runs_on = strides.get(outer, 0) == strides.get(inner, 0) * size_seen(inner.size)
        if (outer in strides) != (inner in strides) or not runs_on:
            return False
    named = [leaves(run) for run in chain.runs_named() if {outer, inner} & {*leaves(run)}]
    return all((outer, inner) in itertools.pairwise(run) for run in named)


def fits(chain: Chain, axes: Axes) -> bool:
    """Whether one call can run the chain over these axes."""
    values = [each for each in chain.operands if isinstance(each, Value)]
    has_x = any(each.indices == chain.ends[0].indices for each in values)
    own_axes = max((len(each.axes) for each in chain.operands if isinstance(each, Table)), default=0)
    pairs = (pair for run in axes for pair in itertools.pairwise(leaves(run)))
    is_small = 0 < len(chain.operands) <= len(OPERANDS) + has_x and len(axes) + own_axes <= _MOST_AXES
    return is_small and all(_are_one_axis(chain, *pair) for pair in pairs)


def _convolves_channels_last(reader: Node, x: Node) -> bool:
    if name_of(reader) != "convolution" or first(reader) is not x or fake(x).ndim != 4:
        return False
    return all(same(fake(each).stride(1), 1) for each in (reader, arguments_of(reader)["weight"]))


def in_written_order(result: Value) -> Axes:
    """The result's axes as they should lie in memory. A convolution would copy its input into its own layout."""
    value, readers = fake(result.node), list(readers_of(result.node))
    is_channels_last = readers and all(_convolves_channels_last(each, result.node) for each in readers)
    strides = packed_strides(value.shape, (0, 2, 3, 1)) if is_channels_last else value.stride()
    order = sorted(range(value.ndim), key=lambda axis: (bool(result.axes[axis]), -size_seen(strides[axis])))
    return tuple(result.axes[axis] for axis in order) or ((),)


def _axes_for(chain: Chain) -> Axes:
    """The result's own, so that most tensors need no view, but cut wherever the chain's inputs require."""
    axes: list[Run] = []
    for run in in_written_order(chain.ends[0]):
        indices = leaves(run)
        axes.append(indices[:1])
        for outer, inner in itertools.pairwise(indices):
            axes += [(*axes.pop(), inner)] if _are_one_axis(chain, outer, inner) else [(inner,)]
    return tuple(axes if len(axes) <= _MOST_AXES // 2 else filter(None, axes)) or ((),)


def _in_axes(term: Term, axes: Axes) -> Any:
    """index(run) or size(run), from those of the call's axes."""
    places = {leaves(run)[0]: axis for axis, run in enumerate(axes) if run}
    own = [places[index] for index in leaves(term.arguments[0]) if index in places]
    total: Any = Term(term.function, own[0]) if own else Term("int64", int(term.function == "size"))
    for axis in own[1:]:
        total *= Term("size", axis)
        total = total + Term("index", axis) if term.function == "index" else total
    return total


def _arranged(editor: Editor, leaf: Value | Table, axes: Axes) -> Node:
    own = [leaf.value.axes[axis] for axis in leaf.axes] if isinstance(leaf, Table) else []
    return editor.arranged(_tensor_of(leaf), (*own, *axes))


def _choice_of_x(chain: Chain, dtype: torch.dtype) -> Value | None:
    """y may take x's place, so x is best a result of the graph's that has y's dtype."""
    whole = [each for each in chain.operands if isinstance(each, Value) and each.indices == chain.ends[0].indices]

    def merit(value: Value) -> tuple[bool, ...]:
        memory = memory_of(value.node)
        is_spent = memory.op != "placeholder" and chain.owned.issuperset(readers_of(memory))
        return fake(value.node).dtype == dtype, is_spent

    return max(whole, key=merit, default=None)


def arguments_for(editor: Editor, chain: Chain, axes: Axes, dtype: torch.dtype) -> dict[str, Any]:
    """Of the call that fits() allows, with a y of this dtype."""
    x, last = _choice_of_x(chain, dtype), frozenset(leaves(axes[-1]))
    others = [each for each in chain.operands if each is not x]
    names = {identity_of(each): name for each, name in zip(others, OPERANDS, strict=False)}
    arguments: dict[str, Any] = {names[identity_of(each)]: _arranged(editor, each, axes) for each in others}
    if x is None:  # a view that the kernel does not read gives the shape
        shape = [editor.size(size_of(run)) for run in axes]
        arguments["x"] = editor.add(torch.ops.aten.as_strided.default, arguments["in1"], shape, [0] * len(shape))
    else:
        arguments["x"], names[identity_of(x)] = _arranged(editor, x, axes), "x"

    def kind_of(indices: frozenset[Index]) -> str:
        return "per_row" if not last & indices else ("full" if indices >= chain.ends[0].indices else "broadcast")

    def name_of_leaf(leaf: Any) -> Any:
        return _in_axes(leaf, axes) if isinstance(leaf, Term) else names[identity_of(leaf)]

    own = () if editor.executor.keeps_roundings else (dtype,)
    arguments["expression"] = chain.text(name_of_leaf, dtype, own)
    return arguments | ({"operand_kinds": [kind_of(_tensor_of(each).indices) for each in others]} if others else {})


def _updates_part_of(editor: Editor, node: Node, operands: Sequence[Node]) -> bool:
    """As in `x[:, :n] += y`, which PyTorch's kernel does in place."""
    targets = {memory_of(first(each)) for each in readers_of(node) if editor.effects.is_write(each)} - {node}
    return not targets.isdisjoint(map(memory_of, operands))


def _chains_ending_in(editor: Editor, node: Node) -> Iterator[tuple[Chain, Axes]]:
    if is_operand(node) and not is_view(node) and node.users:
        for chain in Tracer(editor, any_term, node).chains(Value.of(node)):
            if chain.ops and fits(chain, axes := _axes_for(chain)):
                yield chain, axes


def call_pointwise(editor: Editor, node: Node) -> None:
    for chain, axes in _chains_ending_in(editor, node):
        if _updates_part_of(editor, node, operands := nodes_read_by(chain)):
            return
        try:
            with editor.working_at(editor.effects.place_for(chain.nodes, operands, [node], chain.owned), like=node):
                (y,) = editor.run("pointwise", arguments_for(editor, chain, axes, fake(node).dtype))
                return editor.replace({node: editor.arranged(Value(y, axes), chain.ends[0].axes)})
        except NotFusable:
            editor.erase_leftovers()
