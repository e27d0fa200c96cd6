"""torch.ops.fusejit.run_updating: a call that writes into caches, in a functional graph. No stored program has it."""

from collections.abc import Sequence

import torch

from fusejit.torch._ops.custom_op import run_into


def _on_copies(
    signature: str,
    tensors: Sequence[torch.Tensor],
    numbers: Sequence[float],
    caches: Sequence[torch.Tensor],
    order: Sequence[int],
) -> list[torch.Tensor]:
    """What the op means: y, and the caches' new values. `order` permutes a cache's axes into those of the call.

    Both back ends write into the caches themselves, so nothing else in the graph may read their old values.
    """
    updated = [cache.clone() for cache in caches]
    return [run_into(signature, tensors, numbers, [cache.permute(*order) for cache in updated]), *updated]


_op = torch.library.custom_op(
    "fusejit::run_updating",
    _on_copies,
    mutates_args=(),
    schema="(str signature, Tensor[] tensors, float[] numbers, Tensor[] caches, int[] order) -> Tensor[]",
)
_op.register_fake(_on_copies)
run_updating = torch.ops.fusejit.run_updating.default
