"""The ops that only move values, or count, as terms. They need a place's indices, so only `pointwise` takes them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node

from fusejit.torch._compile.graph.nodes import arguments_of, fake, first, is_number, name_of, same, same_sizes
from fusejit.torch._compile.graph.values import Axes, Value, leaves, new_run, regrouped
from fusejit.torch._compile.patterns.terms import Operand, Table, Term, cast, less, read, where

_MOST_TABLE_AXES = 3
_NAN = float("nan")


def _index(result: Value, axis: int) -> Term:
    return Term("index", result.axes[axis])


def _table(node: Node, others: Sequence[Any], axes: Sequence[int]) -> Table:
    """`others` has a run for each of the node's axes, of which those at `axes` are ignored."""
    runs = [new_run(size) if axis in axes else others[axis] for axis, size in enumerate(fake(node).shape)]
    return Table(Value(node, tuple(runs)), tuple(axes))


def _regrouping(result: Value, shape: Sequence[Any], source_axes: Callable[[Axes], Sequence[Any]]) -> Term | None:
    """For a copy whose result, viewed as `shape`, is its source with permuted or repeated axes."""
    axes = regrouped(result.axes, shape)
    return None if axes is None else read(Value(first(result.node), tuple(source_axes(axes))))


def _repeat(result: Value, given: dict[str, Any]) -> Term | None:
    shape, own = fake(result.node).shape, fake(given["self"]).shape
    sizes = [1] * (len(shape) - len(own)) + list(own)
    split = [each for whole, size in zip(shape, sizes, strict=True) for each in (whole // size, size)]
    return _regrouping(result, split, lambda axes: axes[1::2][len(shape) - len(own) :])


def _upsampling(result: Value, given: dict[str, Any]) -> Term | None:
    """PyTorch finds a source pixel in f32, which is exact where the factor is a power of two."""
    shape, own = fake(result.node).shape, fake(given["x"]).shape
    factors = [next((k for k in (1, 2, 4, 8) if same(a, k * b)), 0) for a, b in zip(shape, own, strict=True)]
    if given["mode"] not in ("nearest", "nearest-exact") or 0 in factors or given["scale"] not in (None, factors[2:]):
        return None
    return _regrouping(
        result, [each for pair in zip(own, factors, strict=True) for each in pair], lambda axes: axes[::2]
    )


def _pixel_shuffle(result: Value, given: dict[str, Any]) -> Term | None:
    (*others, channels, height, width), k = fake(result.node).shape, given["upscale_factor"]
    shape = [*others, channels, height // k, k, width // k, k]
    return _regrouping(result, shape, lambda a: (*a[:-5], a[-5] + a[-3] + a[-1], a[-4], a[-2]))


def _pixel_unshuffle(result: Value, given: dict[str, Any]) -> Term | None:
    (*others, channels, height, width), k = fake(result.node).shape, given["downscale_factor"]
    shape = [*others, channels // (k * k), k, k, height, width]
    return _regrouping(result, shape, lambda a: (*a[:-5], a[-5], a[-2] + a[-4], a[-1] + a[-3]))


def _cat(result: Value, given: dict[str, Any]) -> Term | None:
    parts = [part for part in given["tensors"] if not same(fake(part).numel(), 0)]
    if not parts or any(fake(part).dtype != fake(result.node).dtype for part in parts):
        return None
    if len(parts) == 1:
        return read(Value(parts[0], result.axes))
    axis = given["dim"] % len(result.axes)
    term: Any = 0
    place = _index(result, axis)
    for part in parts:
        term = Term("at", table := _table(part, result.axes, [axis]), term, place)
        place -= Term("length", table, 0)
    return term  # type: ignore[no-any-return]


def _stack(result: Value, given: dict[str, Any]) -> Term | None:
    axis, parts = given["dim"] % len(result.axes), given["tensors"]
    if any(fake(part).dtype != fake(result.node).dtype for part in parts):
        return None
    term, *others = (read(Value(part, result.axes[:axis] + result.axes[axis + 1 :])) for part in parts)
    for place, other in enumerate(others, 1):
        term = where(Term("eq", _index(result, axis), place), other, term)
    return term


def _shifted(result: Value, places: dict[int, Term], fill: Operand = 0) -> Term | None:
    """The result's source, at other places along some axes."""
    if not places:
        return read(Value(first(result.node), result.axes))
    table = _table(first(result.node), result.axes, list(places))
    return Term("at", table, fill, *places.values()) if len(places) <= _MOST_TABLE_AXES else None


def _pad(result: Value, given: dict[str, Any]) -> Term | None:
    pads, rank, dtype = given["pad"], len(result.axes), fake(result.node).dtype
    if not all(map(is_number, (*pads, given["value"]))) or not (dtype.is_floating_point or given["value"] in (0, 1)):
        return None
    pairs = {rank - 1 - place: pair for place, pair in enumerate(zip(pads[::2], pads[1::2], strict=True))}
    places = {axis: _index(result, axis) - pair[0] for axis, pair in pairs.items() if any(pair)}
    return _shifted(result, places, cast(given["value"], dtype))


def _roll(result: Value, given: dict[str, Any]) -> Term | None:
    axes, places = [axis % len(result.axes) for axis in given["dims"]], {}
    for axis, shift in zip(axes, given["shifts"], strict=False):
        size = fake(result.node).shape[axis]
        if not is_number(shift) or not isinstance(size, int):
            return None
        place = _index(result, axis) - shift % size
        places[axis] = where(less(place, 0), place + size, place)
    return _shifted(result, places) if 0 < len(places) == len(axes) else None


def _flip(result: Value, given: dict[str, Any]) -> Term | None:
    axes = [axis % len(result.axes) for axis in given["dims"]]
    return _shifted(result, {axis: Term("size", result.axes[axis]) - _index(result, axis) - 1 for axis in axes})


def _looked_up(result: Value, source: Node, axis: int, indices: Sequence[Node], *, wraps: bool = False) -> Term | None:
    """Adjacent axes of the source, from `axis` on, give way to those of the indices.

    Where PyTorch would stop the process for an index that is out of range, the value is NaN. So it must be a real.
    """
    count, rank = len(indices), fake(source).ndim
    are_places = all(fake(each).dtype in (torch.int32, torch.int64) for each in indices)
    if not fake(source).is_floating_point() or not are_places or count > _MOST_TABLE_AXES or axis + count > rank:
        return None
    end = len(result.axes) - (rank - axis - count)
    table = _table(source, (*result.axes[:axis], *[()] * count, *result.axes[end:]), range(axis, axis + count))
    places = [read(Value(result.node, result.axes[axis:end]).operand(each)) for each in indices]
    if wraps:
        places = [where(less(each, 0), each + Term("length", table, i), each) for i, each in enumerate(places)]
    return Term("at", table, _NAN, *places)


def _indexed(result: Value, given: dict[str, Any]) -> Term | None:
    axes = [axis for axis, each in enumerate(given["indices"]) if each is not None]
    indices = given["indices"][axes[0] : axes[-1] + 1]
    return _looked_up(result, given["self"], axes[0], indices, wraps=True) if len(indices) == len(axes) else None


def _selected(result: Value, given: dict[str, Any]) -> Term | None:
    return _looked_up(result, given["self"], given["dim"] % len(result.axes), [given["index"]])


def _gather(result: Value, given: dict[str, Any]) -> Term | None:
    source, axis = given["self"], given["dim"] % len(result.axes)
    shapes = ([*fake(each).shape[:axis], *fake(each).shape[axis + 1 :]] for each in (source, result.node))
    if not same_sizes(*shapes) or not fake(source).is_floating_point():
        return None
    return Term("at", _table(source, result.axes, [axis]), _NAN, read(Value(given["index"], result.axes)))


def _arange(result: Value, given: dict[str, Any]) -> Term | None:
    start, step = given.get("start", 0), given.get("step", 1)
    if not isinstance(start, int) or not isinstance(step, int):
        return None
    place = _index(result, 0) if step == 1 else _index(result, 0) * step
    return cast(place + start if start else place, fake(result.node).dtype)


_MOVES: dict[str, Callable[[Value, dict[str, Any]], Term | None]] = {
    "repeat": _repeat,
    "fusejit::interpolate": _upsampling,
    "pixel_shuffle": _pixel_shuffle,
    "pixel_unshuffle": _pixel_unshuffle,
    "cat": _cat,
    "stack": _stack,
    "constant_pad_nd": _pad,
    "roll": _roll,
    "flip": _flip,
    "embedding": lambda result, given: _looked_up(result, given["weight"], 0, [given["indices"]]),
    "index": _indexed,
    "index_select": _selected,
    "gather": _gather,
    "arange": _arange,
}


def moving_term(result: Value) -> Term | None:
    move = _MOVES.get(name_of(result.node)) if leaves(*result.axes) else None
    return move and move(result, arguments_of(result.node))
