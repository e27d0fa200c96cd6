"""From a region to a call: the order of its axes, and whether an op takes it."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from fusejit._calls import Outline
from fusejit._interop import torch_state
from fusejit._interop.torch_state import size_seen
from fusejit._names import FULL_SIZE, OPERANDS, PARAMETERS, TABLES
from fusejit._native import most_strided_runs
from fusejit._op import dtype_name
from fusejit.torch._compile.fuser.editor import Editor
from fusejit.torch._compile.fuser.executor import Executor
from fusejit.torch._compile.fuser.region import Region
from fusejit.torch._compile.fuser.roundings import check_roundings
from fusejit.torch._compile.fuser.verdict import check_with_library
from fusejit.torch._compile.graph.aliases import readers_of
from fusejit.torch._compile.graph.nodes import FLOATS, NotFusable, fake, holds, kind_of, name_of, same
from fusejit.torch._compile.graph.values import Axes, Index, Run, Value, leaves, size_of
from fusejit.torch._ops.rules import rules_of

_PER_CHANNEL = (*PARAMETERS, "input_bias")
_TOWARDS_ATTENTION = ("attention", "cat", "clone", "index_put", "index_copy")  # or into a cache, or to repeat heads


class Call(NamedTuple):
    region: Region
    place: Node  # the call goes after this node
    axes: Axes  # of x
    channel_axis: int
    options: dict[str, Any]  # the region's, and those that follow from the axes and the dtypes
    dtypes: dict[str, torch.dtype]  # in which the op reads each input
    copied: frozenset[str]  # the inputs that must first be copied, since no kernel takes their strides

    @property
    def cast(self) -> list[str]:
        """The full-size inputs that must first be cast."""
        inputs = self.region.inputs.items()
        return [name for name, x in inputs if name in FULL_SIZE and fake(x.node).dtype != self.dtypes[name]]

    def axes_of(self, name: str) -> Axes:
        """The op's axes for this tensor, which may be broadcast over some."""
        channels = self.axes[self.channel_axis]
        if name in _PER_CHANNEL:
            return self.axes[-2:] if self.options.get("per_head_params") else (channels,)
        if name == "static_scale":
            return ((),)
        if name == "residual" and "residual_broadcast" in self.options:
            return (channels,) if self.options["residual_broadcast"] == "channel" else (self.axes[0], channels)
        if name in TABLES:
            return (*self.axes[:-1], self.region.inputs[name].axes[-1])
        if name == "scale":
            groups = tuple(index for index in leaves(channels) if index in self.region.outputs[name].indices)
            return (*self.axes[:-1], groups)
        if name in ("y", "y_unquantized") and self.region.pairs:
            return (*self.axes[:-1], self.region.channels)
        return self.axes


def _in_memory_order(indices: list[Index], strides: Mapping[Index, float]) -> Axes:
    return tuple((index,) for index in sorted(indices, key=lambda index: -strides.get(index, 0)))


def _layouts(region: Region, executor: Executor) -> Iterator[tuple[Axes, int, dict[str, Any]]]:
    """The ways to order the axes, the best first: the axes, where the channels are, and the keys that say so."""
    channels, strides = region.x_channels, executor.strides(region.x)
    others = [index for index in leaves(*region.y.axes) if index not in leaves(channels, region.samples)]
    innermost = min((strides.get(index, 0) for index in leaves(channels)), default=0)
    inner = [index for index in others if 0 < strides.get(index, 0) < innermost]
    if region.kind == "group_norm":
        positions = _in_memory_order(others, strides)
        if len(inner) == len(others) > 0:
            yield (region.samples, channels, *positions), 1, {"layout": "channels_first"}
        else:
            yield (region.samples, *positions, channels), -1, {"layout": "channels_last"}
        return
    if inner and region.kind.endswith("_norm"):
        outer = _in_memory_order([index for index in others if index not in inner], strides)
        yield (*outer, channels, *_in_memory_order(inner, strides)), len(outer), {"axis": len(outer)}

    heads = _heads_of_parameters(region)
    order = strides if _feeds_attention(region) else executor.strides(region.y)
    rows = _in_memory_order([index for index in others if index not in heads], order)
    if heads:
        yield (*rows, heads, channels), -1, {"per_head_params": True}
    elif "rope" in region.options:
        # As [tokens..., heads, D], so that the queries' call and the keys' can become one.
        rows += ((),) if not rows or rows[-1][0] in region.inputs["cos"].indices else ()
        yield (*(((),) if len(rows) < 2 else ()), *rows, channels), -1, {}
    else:
        yield (*rows, channels), -1, {}


