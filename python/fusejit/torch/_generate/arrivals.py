"""Brings the tokens to the host while the GPU goes on, and tells when every sequence has ended."""

import collections
from collections.abc import Collection
from typing import Any

import torch


class Arrivals:
    def __init__(self, batch: int, end_tokens: Collection[int], streamer: Any) -> None:
        self.tokens: list[list[int]] = []  # of each step that counts, which is none after the one that ends all
        self.sent = 0
        self._end_tokens, self._streamer = end_tokens, streamer
        self._open = set(range(batch))
        self._on_the_way: collections.deque[tuple[list[torch.Tensor], Any]] = collections.deque()

    def send(self, tokens: torch.Tensor, stopped: torch.Tensor | None = None) -> None:
        """`stopped` says which sequences end here although they have no end token. Does not wait for the GPU."""
        copies = [each.to("cpu", non_blocking=True, copy=True) for each in (tokens, stopped) if each is not None]
        self._on_the_way.append((copies, torch.cuda.current_stream().record_event() if tokens.is_cuda else None))
        self.sent += 1

    def have_ended(self, *, lead: int = 0) -> bool:
        """Waits for all steps but the latest `lead`, and goes by those."""
        while self._open and len(self._on_the_way) > lead:
            (tokens, *stopped), event = self._on_the_way.popleft()
            if event is not None:
                event.synchronize()
            self.tokens.append(values := tokens.tolist())
            self._open -= {row for row, token in enumerate(values) if token in self._end_tokens}
            self._open -= {row for flags in stopped for row, flag in enumerate(flags.tolist()) if flag}
            if self._streamer is not None:
                self._streamer.put(
                    torch.tensor(values, device="cpu")
                )  # a streamer may keep it, and so gets no pinned one
        return not self._open
