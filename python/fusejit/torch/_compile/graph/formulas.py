"""What the nodes after one tensor compute from it, as exact algebra."""

from collections.abc import Iterable

from torch.fx import Node

from fusejit.torch._compile.graph.nodes import (
    arguments_of,
    fake,
    first,
    is_copy,
    is_read_whole,
    is_tensor,
    is_view,
    name_of,
    original,
    same,
    same_sizes,
)
from fusejit.torch._compile.graph.values import Run, Value, leaves
from fusejit.torch._recognize.algebra import Expression, Row, Unproven, X
from fusejit.torch._recognize.operations import ELEMENTWISE, REDUCTIONS, Contents, evaluate

_MOST_TERMS = 8


def is_pointwise_step(node: Node) -> bool:
    return is_copy(node) or (name_of(node) in ELEMENTWISE and is_read_whole(node))


def is_step(node: Node) -> bool:
    """Whether the algebra may know the node's op."""
    reduction = first(node) if name_of(node) == "getitem" else node
    return is_pointwise_step(node) or is_view(node) or (name_of(reduction) in REDUCTIONS and is_read_whole(reduction))


class Formulas:
    """Of the nodes that follow() is given. Any other, and one that the algebra cannot take, is an unknown tensor.

    With `channels`, which a reduction must cover, an unknown tensor that broadcasts to the source is a Row of its own.
    """

    def __init__(self, source: Value, channels: Run | None = None, formula: Expression = X) -> None:
        self._source, self._channels = source, channels
        self.known: dict[Node, tuple[Value, Expression]] = {source.node: (source, formula)}
        self.failures: dict[Node, Unproven] = {}

    def follow(self, nodes: Iterable[Node]) -> "Formulas":
        for node in sorted(set(nodes) - self.known.keys() - self.failures.keys()):
            maker = first(node) if name_of(node) == "getitem" else node
            if is_tensor(node) and is_step(node) and any(each in self.known for each in maker.all_input_nodes):
                try:
                    self.known[node] = self._evaluate(node, maker)
                except Unproven as failure:
                    self.failures[node] = failure
        return self

    def of(self, node: Node) -> Expression | None:
        """None unless each of the node's values lies where the source has its own."""
        if node not in self.known or not same_sizes(fake(node).shape, fake(self._source.node).shape):
            return None
        value, formula = self.known[node]
        return formula if [*map(leaves, value.axes)] == [*map(leaves, self._source.axes)] else None

    def _evaluate(self, node: Node, maker: Node) -> tuple[Value, Expression]:
        if is_copy(node) or is_view(node):
            value, formula = self.known[first(maker)]
            if is_copy(node) or name_of(node) == "expand":
                return Value(node, ((),) * (fake(node).ndim - len(value.axes)) + value.axes), formula
            if view := value.after_view(node):
                return view, formula
            raise Unproven("takes a slice, or a view that cuts across axes")
        given = {name: self._contents(each) if is_tensor(each) else each for name, each in arguments_of(maker).items()}
        results = evaluate(name_of(maker), given, leaves(self._channels or ()))
        formula, axes = results[0 if maker is node else node.args[1]]  # type: ignore[index]
        if len(formula.terms) > _MOST_TERMS:
            raise Unproven("computes more than a norm")
        return Value(node, tuple(axes)), formula  # type: ignore[arg-type]

    def _contents(self, node: Node) -> Contents:
        shape, full = fake(node).shape, fake(self._source.node).shape
        if node in self.known:
            value, formula = self.known[node]
        elif (
            self._channels is not None
            and len(shape) <= len(full)
            and all(same(size, 1) or same(size, most) for size, most in zip(shape[::-1], full[::-1], strict=False))
        ):
            value, formula = self._source.operand(node), Expression.of(Row(original(node)))
        else:
            raise Unproven("uses another tensor")
        return Contents(formula, [*map(leaves, value.axes)], shape)
