"""The model's steps after the prompt: as transformers runs them, and compiled over a static cache."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from transformers.cache_utils import Cache

from fusejit._interop import torch_private
from fusejit.torch._generate import obstacles
from fusejit.torch._generate.caches import StaticCopy, outline_of
from fusejit.torch._generate.compiled import compiled_step_of
from fusejit.torch._generate.obstacles import Obstacle
from fusejit.torch._generate.replay import Replay

_MASK = "attention_mask"
_LEAST_GROWTH = 1024  # tokens. A full cache is copied into one of twice the room, which takes a new capture
_ROOM_STEP = 64  # PyTorch's attention would compile again for a mask that is aligned otherwise


class PlainSteps:
    """Each gives the logits of the last token. `kwargs` are transformers' model_kwargs."""

    def __init__(self, model: Any, kwargs: dict[str, Any]) -> None:
        self.model, self.kwargs = model, kwargs

    def prefill(self, input_ids: torch.Tensor, config: Any) -> torch.Tensor:
        return self._logits_of(self.model._prefill(input_ids, config, self.kwargs))

    def step(self, sequences: torch.Tensor) -> torch.Tensor:
        return self._logits_of(self.model(**self.inputs_for(sequences), return_dict=True))

    @property
    def caches(self) -> dict[str, Any]:
        """The call's cache, if it has one, by the name that this release of transformers gives it."""
        return {name: value for name, value in self.kwargs.items() if isinstance(value, Cache)}

    def inputs_for(self, sequences: torch.Tensor, **changes: Any) -> dict[str, Any]:
        kwargs = self.kwargs | changes | {"next_sequence_length": 1 if self.kwargs["use_cache"] else None}
        return dict(self.model.prepare_inputs_for_generation(sequences, **kwargs))

    def advance(self, outputs: Any = ()) -> None:
        self.kwargs = self.model._update_model_kwargs_for_generation(outputs, self.kwargs)

    def _logits_of(self, outputs: Any) -> torch.Tensor:
        self.advance(outputs)
        return outputs.logits[:, -1]  # type: ignore[no-any-return]


def _are_alike(new: Any, old: Any) -> bool:
    if isinstance(new, torch.Tensor) and isinstance(old, torch.Tensor):
        return (new.shape, new.dtype, new.device) == (old.shape, old.dtype, old.device)
    return new is old or (isinstance(new, int | float | str) and type(new) is type(old) and new == old)


