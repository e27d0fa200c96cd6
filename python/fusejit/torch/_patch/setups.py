"""How a kernel takes an input of some shape and strides, so that the result lies in memory as the original's does."""

import functools
import itertools
from dataclasses import dataclass
from typing import Any

import torch

from fusejit._functions import has_channels_last
from fusejit._interop.framework import Shape
from fusejit._native import most_strided_runs
from fusejit.torch._patch import eligibility
from fusejit.torch._patch.arguments import needs_fitting, options_of
from fusejit.torch._patch.formula import Case, Formula
from fusejit.torch._patch.rehearsal import rehearse
from fusejit.torch._patch.stride_rules import UNKNOWN_STRIDES, StrideRules, with_axis_last
from fusejit.torch._strides import memory_order, packed_strides, same_memory_layout


@dataclass(eq=False)
class Setup:
    """How the kernel serves inputs of one case, shape and strides."""

    options: dict[str, Any]
    parameter_shape: Shape
    shape: Shape
    fits_tensors: bool
    order: Shape | None = None  # of the axes, as the kernel takes them
    copies_input: bool = False
    strides: Shape | None = None  # of the result, where the kernel does not take a packed input as it is
    copies_result: bool = False
    failure: str | None = None  # a compile that failed is not tried at each call


def _needs_copy(shape: Shape, strides: Shape, inner_axes: int) -> bool:
    """A kernel over the last `inner_axes` follows a few strided runs of the others. With 0, it follows none."""
    if not inner_axes or not same_memory_layout(
        shape[-inner_axes:], strides[-inner_axes:], packed_strides(shape[-inner_axes:])
    ):
        return not same_memory_layout(shape, strides, packed_strides(shape))
    leading = [(size, stride) for size, stride in zip(shape[:-inner_axes], strides, strict=False) if size > 1]
    return sum(outer[1] != inner[0] * inner[1] for outer, inner in itertools.pairwise(leading)) >= most_strided_runs


def _orders(
    formula: Formula, rules: StrideRules, shape: Shape, strides: Shape, inner_axes: int
) -> tuple[Shape, Shape] | None:
    """The axes in the order in which the kernel takes them, and in which the result has them in memory."""
    natural = tuple(range(len(shape)))
    if formula.kind == "group_norm":
        if not has_channels_last(shape, strides):
            return natural, natural
        order = (0, *natural[2:], 1)
        in_format = len(shape) in (4, 5) and same_memory_layout(shape, strides, packed_strides(shape, order))
        return order, order if in_format and not same_memory_layout(shape, strides, packed_strides(shape)) else natural
    order = memory_order(shape, strides)
    stepping = [axis for axis in order if strides[axis] != 0]
    adjacent = order[-1] == natural[formula.axis]
    rule = rules.in_order if stepping == sorted(stepping) else rules.rule_for(adjacent, 0 in strides)
    if rule == "unknown":
        return None
    if rule != "as input":
        order = natural if rule == "packed" else with_axis_last(len(shape), formula.axis)
    return order if formula.axis != -1 or order[-inner_axes:] == natural[-inner_axes:] else natural, order


@functools.lru_cache(maxsize=4096)
def setup_for(
    formula: Formula, extent: Any, layout: torch.layout, shape: Shape, strides: Shape, *case_fields: Any
) -> Setup | str:
    case, shape = Case(*case_fields), tuple(shape)
    if reason := eligibility.check_input(formula, extent, case.device, layout, case.dtype, shape):
        return reason
    if 0 in shape:
        return "the input is empty"
    if isinstance(outcome := eligibility.known_outcome(formula, case) or rehearse(formula, case), str):
        return outcome
    parameter_shape = eligibility.parameter_shape(formula, extent, shape)
    setup = Setup(options_of(formula, extent, case, outcome), parameter_shape, shape, needs_fitting(formula, case))
    inner_axes = 1 if formula.parameter_shape else len(parameter_shape)
    if (orders := _orders(formula, outcome.strides, shape, strides, inner_axes)) is None:
        return UNKNOWN_STRIDES
    order, result_order = orders
    if order != tuple(range(len(shape))):
        setup.order = order
    if formula.kind == "group_norm":
        setup.options["layout"], inner_axes = "channels_last" if setup.order else "channels_first", 0
    elif formula.axis != -1 and order[-1] != formula.axis:
        setup.options["axis"], inner_axes = order.index(formula.axis), 0
    if setup.order or setup.fits_tensors or strides != packed_strides(shape):
        permuted_shape, permuted_strides = (tuple(values[axis] for axis in order) for values in (shape, strides))
        setup.copies_input = _needs_copy(permuted_shape, permuted_strides, inner_axes)
        setup.strides = packed_strides(shape, result_order)
        setup.copies_result = not same_memory_layout(shape, setup.strides, packed_strides(shape, order))
    return setup
