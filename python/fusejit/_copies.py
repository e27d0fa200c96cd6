"""Second attempts, for tensors that the kernels cannot take as they are."""

import contextlib
from typing import Any

from fusejit import _native
from fusejit._frameworks import Framework, Tensor
from fusejit._names import MODULATIONS, OUTPUTS, TENSORS
from fusejit._overlap import Extent, refuse_overlaps


def launch_on_copies(launcher: _native.Launcher, framework: Framework, arguments: dict[str, Any]) -> dict[str, Tensor]:
    """For strides that the kernels do not take, or a GPU that is not current. Any other fault is raised again."""
    tensors = {name: value for name, value in arguments.items() if name in TENSORS and framework.is_tensor(value)}
    given = [name for name in tensors if name in OUTPUTS]
    with framework.on_device(arguments["x"]):
        # Column-major scales are not packed, and should not be.
        copies = {name: tensor if name == "scale" else framework.packed(tensor) for name, tensor in tensors.items()}
        if given and any(copies[name] is not tensors[name] for name in tensors):
            # The launch would only see that the copies do not overlap.
            refuse_overlaps({name: Extent(*framework.native.locate(name, tensors[name])) for name in tensors}, given)
        outputs = _launch_broadcasting(launcher, framework, arguments | copies)
        for name in given:
            if outputs[name] is not tensors[name]:
                tensors[name][...] = outputs[name]
                outputs[name] = tensors[name]
    return outputs


def _launch_broadcasting(
    launcher: _native.Launcher, framework: Framework, arguments: dict[str, Any]
) -> dict[str, Tensor]:
    """A kernel follows a broadcast through at most three runs of axes. Past that, it gets a copy of x's size."""
    try:
        return launcher.launch(framework.native, arguments)
    except _native.ArgumentError:
        shape = tuple(arguments["x"].shape)
        expanded = {
            name: framework.packed(framework.broadcast(tensor, shape))
            for name in MODULATIONS
            if framework.is_tensor(tensor := arguments.get(name)) and _broadcasts_over_leading_axes(tensor, shape)
        }
        if expanded:
            with contextlib.suppress(_native.ArgumentError):  # the first error is about what the caller passed
                return launcher.launch(framework.native, arguments | expanded)
        raise


def _broadcasts_over_leading_axes(tensor: Tensor, shape: tuple[int, ...]) -> bool:
    return (
        tensor.ndim == len(shape) > 4
        and tensor.shape[-1] == shape[-1]
        and all(size in (1, wanted) for size, wanted in zip(tensor.shape, shape, strict=True))
    )
