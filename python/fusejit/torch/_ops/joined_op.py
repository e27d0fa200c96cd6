"""torch.ops.fusejit.run_joined: calls whose results lie side by side in one tensor. No stored program has this op."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from fusejit.torch._ops.custom_op import run
from fusejit.torch._ops.signature import number_names, tensor_names


def parts_of(signatures: Sequence[str], tensors: Sequence[Any], numbers: Sequence[float]) -> Iterator[tuple[Any, ...]]:
    """The arguments of fusejit::run for each part."""
    waiting_tensors, waiting_numbers = iter(tensors), iter(numbers)
    for signature in signatures:
        own_tensors = itertools.islice(waiting_tensors, len(tensor_names(signature)))
        own_numbers = itertools.islice(waiting_numbers, len(number_names(signature)))
        yield signature, list(own_tensors), list(own_numbers)


def _concatenated(signatures: list[str], tensors: list[torch.Tensor], numbers: list[float], axis: int) -> torch.Tensor:
    """What the op means. Both back ends replace the op by launches that write in place."""
    return torch.cat([run(*part)[0] for part in parts_of(signatures, tensors, numbers)], axis).contiguous()


run_joined = torch.library.custom_op(
    "fusejit::run_joined",
    _concatenated,
    mutates_args=(),
    schema="(str[] signatures, Tensor[] tensors, float[] numbers, int axis) -> Tensor",
)
run_joined.register_fake(_concatenated)