def _feeds_attention(region: Region) -> bool:
    """Then y may keep the order of the projection that x is, in which the queries and the keys can share a call."""
    readers = [kind_of(reader) or name_of(reader) for reader in readers_of(region.y.node)]
    return region.has("rope") and all(name.startswith("_scaled_dot") or name in _TOWARDS_ATTENTION for name in readers)


def _heads_of_parameters(region: Region) -> Run:
    weight = region.inputs.get("weight")
    return tuple(index for index in leaves(*weight.axes) if index not in region.channel_indices) if weight else ()


def _dtypes(region: Region) -> dict[str, torch.dtype]:
    given = {name: fake(value.node).dtype for name, value in region.inputs.items()}
    dtype = given["x"]
    wanted = dict.fromkeys(given, dtype)
    parameters = {given[name] for name in PARAMETERS if name in given}
    widest = torch.float64 if dtype == torch.float64 else torch.float32
    for name in given:
        if name in PARAMETERS:
            wanted[name] = widest if len(parameters) > 1 or region.factor != 1 else given[name]
        elif (name in TABLES and not given["cos"] == given["sin"] == dtype) or name == "static_scale":
            wanted[name] = torch.float32
        elif name in OPERANDS or (name == "input_bias" and given[name] == widest):
            wanted[name] = given[name]
        elif name == "residual" and "residual_out" in region.outputs:
            wanted[name] = fake(region.outputs["residual_out"].node).dtype
        elif name == "residual":
            wanted[name] = region.sum_dtype or dtype
    for name, each in wanted.items():
        if name in OPERANDS:
            continue
        if given[name] not in FLOATS or not holds(each, given[name]) or (each == torch.float64) > (dtype == each):
            raise NotFusable(f"{name} is {dtype_name(given[name])}, which no op takes beside {dtype_name(dtype)}")
    return wanted


def _lies_packed(run: Run, strides: dict[Index, int]) -> bool:
    sizes = [size_seen(index.size) for index in run]
    return all(strides[index] == math.prod(sizes[place + 1 :]) for place, index in enumerate(run))


def _count_runs(call: Call, executor: Executor, copied: set[str]) -> int:
    """The runs of leading axes through which every input steps evenly."""
    strides = [executor.strides(value) for name, value in call.region.inputs.items() if name not in copied]
    return 1 + sum(
        any(each.get(outer, 0) != each.get(inner, 0) * size_seen(inner.size) for each in strides)
        for outer, inner in itertools.pairwise(leaves(*call.axes[:-1]))
    )


def _check_indices(call: Call, name: str, value: Value) -> None:
    axes, present = call.axes_of(name), value.indices
    may_broadcast = name in (*OPERANDS, *TABLES) or (name == "residual" and call.region.kind != "group_norm")
    if not present.issubset(leaves(*axes)):
        raise NotFusable(f"{name} varies along an axis over which the op keeps it the same")
    for place, run in enumerate(map(leaves, axes)):
        is_channels = place == call.channel_axis % len(axes)
        may_lack = may_broadcast and (name in OPERANDS or not is_channels)
        if not present.issuperset(run) and (not may_lack or present.intersection(run)):
            raise NotFusable(f"{name} is broadcast along an axis over which the op takes a value for each place")


def _kind_of_operand(region: Region, operand: Value) -> str:
    if operand.indices == region.x.indices:
        return "full"
    return "broadcast" if operand.indices.intersection(leaves(region.x_channels)) else "per_row"


