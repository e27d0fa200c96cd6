"""The chains around a region, as its `before` and its `after`. Each step offers larger regions, the longest first."""

import dataclasses
import itertools
from collections.abc import Iterator

import torch
from torch.fx import Node

from fusejit._names import OPERANDS
from fusejit.torch._compile.fuser.chains import Chain, Tracer, identity_of
from fusejit.torch._compile.fuser.editor import Editor
from fusejit.torch._compile.fuser.peaks import row_amax_of
from fusejit.torch._compile.fuser.region import Region
from fusejit.torch._compile.graph.formulas import is_step
from fusejit.torch._compile.graph.nodes import (
    FLOATS,
    LEFT_OUT,
    Size,
    fake,
    first,
    is_exact_copy,
    is_tensor,
    is_view,
    name_of,
    reachable,
    same,
    sole_user,
)
from fusejit.torch._compile.graph.values import Value, leaves
from fusejit.torch._compile.patterns.pointwise import pointwise_term
from fusejit.torch._compile.patterns.terms import Term
from fusejit.torch._recognize.operations import REDUCTIONS

_MOST_OFFERS = 8
_MOST_LATER_NODES = 48


def _term_of(value: Value) -> Term | None:
    """A copy that has to stay is there for its layout, which a call with rows would not give."""
    return None if value.node.meta.get(LEFT_OUT) else pointwise_term(value)


def _with_chain(region: Region, key: str, chain: Chain, given: Value, result: torch.dtype) -> Iterator[Region]:
    """`given` is what the expression knows as x or v. Nothing if the op has too few operands left."""
    names = {identity_of(value): name for name, value in region.inputs.items() if name in OPERANDS}
    inputs, start = dict(region.inputs), identity_of(given)
    for value in chain.inputs:
        if (identity := identity_of(value)) == start:
            continue
        if identity not in names:
            if len(names) == len(OPERANDS):
                return
            names[identity] = OPERANDS[len(names)]
        inputs[names[identity]] = value
    names[start] = "x" if key == "before" else "v"
    inputs |= {"x": given} if key == "before" else {}
    own = {fake(each.node).dtype for each in (*inputs.values(), chain.ends[0])}
    grown = dataclasses.replace(
        region, inputs=inputs, expressed=region.expressed | {*chain.nodes, *chain.owned} - {given.node}
    )
    yield grown.given(**{key: chain.text(lambda value: names[identity_of(value)], result, own)})


def _is_statistic_of(size: Size, node: Node) -> bool:
    """Of a tensor of that size. A chain that reads one is the end of a norm, which is quicker as a call of its own."""
    steps = reachable(node, lambda each: each.all_input_nodes if is_step(each) else (), 8)
    return any(name_of(each) in REDUCTIONS and same(fake(first(each)).numel(), size) for each in steps)


def before(editor: Editor, region: Region) -> Iterator[Region]:
    """A chain's result that other nodes read becomes `residual_out`."""
    forms, gone = list(region.x.earlier()), region.absorbed()
    end, gives_h = forms[-1], not region.has("residual", "input_bias", "input_norm_weight")
    inside = gone | {form.node for form in forms}
    is_kept = not all(inside.issuperset(form.node.users) for form in forms)
    dtype, size = fake(end.node).dtype, fake(end.node).numel()
    if editor.executor.keeps_roundings or (is_kept and not gives_h) or end.indices != region.x.indices:
        return
    if gives_h and region.is_norm_of_products():  # which take no expression
        return
    for chain in itertools.islice(Tracer(editor, _term_of, end.node).chains(end), _MOST_OFFERS):
        whole = [each for each in chain.inputs if each.indices == end.indices]
        # A kernel that had to make one of the inputs could as well do the rest of the chain.
        is_cut = any(chain.owned.issuperset(each.node.users) and pointwise_term(each) for each in whole)
        is_cut = is_cut or any(_is_statistic_of(size, each.node) for each in chain.inputs if each not in whole)
        reals = [each for each in whole if fake(each.node).dtype in FLOATS]
        if chain.computes and reals and not is_cut:
            x = max(reals, key=lambda each: (fake(each.node).dtype == dtype, each.node))
            start = region.writing(residual_out=end) if is_kept else region
            yield from _with_chain(
                start, "before", chain, x, dtype if gives_h else torch.promote_types(dtype, torch.float32)
            )


def _later(region: Region) -> tuple[list[Value], dict[Node, Value]]:
    """What pointwise ops and a row's amax make of y, in the graph's order. Then each such amax, with its argument."""
    known, reductions = {region.y.node: region.y}, dict[Node, Value]()
    waiting = set(region.y.node.users)
    while waiting and len(known) < _MOST_LATER_NODES:
        waiting.remove(node := min(waiting))
        source = max(
            (known[each] for each in node.all_input_nodes if each in known), key=lambda each: len(each.indices)
        )
        value = None
        if argument := row_amax_of(node):
            if argument in known and leaves(source.axes[-1]) == leaves(region.channels):
                reductions[node] = known[argument]
                value = Value(node, (*source.axes[:-1], ())[: fake(node).ndim])
        elif is_view(node):
            value = source.after_view(node)
        elif is_tensor(node) and fake(node).ndim >= len(source.axes) and pointwise_term(result := source.result(node)):
            value = result if result.indices <= region.y.indices else None
        if value is not None:
            known[node] = value
            waiting.update(node.users)
    return list(known.values()), reductions


def _chains_after(editor: Editor, region: Region, *, needs_all_readers: bool) -> Iterator[Chain]:
    (later, reductions), y = _later(region), region.y
    scales = [each for each in later if reductions and each.indices == y.indices - region.channel_indices]
    later_nodes = {each.node for each in later}
    ends = [each for each in later[1:] if not is_view(each.node) and not is_exact_copy(each.node)]
    ends = [each for each in ends if sole_user(each.node) not in reductions]
    for end in (each for each in reversed([y, *ends]) if each.indices == y.indices):
        for scale in (*reversed([each for each in scales if not is_view(each.node)]), None):
            tracer = Tracer(editor, _term_of, end.node, y.node, reductions=reductions if scale else {})
            chain = next(tracer.chains(*filter(None, (end, scale))))
            given = [each for each in chain.inputs if each.node in later_nodes]
            starts_at_y = {*map(identity_of, given)} == {identity_of(y)} and (scale is None or scale in chain.steps)
            if starts_at_y and chain.computes and (y.node in chain.owned or not needs_all_readers):
                yield chain


def after(editor: Editor, region: Region) -> Iterator[Region]:
    """Where y is still x, the chain need not be its only reader."""
    if editor.executor.keeps_roundings or region.has("quant", "after"):
        return
    chains = _chains_after(editor, region, needs_all_readers=region.y.node is not region.x.node)
    for chain in itertools.islice(chains, _MOST_OFFERS):
        outputs = dict(zip(("y", "scale"), chain.ends, strict=False))
        yield from _with_chain(region.writing(**outputs), "after", chain, region.y, fake(chain.ends[0].node).dtype)
