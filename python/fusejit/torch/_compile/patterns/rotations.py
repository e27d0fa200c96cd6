"""Recognizes a rotary embedding by what each lane of its result holds, so that any spelling will do."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch.fx import Node

from fusejit.torch._compile.graph.nodes import (
    COPIES,
    FLOATS,
    NotFusable,
    both_ways,
    call_of,
    fake,
    first,
    is_tensor,
    is_view,
    name_of,
    operands_of,
    reachable,
    same_sizes,
    sole_user,
)
from fusejit.torch._compile.patterns.lanes import Element, Lanes, in_operand

_WIDEST_HEAD = 1024
_MOST_NODES = 64
_ENDINGS = ("add", "cat", "view", "_unsafe_view", "reshape", "slice_scatter")
_STEPS = (
    *COPIES,
    "neg",
    "mul",
    "add",
    "sub",
    "cat",
    "stack",
    "copy",
    "slice_scatter",
    "view_as_complex",
    "view_as_real",
)


class Table(NamedTuple):
    """Pair i's angle, or in a full table value i's, is at `start + i * step` on the last axis. Others broadcast."""

    node: Node
    start: int = 0
    step: int = 1
    part: int | None = None  # of a complex number: 0 for the real one


class Rotation(NamedTuple):
    source: Node
    result: Node  # of the source's shape
    rope: dict[str, Any]  # the op's key, with `dims`
    cos: Table
    sin: Table


class _Factor(NamedTuple):
    element: Element
    part: int | None = None


class _Product(NamedTuple):
    sign: int
    factors: tuple[_Factor, _Factor]


class _Term(NamedTuple):
    """A lane of the source, times a lane of a table."""

    place: int
    sign: int
    table: _Factor


def _factors(product: Node, lane: tuple[int, ...], parts: Sequence[int | None] = (None, None)) -> Any:
    pair = operands_of(product, "mul")
    if pair is None or not all(map(is_tensor, pair)):
        return None
    return tuple(_Factor(Element(each, in_operand(each, lane)), part) for each, part in zip(pair, parts, strict=True))


def _products(lanes: Lanes, element: Element) -> list[_Product] | None:
    """The two products whose sum the element is."""
    node, lane, sign = lanes.path(element)[-1]
    if name_of(node) == "view_as_real" and len(lane) == 2:
        terms = [(1, (0, 1)), (1, (1, 0))] if lane[1] else [(1, (0, 0)), (-1, (1, 1))]
        products = [_Product(sign * each, _factors(first(node), lane[:1], parts)) for each, parts in terms]
        is_complex = all(fake(each).is_complex() for each in first(node).all_input_nodes if is_tensor(each))
        return products if is_complex and products[0].factors else None
    pair = operands_of(node, "add") or operands_of(node, "sub")
    if pair is None or not all(is_tensor(each) and same_sizes(fake(each).shape, fake(node).shape) for each in pair):
        return None
    signs = (sign, -sign if name_of(node) == "sub" else sign)
    ends = [lanes.path(Element(each, lane, each_sign))[-1] for each, each_sign in zip(pair, signs, strict=True)]
    products = [_Product(end.sign, _factors(end.node, end.lane)) for end in ends]
    return products if all(product.factors for product in products) else None


def _path(lanes: Lanes, factor: _Factor) -> list[Element]:
    node, lane, _ = factor.element
    if factor.part is None:
        return lanes.path(factor.element)
    return lanes.path(Element(first(node), (*lane, factor.part))) if name_of(node) == "view_as_complex" else []


def _found_in(path: list[Element], source: Node) -> Element | None:
    return next((element for element in path if element.node is source and len(element.lane) == 1), None)


def _terms(lanes: Lanes, result: Node, place: int, source: Node) -> list[_Term] | None:
    """A lane of the result. One that only copies the same lane of the source has no terms."""
    if kept := _found_in(lanes.path(Element(result, (place,))), source):
        return [] if kept == Element(source, (place,)) else None
    terms = []
    for sign, factors in _products(lanes, Element(result, (place,))) or ():
        for value, table in both_ways(factors):
            if (found := _found_in(_path(lanes, value), source)) and len(table.element.lane) == 1:
                terms.append(_Term(found.lane[0], sign * found.sign, table))
                break
    return sorted(terms, key=lambda term: term.place != place) if len(terms) == 2 else None


def _table(terms: Sequence[_Term]) -> Table | None:
    """Of these terms, one for each entry."""
    (node, (start,), _), part = terms[0].table
    step = terms[1].table.element.lane[0] - start if len(terms) > 1 else 1
    wanted = [(1, _Factor(Element(node, (start + pair * step,)), part)) for pair in range(len(terms))]
    return Table(node, start, step, part) if step > 0 and [term[1:] for term in terms] == wanted else None


def _origin(lanes: Lanes, term: _Term, sign: int = 1) -> Any:
    return lanes.origin(term.table.element._replace(sign=term.sign * sign)), term.table.part


def _share_an_angle(lanes: Lanes, first_value: Sequence[_Term], second_value: Sequence[_Term]) -> bool:
    (cos_a, sin_a), (cos_b, sin_b) = first_value, second_value
    return bool(_origin(lanes, cos_a) == _origin(lanes, cos_b) and _origin(lanes, sin_a, -1) == _origin(lanes, sin_b))


def _rotation(lanes: Lanes, source: Node, result: Node) -> Rotation | None:
    turned: dict[int, list[_Term]] = {}
    for place in range(fake(result).shape[-1]):
        if (terms := _terms(lanes, result, place, source)) is None:
            return None
        if terms:
            turned[place] = terms
    offset, dims = min(turned, default=0), len(turned)
    if dims == 0 or dims % 2 or max(turned) != offset + dims - 1:
        return None
    interleaved = turned[offset][1].place == offset + 1
    lows = range(offset, offset + dims, 2) if interleaved else range(offset, offset + dims // 2)
    pairs = [(low, low + (1 if interleaved else dims // 2)) for low in lows]
    if any([term.place for term in turned[a] + turned[b]] != [a, b, b, a] for a, b in pairs):
        return None

    rope = {"style": "interleaved" if interleaved else "half", "dims": dims, "offset": offset}
    cos, sin = _table([turned[a][0] for a, _ in pairs]), _table([turned[b][1] for _, b in pairs])
    if not all(_share_an_angle(lanes, turned[a], turned[b]) for a, b in pairs):
        seconds, rope["full_tables"] = {b for _, b in pairs}, True
        sines = [term if place in seconds else term._replace(sign=-term.sign) for place, (_, term) in turned.items()]
        cos, sin = _table([term for term, _ in turned.values()]), _table(sines)
    if cos is None or sin is None:
        raise NotFusable("it turns the other way, or its angles are not evenly spaced in their tables")
    return Rotation(source, result, rope, cos, sin)


def _may_end_one(node: Node) -> bool:
    if name_of(node) not in _ENDINGS or not is_tensor(node) or fake(node).dtype not in FLOATS or not fake(node).ndim:
        return False
    return isinstance(width := fake(node).shape[-1], int) and 2 <= width <= _WIDEST_HEAD


def _ours(node: Node) -> Rotation | None:
    """A call of fusejit.rope(), which a norm before it can still take."""
    if name_of(node) != "fusejit::run" or (result := sole_user(node)) is None:
        return None
    kind, arguments = call_of(node)
    given = {name for name, value in arguments.items() if value is not False}
    if (
        kind != "add"
        or given != {"x", "cos", "sin", "rope"}
        or not arguments["rope"].keys() <= {"style", "dims", "offset", "full_tables"}
    ):
        return None
    values_per_entry = 1 if arguments["rope"].get("full_tables") else 2
    rope = {"dims": values_per_entry * fake(arguments["cos"]).shape[-1], "offset": 0} | arguments["rope"]
    return Rotation(arguments["x"], result, rope, Table(arguments["cos"]), Table(arguments["sin"]))


def rotation_of(source: Node) -> Rotation | None:
    """The rotation that covers most of the graph. Raises NotFusable for what is nearly a rotation."""
    if (user := sole_user(source)) and (ours := _ours(user)) and ours.source is source:
        return ours
    nearby = reachable(
        source, lambda node: [user for user in node.users if is_view(user) or name_of(user) in _STEPS], _MOST_NODES
    )
    lanes = Lanes()
    results = [node for node in nearby[1:] if _may_end_one(node) and same_sizes(fake(node).shape, fake(source).shape)]
    return next(filter(None, (_rotation(lanes, source, result) for result in sorted(results, reverse=True))), None)


def source_of_rotation(result: Node) -> Node | None:
    """What the node may be a rotation of, judging by its first and last lanes."""
    if not _may_end_one(result):
        return None
    lanes, shape = Lanes(), fake(result).shape
    for place in (0, shape[-1] - 1):
        for _, factors in (_products(lanes, Element(result, (place,))) or ())[:1]:
            for node, _, _ in (element for factor in factors for element in _path(lanes, factor)):
                if (
                    is_tensor(node)
                    and same_sizes(fake(node).shape, shape)
                    and _turns_or_keeps_ends(lanes, node, result)
                ):
                    return node
    return None


def _turns_or_keeps_ends(lanes: Lanes, source: Node, result: Node) -> bool:
    ends = [(place, _terms(lanes, result, place, source)) for place in (0, fake(result).shape[-1] - 1)]
    return all(terms == [] or (terms and terms[0].place == place != terms[1].place) for place, terms in ends)
