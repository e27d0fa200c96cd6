"""Second attempts, for tensors that the kernels cannot take as they are."""

import contextlib
from typing import Any

from fusejit import _native
from fusejit._interop.framework import Framework, Shape, Tensor
from fusejit._names import CACHES, MODULATIONS, OUTPUTS, TABLES, TENSORS

# Column-major scales are not packed, and should not be. A cache or a table is far larger than what a call uses.
_KEPT = frozenset(("scale", *CACHES, *TABLES))
# These may be a whole layer's weights or cache, so another tensor's strides are no reason to copy them.
_COPIED_LAST = frozenset(("weight", "weight2", "weight3", "k", "v"))


def launch_on_copies(
    prepared: _native.PreparedCall, framework: Framework, arguments: dict[str, Any]
) -> dict[str, Tensor]:
    """For strides that the kernels do not take, or a GPU that is not current. Any other fault is raised again."""
    tensors = {name: value for name, value in arguments.items() if name in TENSORS and framework.is_tensor(value)}
    given = [name for name in tensors if name in OUTPUTS]

    def launch(copies: dict[str, Tensor]) -> dict[str, Tensor]:
        if given and any(copies[name] is not tensors[name] for name in copies):
            # The launch would only see that the copies do not overlap.
            extents = {name: framework.native.locate(name, tensors[name]) for name in tensors}
            _native.refuse_overlaps(prepared.kind, extents)
        return _launch_broadcasting(prepared, framework, arguments | copies)

    with framework.on_device(arguments["x"]):
        copies = {name: framework.packed(tensors[name]) for name in tensors.keys() - _KEPT - _COPIED_LAST}
        try:
            outputs = launch(copies)
        except _native.ArgumentError:
            outputs = None
        if outputs is None:
            outputs = launch(copies | {name: framework.packed(tensors[name]) for name in tensors.keys() & _COPIED_LAST})
        for name in given:
            if name in outputs and outputs[name] is not tensors[name]:
                tensors[name][...] = outputs[name]
                outputs[name] = tensors[name]
    return outputs


def _launch_broadcasting(
    prepared: _native.PreparedCall, framework: Framework, arguments: dict[str, Any]
) -> dict[str, Tensor]:
    """A kernel follows a broadcast through only a few runs of axes. Past that, it gets a copy for each row.

    Only this last attempt copies the tables, which may be negated or reversed views.
    """
    try:
        return prepared.launch(framework.native, arguments)
    except _native.ArgumentError:
        with contextlib.suppress(_native.ArgumentError):  # the first error is about what the caller passed
            expanded = {
                name: framework.packed(_broadcast(name, framework, arguments[name], shape))
                for name, (shape, *_) in prepared.tensors({"x": tuple(arguments["x"].shape)}).items()
                if name in (*MODULATIONS, *TABLES, "positions") and framework.is_tensor(arguments.get(name))
            }
            return prepared.launch(framework.native, arguments | expanded)
        raise


def _broadcast(name: str, framework: Framework, tensor: Tensor, shape: Shape) -> Tensor:
    """The tensor itself if its shape does not fit, or has so few axes that a kernel follows them."""
    is_index = name == "positions"
    padded = tensor[(..., *[None] * (len(shape) - tensor.ndim))] if is_index else tensor
    fits = padded.ndim == len(shape) and all(size in (1, full) for size, full in zip(padded.shape, shape, strict=True))
    rows = shape if is_index else shape[:-1]
    return framework.broadcast(padded, shape) if fits and len(rows) > _native.most_strided_runs else tensor
