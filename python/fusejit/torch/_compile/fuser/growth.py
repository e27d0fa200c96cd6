"""Grows a region step by step, for as long as an op can take it."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from fusejit.torch._compile.fuser import consumers, producers
from fusejit.torch._compile.fuser.calls import Call, plan
from fusejit.torch._compile.fuser.editor import Editor
from fusejit.torch._compile.fuser.region import Region
from fusejit.torch._compile.graph.nodes import NotFusable, is_view

_Step: TypeAlias = tuple[str, Callable[[Region], Iterator[Region]]]
_Refusals: TypeAlias = tuple[tuple[str, str], ...]  # the steps that the graph has and a call lacks, with the reasons

# Backwards through the pipeline of docs/ops.md.
_EARLIER: list[_Step] = [
    ("gate", producers.early_gate),
    ("residual add", producers.residual),
    ("residual's gate", producers.x_gate),
    ("first norm", producers.first_norm),
    ("input's bias", producers.input_bias),
    ("residual's bias", producers.residual_bias),
]


class Growth(NamedTuple):
    call: Call
    refusals: _Refusals


def _later(editor: Editor, region: Region) -> list[_Step]:
    of_norms: list[_Step] = [
        ("weight", functools.partial(consumers.weight, editor)),
        ("bias", consumers.bias),
        ("modulation", consumers.mod_scale),
        ("modulation's shift", consumers.mod_shift),
        ("rotation", functools.partial(consumers.rotation, editor)),
        ("activation", consumers.activation),
    ]
    stores: list[_Step] = [("quantizer", consumers.quantization), ("cast", consumers.store)]
    return [] if region.has("quant") else (of_norms if region.kind.endswith("_norm") else []) + stores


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


def _worth(growth: Growth) -> int:
    """The kernels that eager PyTorch would have run, less those that the call needs for its inputs."""
    call = growth.call
    return len([node for node in call.region.absorbed() if not is_view(node)]) - len(call.cast) - len(call.copied)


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


def grown_forwards(editor: Editor, call: Call) -> Growth:
    refusals = []
    for name, step in _later(editor, call.region):
        reasons: list[str] = []
        if larger := next(possible(step(call.region), editor, reasons), None):
            call = larger
        elif reasons:
            refusals.append((name, reasons[0]))
    return Growth(call, tuple(refusals))


def grown_backwards(growth: Growth, editor: Editor) -> Growth:
    call, refusals = _grown_backwards(growth.call, _EARLIER, editor)
    return Growth(call, growth.refusals + refusals)
