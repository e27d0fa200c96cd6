"""From a step's logits to its tokens, as transformers' processors and stopping criteria ask."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import transformers

from fusejit import _functions
from fusejit.torch._generate.replay import generator_lock

# In the order in which sample() applies them, with its settings, which are also their attributes.
_WARPERS = {
    transformers.TemperatureLogitsWarper: "temperature",
    transformers.TopKLogitsWarper: "top_k",
    transformers.TopPLogitsWarper: "top_p",
    transformers.MinPLogitsWarper: "min_p",
}
_DRAWS_AHEAD = 256  # steps. A draw between two replays takes 12 µs, so one serves many steps


def _less_warpers(processors: Sequence[Any]) -> tuple[list[Any], dict[str, float]]:
    """The processors before the last few that sample() can stand for, and its settings for those."""
    left, settings = list(processors), {}
    for warper, name in reversed(_WARPERS.items()):
        last = left[-1] if left else None
        is_plain = getattr(last, "filter_value", -math.inf) == -math.inf and getattr(last, "min_tokens_to_keep", 1) == 1
        if type(last) is warper and is_plain:
            settings[name] = getattr(left.pop(), name)
    return left, settings


def _least_length(processor: Any, end_tokens: set[int]) -> int | None:
    """The length below which the processor forbids the end tokens, if that is all it does."""
    kinds = (transformers.MinLengthLogitsProcessor, transformers.MinNewTokensLengthLogitsProcessor)
    if type(processor) not in kinds or set(processor.eos_token_id.flatten().tolist()) != end_tokens:
        return None
    is_total = type(processor) is kinds[0]
    return int(processor.min_length if is_total else processor.prompt_length_to_skip + processor.min_new_tokens)


class Choice:
    """`tokens` has the latest token of each sequence, and stays where it is, so a CUDA graph may write it."""

    def __init__(
        self, input_ids: torch.Tensor, processors: Sequence[Any], criteria: Sequence[Any], config: Any
    ) -> None:
        batch, device = len(input_ids), input_ids.device
        self.tokens = torch.zeros(batch, dtype=torch.int64, device=device)
        self.scores: Any = () if config.return_dict_in_generate and config.output_scores else None
        self.logits: Any = () if config.return_dict_in_generate and config.output_logits else None

        limits = [each for each in criteria if type(each) is transformers.MaxLengthCriteria]
        ends = [each for each in criteria if type(each) is transformers.EosTokenCriteria]
        self.most_length = min((each.max_length for each in limits), default=math.inf)
        self.end_tokens = {token for each in ends for token in each.eos_token_id.flatten().tolist()}
        self._criteria = transformers.StoppingCriteriaList(each for each in criteria if each not in (*limits, *ends))
        self._end_tokens = torch.tensor(sorted(self.end_tokens), dtype=torch.int64, device=device)
        # A lone sequence ends the call, so it is never padded.
        pads = batch > 1 and any(hasattr(each, "eos_token_id") for each in criteria)
        self._pad = config._pad_token_tensor.to(device) if pads else None
        self._has_ended = torch.zeros(batch, dtype=torch.bool, device=device)

        folds = config.do_sample and self.scores is None
        others, self._settings = _less_warpers(processors) if folds else (list(processors), {})
        self._processors = transformers.LogitsProcessorList(others)
        self._settings |= {} if config.do_sample else {"temperature": 0}
        # The first row is the next choice's.
        self._draws = torch.empty(_DRAWS_AHEAD, batch, dtype=torch.float32, device=device) if config.do_sample else None

        least_lengths = [_least_length(each, self.end_tokens) for each in others]
        self.needs_host = None in least_lengths or bool(self._criteria) or (self.scores, self.logits) != (None, None)
        self._least_length = max(filter(None, least_lengths), default=0)
        self._end_bias: torch.Tensor | None = None  # for each token of the vocabulary, while the end is forbidden
        self._prompt_length = input_ids.shape[1]

    def on_host(self, sequences: torch.Tensor, logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        """Chooses with the processors and criteria. Returns the longer sequences, and which a criterion ends."""
        if self._least_length and not self.needs_host and self._end_bias is None:
            is_end = torch.isin(torch.arange(logits.shape[-1], device=logits.device), self._end_tokens)
            self._end_bias = logits.new_zeros(logits.shape[-1]).masked_fill(is_end, -math.inf)
        scores = logits = logits.to(torch.float32, copy=True)
        scores = self._processors(sequences, scores)
        self.scores = None if self.scores is None else (*self.scores, scores)
        self.logits = None if self.logits is None else (*self.logits, logits)
        self.prepare(sequences.shape[1])
        self._choose(scores)
        sequences = torch.cat([sequences, self.tokens[:, None]], 1)
        stopped = self._criteria(sequences, self.scores) if self._criteria else None
        if stopped is not None:
            self._has_ended |= stopped
        return sequences, stopped

    def prepare(self, length: int) -> None:
        """Before each choice, for sequences of this length. It does what a CUDA graph could not."""
        if self._draws is not None and (length - self._prompt_length) % _DRAWS_AHEAD == 0:
            with generator_lock:
                self._draws.uniform_()
        if self._end_bias is not None and length == max(self._least_length, self._prompt_length):
            self._end_bias.zero_()

    def on_device(self, logits: torch.Tensor) -> None:
        """Unless `needs_host`, it chooses as on_host() would, and a CUDA graph may hold it."""
        self._choose(logits if self._end_bias is None else logits + self._end_bias)

    def _choose(self, scores: torch.Tensor) -> None:
        _functions.sample(scores, None if self._draws is None else self._draws[0], y=self.tokens, **self._settings)
        if self._draws is not None:
            self._draws.copy_(self._draws.roll(-1, 0))
        if self._pad is not None:
            torch.where(self._has_ended, self._pad, self.tokens, out=self.tokens)
            self._has_ended |= (self.tokens[:, None] == self._end_tokens).any(1)
