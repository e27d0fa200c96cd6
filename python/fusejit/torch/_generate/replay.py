"""Runs a function as a CUDA graph."""

import contextlib
import gc
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from fusejit.torch._generate import obstacles

# While one thread captures, PyTorch's generator refuses to draw for any other.
generator_lock = threading.Lock()


class Pool(NamedTuple):
    """Memory for a graph's tensors. PyTorch would keep a dropped graph's until it runs out, so graphs pass it on."""

    holder: Any  # a graph, which is never replayed again once the pool has been passed on
    stream: Any  # on which alone the memory can be reused


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """The collector might free another CUDA graph, which would end a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Replay:
    """The first call runs the function, which may compile. The second captures it. Then its result stays in place."""

    def __init__(self, idle_pools: list[Pool]) -> None:
        self._idle_pools, self._calls = idle_pools, 0
        self._pool: Pool | None = None
        self._result: torch.Tensor | None = None

    def __call__(self, function: Callable[[], torch.Tensor]) -> torch.Tensor:
        """Every call must pass a function that does the same."""
        self._calls += 1
        if self._calls == 2 and self._result is not None and self._result.is_cuda:
            try:
                self._capture(function)
            except RuntimeError as error:  # nothing has run
                obstacles.warn(f"the capture failed ({str(error).partition(chr(10))[0]})", "runs without a CUDA graph")
        if self._pool is not None and self._result is not None:
            self._pool.holder.replay()
        else:
            self._result = function()
        return self._result

    def _capture(self, function: Callable[[], torch.Tensor]) -> None:
        """torch.cuda.graph() would wait for the whole GPU, and empty the allocator's cache."""
        graph, earlier = torch.cuda.CUDAGraph(), None
        with contextlib.suppress(IndexError):  # other threads take pools too
            earlier = self._idle_pools.pop()
        stream = earlier.stream if earlier else torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with generator_lock, _without_collections(), torch.cuda.stream(stream):
            graph.capture_begin(pool=earlier and earlier.holder.pool(), capture_error_mode="thread_local")
            try:
                self._result = function()
            finally:
                graph.capture_end()
        torch.cuda.current_stream().wait_stream(stream)
        self._pool = Pool(graph, stream)

    def close(self) -> None:
        """Waits for the replays, since the pool's next user may be on another stream."""
        if self._pool is not None:
            torch.cuda.current_stream().synchronize()
            self._result = None
            self._idle_pools.append(self._pool)
        self._pool = self._result = None
