"""A chain, which becomes an expression: pointwise ops that end in one tensor, with no other result that is needed."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node

from fusejit._interop import torch_state
from fusejit._interop.torch_state import size_seen
from fusejit.torch._compile.fuser.editor import IS_SMALL, Editor
from fusejit.torch._compile.graph.nodes import (
    LEFT_OUT,
    fake,
    first,
    is_copy,
    is_exact_copy,
    is_tensor,
    is_view,
    name_of,
    same_sizes,
)
from fusejit.torch._compile.graph.values import Run, Value, leaves
from fusejit.torch._compile.patterns.terms import DTYPES, Table, Term, cast, read

_MOST_OPS = 48
# Too slow to work out again for each place that a value is broadcast to.
_COSTLY = {"pow", "exp", "exp2", "expm1", "erf", "log", "log2", "log10", "log1p", "sin", "cos", "tanh", "atan"}
_COSTLY |= {"at", "sigmoid", "silu", "gelu", "gelu_tanh", "remainder", "fmod", "floor_div", "trunc_div"}
# The last bit of an argument can change the result by any amount.
_STEPPED = {"eq", "ne", "lt", "le", "floor", "ceil", "round", "trunc", "remainder", "fmod", "amax"}
_STEPPED |= {name for dtype, name in DTYPES.items() if dtype.itemsize == 1 or not dtype.is_floating_point}


def is_operand(node: object) -> bool:
    """Whether a kernel can read the node's tensor."""
    if not isinstance(node, Node) or not is_tensor(node):
        return False
    value = fake(node)
    is_plain = value.layout == torch.strided and value.dtype in DTYPES and not value.is_neg()
    return is_plain and value.device.type == torch_state.GPU and all(map(size_seen, value.shape))


def identity_of(leaf: Value | Table) -> tuple[Any, ...]:
    """Equal for two leaves that read the same value at each place."""
    value, own = (leaf.value, leaf.axes) if isinstance(leaf, Table) else (leaf, ())
    return value.node, own, tuple(leaves(run) for axis, run in enumerate(value.axes) if axis not in own)


@dataclasses.dataclass
class Chain:
    ends: Sequence[Value]
    steps: dict[Value, Term] = dataclasses.field(default_factory=dict)  # the latest first
    inputs: list[Value] = dataclasses.field(default_factory=list)
    owned: set[Node] = dataclasses.field(default_factory=set)  # the nodes whose every reader is in the chain

    @property
    def nodes(self) -> list[Node]:
        """Whose work the chain does. A widening cast or a constant may stay for other readers."""
        items = [value.node for value in self.steps]
        return list(dict.fromkeys(items + [first(node) for node in items if name_of(node) == "getitem"]))

    @property
    def ops(self) -> list[Node]:
        """The kernels of PyTorch's that it saves."""
        return [
            node for node in dict.fromkeys(each.node for each in self.steps) if node in self.owned and not is_view(node)
        ]

    @property
    def computes(self) -> bool:
        return not all(map(is_copy, self.ops))

    @property
    def operands(self) -> list[Value | Table]:
        tables = [table for term in self.steps.values() for table in term.leaves("at")]
        return list({identity_of(each): each for each in [*self.inputs, *tables]}.values())

    def runs_named(self) -> list[Run]:
        """Those along which it asks for an index or a size."""
        return [run for term in self.steps.values() for run in term.leaves("index") + term.leaves("size")]

    def text(self, name_of_leaf: Callable[[Any], Any], result: torch.dtype, own: Collection[torch.dtype]) -> str:
        """With the first end as its result, and any second as its `scale`. It skips roundings to the dtypes in `own`.

        `name_of_leaf` gives the name of a Value or a Table, or an `index` or `size` term in the call's axes.
        """
        exact, statements, names = self._exact_nodes(), dict[str, str](), dict[Term | Value, str]()

        def spelled(part: Any) -> str:
            if isinstance(part, Table):
                return str(name_of_leaf(part))
            if not isinstance(part, Term | Value):
                return repr(part)
            if part not in names:
                names[part] = spelled_value(part) if isinstance(part, Value) else spelled_term(part)
            return names[part]

        def spelled_value(value: Value) -> str:
            name = spelled(self.steps[value]) if value in self.steps else name_of_leaf(value)
            dtype, is_computed = fake(value.node).dtype, name == "v" or value in self.steps
            rounds = dtype.itemsize == 2 and is_computed and not is_view(value.node)
            return converted(name, dtype) if rounds and (value.node in exact or dtype not in own) else name

        def spelled_term(term: Term) -> str:
            if term.function == "read":
                return spelled(term.arguments[0])
            if term.function in ("index", "size") and isinstance(term.arguments[0], tuple):
                return spelled(name_of_leaf(term))
            return stated(f"{term.function}({', '.join(map(spelled, term.arguments))})")

        def stated(call: str) -> str:
            return statements.setdefault(call, f"t{len(statements)}")

        def converted(name: str, dtype: torch.dtype) -> str:
            function = cast(0, dtype).function
            is_so = any(each == name and call.startswith(f"{function}(") for call, each in statements.items())
            return name if is_so else stated(f"{function}({name})")

        last = [f"scale = {converted(spelled(scale), fake(scale.node).dtype)}" for scale in self.ends[1:]]
        last.append(converted(spelled(self.ends[0]), result))
        return "; ".join([*(f"{name} = {call}" for call, name in statements.items()), *last])

    def _exact_nodes(self) -> set[Node]:
        """Those that must be rounded as the graph rounds them."""
        exact = {end.node for end in self.ends[1:]}
        for value, term in self.steps.items():
            if value.node in exact or any(part.function in _STEPPED for part in term.parts()):
                exact.update(each.node for each in term.leaves("read"))
        return exact


