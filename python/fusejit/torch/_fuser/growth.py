"""Grows a region step by step, for as long as an op can take it."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from fusejit._names import FULL_SIZE
from fusejit.torch._fuser import consumers, producers
from fusejit.torch._fuser.calls import Call, plan
from fusejit.torch._fuser.editor import Editor
from fusejit.torch._fuser.nodes import NotFusable, fake, is_view
from fusejit.torch._fuser.region import Region
from fusejit.torch._fuser.target import Target

_Step: TypeAlias = tuple[str, Callable[[Region], Iterator[Region]]]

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
    refusals: tuple[tuple[str, str], ...] = ()  # the steps that the graph has and the call lacks, with the reasons


def _later(editor: Editor, region: Region) -> list[_Step]:
    of_norms: list[_Step] = [
        ("weight", consumers.weight),
        ("bias", consumers.bias),
        ("modulation", consumers.mod_scale),
        ("modulation's shift", consumers.mod_shift),
        ("rotation", functools.partial(consumers.rotation, editor)),
        ("activation", consumers.activation),
    ]
    stores: list[_Step] = [("quantizer", functools.partial(consumers.quantization, editor)), ("cast", consumers.store)]
    return [] if region.has("quant") else (of_norms if region.kind.endswith("_norm") else []) + stores


def possible(regions: Iterable[Region], target: Target, reasons: list[str]) -> Iterator[Call]:
    """The calls for those of the regions that have one. It adds to `reasons` for the others."""
    try:
        for region in regions:
            try:
                yield plan(region, target)
            except NotFusable as reason:
                reasons.append(str(reason))
    except NotFusable as reason:
        reasons.append(str(reason))


def _worth(growth: Growth) -> int:
    """The kernels that eager PyTorch would have run, less those that the call needs for its inputs."""
    call = growth.call
    casts = [
        name for name, x in call.region.inputs.items() if name in FULL_SIZE and fake(x.node).dtype != call.dtypes[name]
    ]
    return len([node for node in call.region.absorbed() if not is_view(node)]) - len(casts) - len(call.copied)


def _grown_backwards(growth: Growth, steps: list[_Step], target: Target) -> Growth:
    """It tries every way, since either side of a sum may be the one with more to absorb."""
    if not steps:
        return growth
    (name, step), reasons = steps[0], list[str]()
    larger = [Growth(call, growth.refusals) for call in possible(step(growth.call.region), target, reasons)]
    without = growth._replace(refusals=(*growth.refusals, (name, reasons[0]))) if reasons and not larger else growth
    return max((_grown_backwards(each, steps[1:], target) for each in (without, *larger)), key=_worth)


def grown_forwards(editor: Editor, call: Call, target: Target) -> Growth:
    refusals = []
    for name, step in _later(editor, call.region):
        reasons: list[str] = []
        if larger := next(possible(step(call.region), target, reasons), None):
            call = larger
        elif reasons:
            refusals.append((name, reasons[0]))
    return Growth(call, tuple(refusals))


def grown_backwards(growth: Growth, target: Target) -> Growth:
    return _grown_backwards(growth, _EARLIER, target)