class StaticSteps:
    """Raises Obstacle, before a step has changed anything, if the steps from there on must be plain."""

    def __init__(self, plain: PlainSteps, sequences: torch.Tensor, tokens: torch.Tensor, most_steps: float) -> None:
        """Each step reads `tokens`, which at first are the last of `sequences`."""
        self._own: Any
        self._name, self._own = next(iter(plain.caches.items()), ("", None))
        if reason := obstacles.in_cache(self._own if plain.kwargs["use_cache"] else None):
            raise Obstacle(reason)
        self._plain, self._tokens, self._compiled = plain, tokens[:, None], compiled_step_of(plain.model)
        self._start = self._length = self._room = int(self._own.get_seq_length())  # the tokens in the cache
        self._end, self._unrecorded = self._start + most_steps, 0
        if 0 < self._own.get_max_length() < self._end and not any(self._own.is_sliding):
            self._end = self._own.get_max_length()
        config = plain.model.config.get_text_config(decoder=True)
        self._positions = getattr(config, "max_position_embeddings", None) or math.inf
        inputs = self._prepared(sequences)
        # transformers' own method counts the positions on and extends the mask, and so does a step here.
        self.needs_host = "cache_position" in inputs or not obstacles.is_inherited(
            plain.model, "prepare_inputs_for_generation"
        )
        self._inputs = {
            name: value.clone(memory_format=torch.contiguous_format) if isinstance(value, torch.Tensor) else value
            for name, value in inputs.items()
        }
        if _MASK in inspect.signature(plain.model.forward).parameters and self._inputs.get(_MASK) is None:
            self._inputs[_MASK] = tokens.new_ones(len(tokens), self._length + 1)  # so a padded batch compiles nothing
        self._copy: StaticCopy | None = None
        self._replay = Replay(self._compiled.idle_pools)

    def _prepared(self, sequences: torch.Tensor) -> dict[str, Any]:
        """The model's inputs for the next step, but for the cache."""
        outline = outline_of(self._own, self._length)
        inputs = self._plain.inputs_for(sequences, **{self._name: outline})
        input_ids, mask = inputs.get("input_ids"), inputs.get(_MASK)
        has_mask = mask is None or getattr(mask, "shape", None) == (len(sequences), self._length + 1)
        if inputs.pop(self._name, None) is not outline or not _are_alike(input_ids, self._tokens) or not has_mask:
            raise Obstacle("the model prepares a step that is not one token over its cache")
        return inputs

    def _take(self, inputs: dict[str, Any]) -> None:
        """Copies the inputs to where the graph reads them."""
        if (mask := inputs.pop(_MASK, None)) is not None:
            self._inputs[_MASK][:, : self._length + 1] = mask
        if inputs.keys() != self._inputs.keys() - {_MASK} or not all(
            _are_alike(value, self._inputs[name]) for name, value in inputs.items()
        ):
            raise Obstacle("the model's inputs change their form from step to step")
        for name, value in inputs.items():
            if isinstance(value, torch.Tensor):
                self._inputs[name].copy_(value)

    def _grow(self) -> None:
        if self._length >= self._end:
            raise Obstacle("the call's static cache is full")
        self._hand_back(self._length)
        wanted = int(min(self._length + max(self._length, _LEAST_GROWTH), self._end))
        self._room = -(-wanted // _ROOM_STEP) * _ROOM_STEP
        self._copy, self._replay = StaticCopy(self._own, self._length, self._room), Replay(self._compiled.idle_pools)
        self._inputs |= {} if self.needs_host else {"input_ids": self._tokens}
        if (mask := self._inputs.get(_MASK)) is not None:
            self._inputs[_MASK] = functional.pad(mask, (0, self._room - mask.shape[1]), value=1)
            torch_private.maybe_mark_dynamic(self._inputs[_MASK], 1)
        for value in self._inputs.values():
            if isinstance(value, torch.Tensor) and value.ndim > 1 and len(value) == len(self._tokens):
                torch_private.maybe_mark_dynamic(value, 0)

    def step(self, sequences: torch.Tensor, then: Callable[[torch.Tensor], None] | None = None) -> torch.Tensor:
        """The logits, which the next step overwrites. `then` gets them within the graph, and is the same each time.

        `sequences` need only be up to date if `needs_host`.
        """
        if self._is_full:
            self._grow()
        if self.needs_host:
            self._take(self._prepared(sequences))

        def run() -> torch.Tensor:
            assert self._copy is not None
            cache = self._copy.cache
            logits: torch.Tensor = self._compiled(self._plain.model, self._inputs | {self._name: cache}, cache)
            if not self.needs_host and self._inputs.get("position_ids") is not None:
                self._inputs["position_ids"] += 1
            if then is not None:
                then(logits)
            return logits

        logits = self._replay(run)
        self._length += 1
        if self.needs_host:
            self._plain.advance()
        else:
            self._unrecorded += 1
        return logits

    @property
    def _is_full(self) -> bool:
        return self._length >= min(self._room, self._end)

    @property
    def may_run_ahead(self) -> bool:
        """Whether the next step does no harm if the call turns out to have ended before it.

        It would if it handed keys back first, or looked up a position past the end of the model's table.
        """
        return not self._is_full and self._length < self._positions

    def _hand_back(self, length: int) -> None:
        self._replay.close()
        if self._copy is not None:
            self._copy.hand_back(length)
        self._copy = None

    def close(self, steps: int) -> None:
        """The call's own cache gets the keys of the first so many steps. Any later ones ran ahead of the end."""
        self._hand_back(self._start + steps)

    def give_way(self) -> None:
        """Leaves all as if the steps so far had been plain."""
        self._hand_back(self._length)
        for _ in range(self._unrecorded):
            self._plain.advance()
