"""Grows a region step by step, for as long as an op can take it."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from fusejit.torch._compile.fuser import consumers, expressions, producers
from fusejit.torch._compile.fuser.calls import Call, plan
from fusejit.torch._compile.fuser.editor import Editor
from fusejit.torch._compile.fuser.region import Region
from fusejit.torch._compile.graph.nodes import NotFusable, is_view

_Step: TypeAlias = tuple[str, Callable[[Region], Iterator[Region]]]
_Refusals: TypeAlias = tuple[tuple[str, str], ...]  # the steps that the graph has and a call lacks, with the reasons


class Growth(NamedTuple):
    call: Call
    refusals: _Refusals


def _earlier(editor: Editor) -> list[_Step]:
    """Backwards through the pipeline of docs/ops.md."""
    return [
        ("residual add", producers.residual),
        ("first norm", producers.first_norm),
        ("input's bias", producers.input_bias),
        ("pointwise code", functools.partial(expressions.before, editor)),
    ]


def _of_norms(editor: Editor) -> list[_Step]:
    return [
        ("weight", functools.partial(consumers.weight, editor)),
        ("bias", consumers.bias),
        ("rotation", functools.partial(consumers.rotation, editor)),
        ("activation", consumers.activation),
    ]


def _endings(editor: Editor) -> list[_Step]:
    """A quantizer that is recognized keeps its own step, whether or not pointwise code comes before it."""
    quantizer: _Step = ("quantizer", consumers.quantization)
    return [
        quantizer,
        ("pointwise code", functools.partial(expressions.after, editor)),
        quantizer,
        ("cast", consumers.store),
    ]


def possible(regions: Iterable[Region], editor: Editor, reasons: list[str]) -> Iterator[Call]:
    """The calls for those of the regions that have one. Each of the others adds to `reasons`."""
    try:
        for region in regions:
            try:
                yield plan(region, editor)
            except NotFusable as reason:
                reasons.append(str(reason))
    except NotFusable as reason:
        reasons.append(str(reason))


def _worth(growth: Growth) -> tuple[int, bool, bool]:
    """The kernels that eager PyTorch would have run, less those that the call needs for its inputs.

    Among equals, steps with names come first, since a product can take those.
    """
    call, region = growth.call, growth.call.region
    kernels = len([node for node in region.absorbed() if not is_view(node)]) - len(call.cast) - len(call.copied)
    return kernels, not region.has("before"), region.has("before") and region.has("residual")


def _grown_backwards(call: Call, steps: list[_Step], editor: Editor, refusals: _Refusals = ()) -> Growth:
    """Tries every way, since either side of a sum may be the one with more to absorb.

    `refusals` are about the node that makes x. They lapse if a later step takes that node.
    """
    if not steps:
        return Growth(call, refusals)
    (name, step), reasons = steps[0], list[str]()
    larger = [_grown_backwards(each, steps[1:], editor) for each in possible(step(call.region), editor, reasons)]
    refusals += ((name, reasons[0]),) if reasons and not larger else ()
    return max((_grown_backwards(call, steps[1:], editor, refusals), *larger), key=_worth)


def _grown_forwards(growth: Growth, steps: list[_Step], editor: Editor) -> Growth:
    call, refusals = growth.call, dict(growth.refusals)
    for name, step in steps:
        reasons: list[str] = []
        if call.region.has("quant", "scale"):
            break
        if larger := next(possible(step(call.region), editor, reasons), None):
            # Refusals are about the ops after y, so they lapse when a step takes those.
            call, refusals = larger, refusals if step is consumers.store else {}
        elif reasons:
            refusals[name] = reasons[0]
    return Growth(call, tuple(refusals.items()))


def with_steps_of_norm(editor: Editor, call: Call) -> Growth:
    return _grown_forwards(Growth(call, ()), _of_norms(editor) if call.region.kind.endswith("_norm") else [], editor)


def grown_fully(growth: Growth, editor: Editor) -> Growth:
    growth = _grown_forwards(growth, _endings(editor), editor)
    call, refusals = _grown_backwards(growth.call, _earlier(editor), editor)
    return Growth(call, growth.refusals + refusals)
