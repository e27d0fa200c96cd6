"""Prepared ops."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fusejit import _native
from fusejit._default import default_runtime
from fusejit._frameworks import Framework, Shape, Tensor, framework_of
from fusejit._tracing import is_tracing

OUTPUTS = ("y", "residual_out", "scale", "mean", "variance", "rstd", "norm", "y_unquantized")


class Layout(NamedTuple):
    shape: Shape
    strides: Shape  # in elements; none means packed
    dtype: str  # PyTorch's name for it


def _as_json(value: Any) -> Any:
    """For the frameworks' dtypes and numbers."""
    if hasattr(value, "item") and getattr(value, "ndim", None) == 0 and not isinstance(value, type):
        return value.item()
    return str(getattr(value, "__name__", value)).removeprefix("torch.")


def to_json(entry: Mapping[str, Any]) -> str:
    try:
        return json.dumps(dict(entry), default=_as_json, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise _native.ConfigError(f"the entry should be a dict as in a JSON config: {error}") from None


class Op:
    """One entry of a deployment config, ready to launch on PyTorch tensors or CuPy arrays.

    Its kernels are loaded on `device`, or else on the current GPU. The first call with tensors of another GPU
    loads them there too.
    """

    def __init__(self, entry: Mapping[str, Any], *, device: int | None = None) -> None:
        self._launcher = default_runtime().create(to_json(entry), device)

    @classmethod
    def _wrap(cls, launcher: _native.Launcher) -> "Op":
        op = cls.__new__(cls)
        op._launcher = launcher
        return op

    @property
    def name(self) -> str:
        return self._launcher.name

    def outputs(self, shape: Sequence[int]) -> dict[str, Layout]:
        """What a call returns for an x of this shape."""
        return {name: Layout(*layout) for name, layout in self._launcher.outputs(tuple(shape)).items()}

    def __call__(self, **arguments: Any) -> dict[str, Tensor]:
        """Launches on the current stream, and returns all outputs by name. Given ones are written in place."""
        if is_tracing():
            raise _native.ArgumentError("PyTorch cannot trace a fusejit.Op; call a function such as fusejit.rms_norm")
        return self._launch(arguments)

    def _launch(self, arguments: dict[str, Any]) -> dict[str, Tensor]:
        framework = framework_of(arguments.get("x"))
        framework.admit(arguments)
        try:
            return self._launcher.launch(framework.native, arguments)
        except _native.ArgumentError:
            pass
        return self._launch_on_copies(framework, arguments)

    def _launch_on_copies(self, framework: Framework, arguments: dict[str, Any]) -> dict[str, Tensor]:
        """For strides that the kernels do not take, or a GPU that is not current. Any other fault is raised again."""
        with framework.on_device(arguments["x"]):
            # Column-major scales are not packed, and should not be.
            copies = {
                name: framework.packed(value) if isinstance(value, framework.tensor_type) and name != "scale" else value
                for name, value in arguments.items()
            }
            outputs = self._launcher.launch(framework.native, copies)
            for name, result in outputs.items():
                if (given := arguments.get(name)) is not None and given is not result:
                    given[...] = result
                    outputs[name] = given
        return outputs