@dataclasses.dataclass
class Tracer:
    """Follows the ops that make some tensors backwards, for as long as a chain can take them."""

    editor: Editor
    term_of: Callable[[Value], Term | None]
    like: Node  # the chain's ops share this node's span
    start: Node | None = None  # the chain takes its value as given
    readers: Collection[Node] = ()  # if any: those that read the ends, which are then no results of the chain's
    reductions: Mapping[Node, Value] = dataclasses.field(default_factory=dict)  # amax nodes, with their arguments

    def chains(self, *ends: Value) -> Iterator[Chain]:
        """The longest, and then ever shorter ones down to none of the ops."""
        limit = _MOST_OPS
        while limit >= 0:
            yield (chain := self._traced(ends, limit))
            limit = len(chain.ops) - 1

    def _traced(self, ends: Sequence[Value], limit: int) -> Chain:
        chain, waiting = Chain(ends, owned=set(self.readers)), dict[Node, dict[Value, None]]()
        for end in ends:
            waiting.setdefault(end.node, {})[end] = None
        results = set() if self.readers else set(waiting)
        while waiting:
            values = waiting.pop(node := max(waiting))
            is_owned = node in results or all(user in chain.owned for user in node.users)
            may_open = node is not self.start and (is_view(node) or limit > 0)
            terms = [self._term(value, ends[0], is_owned, node in results) if may_open else None for value in values]
            if is_owned and (node is self.start or all(terms)):
                chain.owned.update(_makers_of(node, self.reductions))
            if not all(terms):
                chain.inputs += values
                continue
            limit -= is_owned and not is_view(node)
            for value, term in zip(values, filter(None, terms), strict=True):
                chain.steps[value] = term
                for each in term.leaves("read"):
                    waiting.setdefault(each.node, {})[each] = None
        return chain

    def _term(self, value: Value, end: Value, is_owned: bool, is_result: bool) -> Term | None:
        node, effects = value.node, self.editor.effects
        if is_view(node):
            return (before := value.before_view()) and read(before)
        if node.op != "call_function" or effects.span_of(node) != effects.span_of(self.like) or effects.is_write(node):
            return None
        if node.meta.get(IS_SMALL) or (node.meta.get(LEFT_OUT) and not is_result) or not is_operand(node):
            return None
        term = Term("amax", read(self.reductions[node])) if node in self.reductions else self.term_of(value)
        if term is None:
            return None
        sources = [each.node for each in term.leaves("read")] + [each.value.node for each in term.leaves("at")]
        if not all(is_operand(each) and fake(each).device == fake(node).device for each in sources):
            return None
        if not is_owned:
            widens = is_exact_copy(node) and fake(first(node)).itemsize < fake(node).itemsize
            return term if widens or not sources else None
        is_repeated = value.indices != end.indices and not is_result
        is_costly = any(part.function in _COSTLY for part in term.parts()) or _reorders(node)
        return None if is_repeated and is_costly else term


def _reorders(node: Node) -> bool:
    """Reading past such a copy would take a load for each value."""
    return is_copy(node) and not same_sizes(fake(first(node)).stride()[-1:], fake(node).stride()[-1:])


def _makers_of(node: Node, reductions: Collection[Node]) -> list[Node]:
    """The node, with any before it that its term stands for too."""
    return [node, first(node)] if name_of(node) == "getitem" or node in reductions else [node]
