"""One decode step of small language models, over a static cache that holds a prompt."""

import copy

import pytest
import torch

from support.small_models import language_model

VOCABULARY = 96  # of the emulator's sample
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
_EXPERTS = _SIZES | {"num_local_experts": 16, "num_experts_per_tok": 4, "moe_intermediate_size": 32}
_LATENT = {"q_lora_rank": 32, "kv_lora_rank": 16, "qk_rope_head_dim": 8, "qk_nope_head_dim": 16, "v_head_dim": 16}
_GROUPS = {"n_routed_experts": 16, "n_group": 4, "topk_group": 2, "first_k_dense_replace": 0}
MIXTURES = {
    "qwen3_moe": _EXPERTS | {"norm_topk_prob": True},
    "mixtral": _EXPERTS | {"intermediate_size": 48, "num_experts_per_tok": 2},
    "gpt_oss": _EXPERTS | {"intermediate_size": 48, "swiglu_limit": 1.0, "layer_types": ["full_attention"] * 2},
    "deepseek_v3": _WITHOUT_GROUPS | _LATENT | _GROUPS | {"num_experts_per_tok": 4, "moe_intermediate_size": 32},
}


def decoder(model_type, device, **settings):
    """Its weights are large enough for the tokens to depend on the context."""
    model = language_model(
        model_type, **((DECODERS | MIXTURES).get(model_type, _SIZES) | {"initializer_range": 0.1} | settings)
    )
    for name, parameter in model.state_dict().items():
        if name.endswith("bias"):
            torch.nn.init.normal_(parameter, std=0.1)
    return model.to(device)


def endless_decoder(model_type, device, **settings):
    """For `generate`: it has no end token, and the emulator can sample from its logits."""
    model = decoder(model_type, device, vocab_size=VOCABULARY, tie_word_embeddings=False, **settings)
    model.generation_config.eos_token_id = None
    return model


@torch.no_grad()
def assert_likeliest(model, tokens, *, last):
    """Each of the last tokens is the model's likeliest after those before it, but for a near tie."""
    logits = model(tokens).logits[0, -last - 1 : -1].float()
    assert (logits.amax(-1) - logits.gather(-1, tokens[0, -last:, None])[:, 0]).max() < 0.05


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
