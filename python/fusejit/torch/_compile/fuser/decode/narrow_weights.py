"""The arguments with which a linear call reads a narrow weight as codes."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from fusejit._op import dtype_name
from fusejit.torch._compile.fuser.editor import Editor
from fusejit.torch._compile.graph.nodes import NotFusable, fake, same
from fusejit.torch._compile.graph.values import Axes, Index, Value, leaves, size_of
from fusejit.torch._compile.patterns.narrow_weights import Factor, NarrowWeight

aten = torch.ops.aten

DTYPES = (torch.float16, torch.bfloat16)  # of x
# Each of a call's weights has tensors of its own, and all share the keys.
TENSORS = ("weight", "weight_scale", "weight_static_scale")
KEYS = ("transposed", "weight_dtype", "weight_scale_dtype", "weight_group_size", "weight_group_outputs")


def _varying(axes: Axes, values: Sequence[Value | float | None]) -> Axes:
    """The outer indices of each axis, along which some of the values vary."""
    present = frozenset[Index]().union(*(value.indices for value in values if isinstance(value, Value)))
    outer = tuple(leaves(run)[: len(present.intersection(leaves(run)))] for run in axes)
    if frozenset(leaves(*outer)) != present:
        raise NotFusable("the values that share a scale are not adjacent")
    return outer


def _on_grid(editor: Editor, value: Value, grid: Axes) -> Node:
    """With an axis for each of the grid's, of size 1 where the value has none of its indices."""
    if all(value.indices.issuperset(run) or value.indices.isdisjoint(run) for run in grid):
        return editor.arranged(value, grid)
    apart = tuple((index,) for index in leaves(*grid))
    whole = editor.expanded(editor.arranged(value, apart), [size_of(run) for run in apart])
    return editor.reshaped(whole, [size_of(run) for run in grid])


def _combined(editor: Editor, factors: Sequence[Factor], grid: Axes, like: Node) -> Node:
    """One factor is read where it lies. Any others take small steps of their own, in f32."""
    terms = [
        _on_grid(editor, value, grid)
        if isinstance(value, Value)
        else editor.add(aten.full.default, [1] * len(grid), value, dtype=torch.float32, device=fake(like).device)
        for value, *_ in factors
    ]
    if any(fake(term).device != fake(like).device for term in terms):
        raise NotFusable("its weight's scale is on another device")
    if len(terms) == 1 and not factors[0].divides and fake(terms[0]).is_floating_point():
        return terms[0]
    terms = [editor.cast(term, torch.float32) for term in terms]
    terms = [editor.add(aten.reciprocal.default, t) if f.divides else t for t, f in zip(terms, factors, strict=True)]
    return functools.reduce(functools.partial(editor.add, aten.mul.Tensor), terms)


def _scales_of(editor: Editor, weight: NarrowWeight, factors: Sequence[Factor]) -> dict[str, Any]:
    axes = factors[0].axes
    if any(leaves(*factor.axes) != leaves(*axes) for factor in factors):
        raise NotFusable("its weight has several scales, and one is cut short")
    grid = _varying(axes, [factor.value for factor in factors])
    scales, keys = _combined(editor, factors, grid, weight.codes.node), dict[str, int]()
    for axis, key in ((-2, "weight_group_outputs"), (-1, "weight_group_size")):
        if grid[axis]:
            sharing = size_of(leaves(axes[axis])[len(grid[axis]) :])
            scales = editor.sliced(scales, axis, 0, -(-size_of(weight.axes[axis]) // sharing))
            keys |= {key: sharing} if axis == -1 or sharing > 1 else {}
    return {"weight_scale": scales, **keys}


def arguments_for(editor: Editor, weight: NarrowWeight, dtype: torch.dtype) -> dict[str, Any]:
    """Within working_at(), for an x of that dtype. A zero point is left to offsets_of()."""
    own = {torch.float32, dtype, *(fake(node).dtype for node in weight.tensors)}
    if other := next((fake(step).dtype for step in weight.steps if fake(step).dtype not in own), None):
        raise NotFusable(f"it passes its weight through {dtype_name(other)}")
    if weight.factors and editor.executor.keeps_roundings:
        raise NotFusable("emulate_precision_casts asks for the rounding of its scaled weight")
    if not all(isinstance(index.size, int) for index in leaves(*weight.axes)):
        raise NotFusable("the sizes of its weight are not fixed")
    codes = editor.arranged(weight.codes, weight.axes)
    *leading, outputs, inputs = range(fake(codes).ndim)
    arguments: dict[str, Any] = {"weight": codes}
    if not same(fake(codes).stride(inputs), 1):
        if not same(fake(codes).stride(outputs), 1):
            raise NotFusable("its weight would have to be copied first")
        arguments = {"weight": editor.permuted(codes, (*leading, inputs, outputs)), "transposed": True}

    def is_whole(factor: Factor) -> bool:
        return not isinstance(factor.value, Value) or factor.value.indices.isdisjoint(leaves(*factor.axes[-2:]))

    varying = [factor for factor in weight.factors if not is_whole(factor)]
    whole = [factor for factor in weight.factors if is_whole(factor)]
    if varying and whole:
        static = _combined(editor, whole, tuple(map(leaves, weight.axes[:-2])), codes)
        arguments["weight_static_scale"] = editor.cast(static, torch.float32)
    return arguments | (_scales_of(editor, weight, varying or whole) if weight.factors else {})


def offsets_of(editor: Editor, weight: NarrowWeight, x: Node) -> Node:
    """What the zero point takes from the product of rows x, in f32. The values of x that share one are summed first."""
    assert weight.zero_point is not None
    factors = [Factor(weight.zero_point, weight.axes), *weight.factors]
    if any(factor.axes != weight.axes for factor in factors):
        raise NotFusable("its weight has a zero point, and a scale that is cut short")
    _, groups = _varying(weight.axes, [factor.value for factor in factors])
    grid = (leaves(weight.axes[0]), groups)
    table = editor.cast(_combined(editor, factors, grid, x), torch.float32)
    table = editor.expanded(table, [size_of(run) for run in grid])
    rows, width = fake(x).shape
    in_groups = editor.reshaped(x, (rows, size_of(groups), width // size_of(groups)))
    sums = editor.add(aten.sum.dim_IntList, in_groups, [2], dtype=torch.float32)
    return editor.add(aten.mm.default, sums, editor.permuted(table, (1, 0)))
