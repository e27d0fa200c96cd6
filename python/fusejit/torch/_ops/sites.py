"""The calls of a compiled graph, which go to the native code with nothing in between.

Code in Inductor's caches calls site() and its result's launch_into(), so both must keep their arguments.
"""

from collections.abc import Sequence
from typing import Any

import torch

from fusejit import _calls, _native
from fusejit._interop.lookup import pytorch
from fusejit.torch._ops.custom_op import with_inputs_apart
from fusejit.torch._ops.signature import decode, tensor_names


def _as_tensor(value: Any) -> Any:
    if not isinstance(value, tuple):
        return value
    tensor, shape, strides, offset = value
    strides = strides or torch.empty(shape, device="meta").stride()
    return tensor.as_strided(shape, strides, tensor.storage_offset() + offset)


def site(signature: str, numbers: Sequence[float], new_outputs: Sequence[str] = ()) -> _native.Site:
    """A call passes the signature's tensors, and then one for each of `new_outputs`. The first call makes the op."""
    names = tensor_names(signature)
    kind, fixed = decode(signature, names, numbers)
    names, outputs = [*names, *new_outputs], _calls.output_names(kind, fixed)

    def launch_in_python(*tensors: Any) -> tuple[tuple[torch.Tensor, ...], _native.PreparedCall]:
        arguments = fixed | dict(zip(names, map(_as_tensor, tensors), strict=True))
        results, op = with_inputs_apart(lambda arguments: _calls.launch(kind, arguments), arguments)
        return tuple(results[name] for name in outputs), op._prepared

    return _native.Site(pytorch().native, names, _calls.numbers_of(fixed), outputs, launch_in_python)
