"""Second attempts, for tensors that the kernels cannot take as they are."""

import contextlib
from typing import Any

from fusejit import _native
from fusejit._interop.framework import Framework, Tensor
from fusejit._interop.overlap import Extent, refuse_overlaps
from fusejit._names import CACHES, MODULATIONS, OUTPUTS, TABLES, TENSORS

# Column-major scales are not packed, and should not be. A cache or a table is far larger than what a call uses.
_KEPT = frozenset(("scale", *CACHES, *TABLES))


def launch_on_copies(launcher: _native.Launcher, framework: Framework, arguments: dict[str, Any]) -> dict[str, Tensor]:
    """For strides that the kernels do not take, or a GPU that is not current. Any other fault is raised again."""
    tensors = {name: value for name, value in arguments.items() if name in TENSORS and framework.is_tensor(value)}
    given = [name for name in tensors if name in OUTPUTS]
    with framework.on_device(arguments["x"]):
        copies = {name: tensor if name in _KEPT else framework.packed(tensor) for name, tensor in tensors.items()}
        if given and any(copies[name] is not tensors[name] for name in tensors):
            # The launch would only see that the copies do not overlap.
            refuse_overlaps({name: Extent(*framework.native.locate(name, tensors[name])) for name in tensors}, given)
        outputs = _launch_broadcasting(launcher, framework, arguments | copies)
        for name in given:
            if name in outputs and outputs[name] is not tensors[name]:
                tensors[name][...] = outputs[name]
                outputs[name] = tensors[name]
    return outputs


def _launch_broadcasting(
    launcher: _native.Launcher, framework: Framework, arguments: dict[str, Any]
) -> dict[str, Tensor]:
    """A kernel follows a broadcast through at most three runs of axes. Past that, it gets a copy for each row.

    Only this last attempt copies the tables, which may be negated or reversed views.
    """
    try:
        return launcher.launch(framework.native, arguments)
    except _native.ArgumentError:
        expanded = {
            name: framework.packed(_for_each_row(name, framework, arguments))
            for name in (*MODULATIONS, *TABLES, "positions")
            if framework.is_tensor(arguments.get(name))
        }
        if expanded:
            with contextlib.suppress(_native.ArgumentError):  # the first error is about what the caller passed
                return launcher.launch(framework.native, arguments | expanded)
        raise


def _for_each_row(name: str, framework: Framework, arguments: dict[str, Any]) -> Tensor:
    """The tensor broadcast over x's leading axes, or else itself, if there are few or its shape does not fit."""
    tensor, rows = arguments[name], tuple(arguments["x"].shape[:-1])
    if len(rows) <= 3:
        return tensor
    if arguments.get("k") is not None:  # the heads of a token share its angles
        rows = rows[:-1] if name == "positions" else (*rows[:-1], 1)
    if name == "positions":
        padded, shape = tensor[(..., *[None] * (len(rows) - tensor.ndim))], rows
    else:
        padded, shape = tensor, (*rows, *tensor.shape[-1:])
    fits = padded.ndim == len(shape) and all(size in (1, full) for size, full in zip(padded.shape, shape, strict=True))
    return framework.broadcast(padded, shape) if fits else tensor
