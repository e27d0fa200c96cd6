"""The static cache that the compiled step uses. It takes the keys of the call's own, and hands new ones back."""

from typing import Any

import torch
from torch.nn import functional
from transformers.cache_utils import Cache, DynamicLayer, StaticLayer

from fusejit._interop import torch_private

KEY_AXIS = 2


class _Layer(StaticLayer):  # type: ignore[misc]
    """Its room is a size of its tensors, so one compiled graph serves any. Under a sliding window the mask hides the
    older keys, which attention then does not read.
    """

    def __init__(self, keys: torch.Tensor, values: torch.Tensor, length: int) -> None:
        super().__init__(max_cache_len=0)
        self.keys, self.values, self.cumulative_length = keys, values, keys.new_full((), length, dtype=torch.int64)
        self.device, self.dtype, self.is_initialized = keys.device, keys.dtype, True

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.keys.shape[KEY_AXIS], 0

    def get_max_length(self) -> int:
        return self.keys.shape[KEY_AXIS]


class _Length(DynamicLayer):  # type: ignore[misc]
    def __init__(self, length: int) -> None:
        super().__init__()
        self._length = length

    def get_seq_length(self) -> int:
        return self._length


def outline_of(cache: Any, length: int) -> Any:
    """A cache of as many layers that only tells this length, for a model to prepare its inputs by."""
    return Cache(layers=[_Length(length)] * len(cache.layers))


def _copied(layer: Any, length: int, room: int) -> _Layer:
    """Each of transformers' layers starts with its latest keys in order, which under a window are not all."""
    held = min(length, layer.keys.shape[KEY_AXIS])
    keys, values = (
        functional.pad(each[:, :, :held], (0, 0, length - held, room - length)).contiguous()
        for each in (layer.keys, layer.values)
    )
    if isinstance(layer, DynamicLayer):  # frees its own
        layer.keys, layer.values = (each[:, :, length - held : length] for each in (keys, values))
    for each in (keys, values):
        torch_private.maybe_mark_dynamic(each, [0, KEY_AXIS])
    return _Layer(keys, values, length)


class StaticCopy:
    """Of a cache with `length` tokens, in which obstacles.in_cache() found nothing."""

    def __init__(self, own: Any, length: int, room: int) -> None:
        self._own, self._start = own, length
        self.cache = Cache(layers=[_copied(layer, length, room) for layer in own.layers])

    def hand_back(self, length: int) -> None:
        """Once: brings the call's own cache to this length, and frees the copy."""
        for own in self._own.layers:
            layer = self.cache.layers.pop(0)
            if length > self._start:
                own.update(*(each[:, :, self._start : length] for each in (layer.keys, layer.values)))
