"""One decode step of small language models, over a static cache that holds a prompt."""

import copy

import pytest
import torch

from support.small_models import language_model

_SIZES = {"hidden_size": 64, "intermediate_size": 128, "head_dim": 16, "num_key_value_heads": 2}
_WITHOUT_GROUPS = {"hidden_size": 64, "intermediate_size": 128}
DECODERS = {
    "llama": _SIZES,
    "qwen2": _SIZES,
    "qwen3": _SIZES,
    "gemma2": _SIZES | {"sliding_window": 6},
    "gemma3_text": _SIZES | {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]},
    "phi3": _WITHOUT_GROUPS,
    "gpt2": _WITHOUT_GROUPS,
}


def decoder(model_type, device, **settings):
    """Its weights are large enough for the tokens to depend on the context."""
    model = language_model(model_type, **(DECODERS.get(model_type, _SIZES) | {"initializer_range": 0.1} | settings))
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(parameter, std=0.1)
    return model.to(device)


@torch.no_grad()
def step_inputs(model, batch, *, prompt=5, room=24, padded=False):
    """Returns a function that gives the arguments of the step, each time with a cache of its own."""
    transformers = pytest.importorskip("transformers")
    tokens = torch.randint(3, 500, (batch, prompt + 1), generator=torch.Generator().manual_seed(1)).to(model.device)
    mask = torch.ones(batch, room, dtype=torch.bool, device=model.device)
    mask[0, :2] = False
    cache, masks = transformers.StaticCache(model.config, room), {"attention_mask": mask} if padded else {}
    model(tokens[:, :-1], past_key_values=cache, **masks)
    return lambda: {"input_ids": tokens[:, -1:].contiguous(), "past_key_values": copy.deepcopy(cache), **masks}
