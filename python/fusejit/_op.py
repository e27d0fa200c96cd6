"""Prepared ops."""

import functools
import json
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fusejit import _native
from fusejit._default import default_runtime
from fusejit._interop.copies import launch_on_copies
from fusejit._interop.dlpack import launch_on_stream
from fusejit._interop.framework import Shape, Tensor
from fusejit._interop.lookup import by_tensor_type, framework_of
from fusejit._interop.tracing import is_tracing
from fusejit._names import CACHES, OUTPUTS


class Layout(NamedTuple):
    shape: Shape
    strides: Shape  # in elements; none means packed
    dtype: str  # PyTorch's name for it


def dtype_name(dtype: Any) -> str:
    return (dtype.__name__ if isinstance(dtype, type) else str(dtype)).removeprefix("torch.")


def _as_json(value: Any) -> Any:
    """For the frameworks' dtypes and numbers."""
    if hasattr(value, "item") and getattr(value, "ndim", None) == 0 and not isinstance(value, type):
        return value.item()
    return dtype_name(value)


def to_json(entry: Mapping[str, Any]) -> str:
    try:
        return json.dumps(dict(entry), default=_as_json, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise _native.ConfigError(f"the entry should be a dict as in a JSON config: {error}") from None


class Op:
    """One entry of a deployment config, ready to launch on PyTorch's, CuPy's or any other DLPack tensors.

    Its kernels are loaded on `device`, or else on the current GPU. The first call with tensors of another GPU
    loads them there too.
    """

    def __init__(self, entry: Mapping[str, Any], *, device: int | None = None) -> None:
        self._prepared = default_runtime().create(to_json(entry), device)

    @classmethod
    def _wrap(cls, prepared: _native.PreparedCall) -> "Op":
        op = cls.__new__(cls)
        op._prepared = prepared
        return op

    @property
    def name(self) -> str:
        return self._prepared.name

    def outputs(self, shape: Sequence[int]) -> dict[str, Layout]:
        """What a call returns for an x of this shape."""
        tensors = self._prepared.tensors({"x": tuple(map(operator.index, shape))})
        return {name: Layout(*rule[:3]) for name, rule in tensors.items() if name in OUTPUTS and name not in CACHES}

    def __call__(self, *, stream: Any = None, **arguments: Any) -> dict[str, Tensor]:
        """Launches on the framework's current stream, and returns the outputs by name. Given ones are written in place.

        Caches are written and not returned. With `stream`, a CUDA stream or its handle, the tensors may be any
        library's, and every output must be given.
        """
        if is_tracing(arguments.get("x")):
            raise _native.ArgumentError("PyTorch cannot trace a fusejit.Op; call a function such as fusejit.rms_norm")
        return self._launch(arguments) if stream is None else launch_on_stream(self._prepared, arguments, stream)

    def _launch(self, arguments: dict[str, Any]) -> dict[str, Tensor]:
        x = arguments.get("x")
        framework = by_tensor_type.get(type(x)) or framework_of(x)
        try:
            return framework.launch(self._prepared, arguments)
        except _native.ArgumentError:
            pass
        framework.admit(arguments)
        return framework.launch_on_plain(functools.partial(launch_on_copies, self._prepared, framework), arguments)