def _outlines(call: Call) -> dict[str, Outline]:
    """The inputs as they will be passed, and the outputs that the graph expects."""
    region, outlines = call.region, {}
    for name, value in {**region.inputs, **region.outputs}.items():
        is_expanded = name == "residual" and "residual_broadcast" not in call.options
        runs = [run if is_expanded or value.indices.issuperset(leaves(run)) else () for run in call.axes_of(name)]
        dtype = call.dtypes.get(name, fake(value.node).dtype)
        outlines[name] = Outline(dtype, tuple(size_seen(size_of(run)) for run in runs))
    return outlines


def _planned(unarranged: Call, executor: Executor, axes: Axes, channel_axis: int, keys: dict[str, Any]) -> Call:
    region, dtypes = unarranged.region, unarranged.dtypes
    y_dtype = fake(region.y.node).dtype
    options = {**region.options, **keys}
    if y_dtype != dtypes["x"] and y_dtype in FLOATS:
        options["y_dtype"] = dtype_name(y_dtype)
    requested = ["y_unquantized", *([] if "residual" in region.inputs else ["residual_out"])]
    if requested := [name for name in requested if name in region.outputs]:
        options["outputs"] = requested
    if kinds := [_kind_of_operand(region, region.inputs[name]) for name in OPERANDS if name in region.inputs]:
        options["operand_kinds"] = kinds
    if residual := region.inputs.get("residual"):
        options |= {} if "residual_out" in region.outputs else {"residual_out": False}
        if region.kind == "group_norm" and residual.indices != region.x.indices:
            options["residual_broadcast"] = "sample_channel" if residual.indices - region.channel_indices else "channel"
    call = unarranged._replace(axes=axes, channel_axis=channel_axis, options=options)

    for name, value in region.inputs.items():
        _check_indices(call, name, value)
    for name, value in region.outputs.items():
        if value.indices != frozenset(leaves(*call.axes_of(name))):
            raise NotFusable(f"{name} would have another shape than the op gives it")
    check_with_library(region.kind, arguments := options | _outlines(call))
    strided_axes = rules_of(region.kind, arguments)["x"].strided_axes
    copied = {
        name
        for name, value in region.inputs.items()
        if name in FULL_SIZE and value.indices == region.x.indices
        if not _lies_packed(leaves(*axes[strided_axes:]), executor.strides(value))
    }
    if strided_axes and _count_runs(call, executor, copied) > most_strided_runs:
        raise NotFusable(f"its strides and broadcasts split its rows into more than {most_strided_runs} runs")
    if copied and "axis" in keys:
        raise NotFusable("its tensors have their axes in different orders")
    return call._replace(copied=frozenset(copied))


def plan(region: Region, editor: Editor) -> Call:
    """The call that can take the region's place. Raises NotFusable, and never changes the graph."""
    x = fake(region.x.node)
    if x.device.type != torch_state.GPU or any(fake(node).device != x.device for node in region.operands):
        raise NotFusable("its tensors are not all on one NVIDIA GPU")
    if any(size_seen(size) == 0 for size in x.shape):
        raise NotFusable("it is empty, or its sizes depend on the data")
    width = size_of(region.channels)
    if (region.kind.endswith("_norm") or region.has("rope", "quant", "gated", "scale")) and not same(
        width, size_seen(width)
    ):
        raise NotFusable("its width is not fixed")
    executor, replaced, gone, dtypes = editor.executor, region.replaced(), region.absorbed(), _dtypes(region)
    region.check_steps(replaced, gone)
    check_roundings(region, replaced, dtypes, keeps_all=executor.keeps_roundings)
    place = editor.effects.place_for(replaced, region.operands, region.results, gone)
    unarranged = Call(region, place, (), -1, {}, dtypes, frozenset())
    *first_choices, last = _layouts(region, executor)
    for layout in first_choices:
        with contextlib.suppress(NotFusable):
            return _planned(unarranged, executor, *layout)
    return _planned(unarranged, executor, *last)
