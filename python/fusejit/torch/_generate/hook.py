"""Has transformers prepare a call, and hand it to the loop through its `custom_generate` hook."""

import functools
import inspect
from collections.abc import Sequence
from typing import Any

import torch
from transformers import GenerationMixin, StoppingCriteriaList, StopStringCriteria

from fusejit.torch._generate import obstacles
from fusejit.torch._generate.loop import Loop

_PARAMETERS = [*inspect.signature(GenerationMixin.generate).parameters][1:]


def _decode(
    streamer: Any,
    model: Any,
    input_ids: torch.Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    **model_kwargs: Any,
) -> Any:
    """transformers gives a hook no streamer, but has sent it the prompt."""
    if reason := obstacles.in_model(model, input_ids):
        obstacles.warn(reason)
        steps = (logits_processor, stopping_criteria, generation_config)
        return model._sample(input_ids, *steps, streamer=streamer, **model_kwargs)
    loop = Loop(model, input_ids, logits_processor, stopping_criteria, generation_config, streamer, model_kwargs)
    return loop.run()


def _with_stop_strings(config: Any, settings: dict[str, Any]) -> dict[str, Any]:
    """transformers drops the tokenizer of a call that has a hook, so the criterion is made here."""
    if config.stop_strings is None or settings.get("tokenizer") is None:
        return settings
    criteria = settings.get("stopping_criteria") or []
    if not any(isinstance(each, StopStringCriteria) for each in criteria):
        criteria = [*criteria, StopStringCriteria(settings["tokenizer"], config.stop_strings)]
    return settings | {"stop_strings": None, "stopping_criteria": StoppingCriteriaList(criteria)}


def generate_through_hook(model: Any, inputs: Sequence[Any], settings: dict[str, Any]) -> Any:
    if not hasattr(model, "generate") or not hasattr(model, "_prepare_generation_config"):
        raise TypeError(f"model is a {type(model).__name__}; it should be a model of transformers that can generate")
    named = dict(zip(_PARAMETERS[1:], inputs[1:], strict=False)) | settings
    options = {name: value for name, value in named.items() if name not in _PARAMETERS}
    config, _ = model._prepare_generation_config(named.get("generation_config"), **options)
    if reason := obstacles.in_release() or obstacles.in_settings(config, named) or obstacles.in_design(model):
        obstacles.warn(reason)
        return model.generate(*inputs, **settings)
    hook = functools.partial(_decode, named.get("streamer"))
    return model.generate(*inputs[:1], **(_with_stop_strings(config, named) | {"custom_generate": hook}))
