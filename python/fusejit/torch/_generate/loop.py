"""The loop over the tokens of one call."""

import contextlib
from typing import Any

import torch
from transformers.generation import GenerateDecoderOnlyOutput

from fusejit.torch._generate import obstacles
from fusejit.torch._generate.arrivals import Arrivals
from fusejit.torch._generate.choice import Choice
from fusejit.torch._generate.steps import PlainSteps, StaticSteps

_LEAD = 2  # steps that the GPU has in hand whenever the host waits. So many may run after the end, and are dropped


class Loop:
    """The arguments are those of transformers' own loop for greedy search and sampling."""

    def __init__(
        self,
        model: Any,
        input_ids: torch.Tensor,
        processors: Any,
        criteria: Any,
        config: Any,
        streamer: Any,
        model_kwargs: dict[str, Any],
    ) -> None:
        self._prompt, self._config, self._streamer = input_ids, config, streamer
        self._plain, self._choice = PlainSteps(model, model_kwargs), Choice(input_ids, processors, criteria, config)
        self._arrivals = Arrivals(len(input_ids), self._choice.end_tokens, streamer)
        self._sequences = input_ids  # with the tokens that were chosen on the host

    def run(self) -> Any:
        model, device = self._plain.model, self._prompt.device
        for_decode = getattr(model, "_optimize_model_for_decode", contextlib.nullcontext)
        with torch.cuda.device(device if device.type == "cuda" else -1):
            self._choose(self._plain.prefill(self._prompt, self._config))
            with for_decode():
                if self._goes_on():
                    self._run_static()
                while self._goes_on():
                    self._choose(self._plain.step(self._sequences))
            self._arrivals.have_ended()
        if self._streamer is not None:
            self._streamer.end()
        if not self._config.return_dict_in_generate:
            return self._arrived()
        records = {"scores": self._choice.scores, "logits": self._choice.logits}
        return GenerateDecoderOnlyOutput(sequences=self._arrived(), **records, **self._plain.caches)

    @property
    def _length(self) -> int:
        return self._prompt.shape[1] + self._arrivals.sent

    def _goes_on(self, lead: int = 0) -> bool:
        return self._length < self._choice.most_length and not self._arrivals.have_ended(lead=lead)

    def _arrived(self) -> torch.Tensor:
        return torch.cat([self._prompt, torch.tensor(self._arrivals.tokens, device=self._prompt.device).T], 1)

    def _choose(self, logits: torch.Tensor) -> None:
        self._sequences, stopped = self._choice.on_host(self._sequences, logits)
        self._arrivals.send(self._choice.tokens, stopped)

    def _run_static(self) -> None:
        """Runs to the end, or else leaves the rest to plain steps."""
        steps = None
        try:
            steps = StaticSteps(
                self._plain, self._sequences, self._choice.tokens, self._choice.most_length - self._length
            )
            while self._goes_on(_LEAD if steps.may_run_ahead else 0):
                self._step(steps)
        except obstacles.Obstacle as obstacle:
            if self._goes_on():
                obstacles.warn(str(obstacle))
                self._sequences = self._arrived()
                if steps is not None:
                    steps.give_way()
                return
        self._arrivals.have_ended()
        if steps is not None:
            steps.close(len(self._arrivals.tokens) - 1)

    def _step(self, steps: StaticSteps) -> None:
        if not (steps.needs_host or self._choice.needs_host):
            self._choice.prepare(self._length)
            steps.step(self._sequences, self._choice.on_device)
            self._arrivals.send(self._choice.tokens)
            return
        # The GPU works on these while the host waits for the token before, so no processor sees a step too many.
        logits = steps.step(self._sequences)
        if not self._arrivals.have_ended():
            self._choose(logits)
