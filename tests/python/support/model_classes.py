"""Builds the model classes of transformers and diffusers at a tiny size, and guesses inputs for them."""

import contextlib
import fnmatch
import inspect
import re

import pytest
import torch
from torch.utils._pytree import tree_map_only

WIDTH, HEADS, VOCABULARY, TOKENS, PIXELS = 64, 4, 128, 12, 32
MOST_PARAMETERS = 30_000_000

# For a setting of a config whose whole name matches. The first match holds.
_SIZES = {
    r"(num|n)_(hidden_|encoder_|decoder_|single_)?layers?|(encoder|decoder)_layers|depth|layers_per_block": 2,
    r"(num|n)_(attention_|key_value_|kv_)?heads?|(num_)?(encoder|decoder)_attention_heads": HEADS,
    r"(attention_|v_|global_|qk_rope_|qk_nope_|linear_key_|linear_value_)?head_(dim|size)|d_kv|kv_channels": WIDTH
    // HEADS,
    r"rotary_dim": WIDTH // HEADS // 2,
    r"(hidden|embed|embedding|model|projection)_(size|dim)|d_model|n_embd|dim|(q|kv)_lora_rank": WIDTH,
    r".*intermediate_size.*|.*ffn_(dim|hidden_size)|d_ff|n_inner|dim_feedforward": 2 * WIDTH,
    r"(num|n)_(local_|routed_)?experts|moe_num_experts": 4,
    r"num_experts_per_tok(en)?|moe_(top_?)?k|top_k_experts": 2,
    r"n_group|topk_group|first_k_dense_replace": 1,
    r"vocab_size.*": VOCABULARY,
    r"(mamba_)?chunk_size|(mamba_d_state|state_size)": 8,
    r"(pad|bos|eos|sep|cls|mask|decoder_start)_token_id": 1,
}
_DIFFUSERS_SIZES = {
    r"(num|n)_.*layers|layers_per_block|num_res_blocks": 1,
    r"num_(attention|kv|key_value)_heads": 2,
    r"(cross_attention|joint_attention|text(_embed)?|pooled_projection|caption(_projection)?)_(dim|channels)": 32,
    r"ffn_dim|base_dim": 32,
    r"sample_size": 8,
}


def _size_for(name, value, sizes):
    is_count = isinstance(value, int) and not isinstance(value, bool)
    return next((size for pattern, size in sizes.items() if is_count and re.fullmatch(pattern, name)), value)


def _shrunk(settings):
    """Shrinks the sizes in a config's dict, and in the dicts of nested configs."""
    layers = settings.get("num_hidden_layers")
    shrunk = {}
    for name, value in settings.items():
        if isinstance(value, dict) and name.endswith("config"):
            shrunk[name] = _shrunk(value)
        elif isinstance(value, list | tuple) and name == "depths":
            shrunk[name] = [1] * len(value)
        elif isinstance(value, list | tuple) and len(value) == layers and layers > 2:  # one for each layer
            shrunk[name] = [value[0], next((each for each in value if each != value[0]), value[0])]
        else:
            shrunk[name] = _size_for(name, value, _SIZES)
    return shrunk


def class_names():
    """Such as "transformers.LlamaModel": each model type's base model, and each model of diffusers."""
    import diffusers
    from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

    names = {name for each in MODEL_MAPPING_NAMES.values() for name in ([each] if isinstance(each, str) else each)}
    models = {name for group in diffusers.models._import_structure.values() for name in group}
    return sorted([*(f"transformers.{name}" for name in names), *(f"diffusers.{name}" for name in models)])


def causal_class_names():
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    return sorted({f"transformers.{name}" for name in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values()})


def parametrize_by_class(metafunc, names):
    """Gives a test each of `names()` that --model-classes matches, and skips it without that option."""
    pattern = metafunc.config.getoption("model_classes")
    not_asked_for = [pytest.param("", marks=pytest.mark.skip(reason="needs --model-classes"))]
    metafunc.parametrize("name", fnmatch.filter(names(), pattern) if pattern else not_asked_for)


def _makers(name):
    """Ways to make the model, the smallest first."""
    library, _, name = name.partition(".")
    kind = getattr(__import__(library), name)
    if library == "transformers":
        yield lambda: kind(kind.config_class.from_dict(_shrunk(kind.config_class().to_dict())))
        yield lambda: kind(kind.config_class(num_hidden_layers=1))
        return
    defaults = {key: each.default for key, each in inspect.signature(kind.__init__).parameters.items()}
    small = {
        key: _size_for(key, value, _DIFFUSERS_SIZES)
        for key, value in defaults.items()
        if value is not inspect.Parameter.empty
    }
    narrow = {key: (32,) * len(value) for key, value in small.items() if key.endswith("block_out_channels") and value}
    yield lambda: kind(**small | narrow)
    yield lambda: kind(**small)


def _setting(model, *names, default):
    configs = [getattr(model.config, part, None) for part in ("vision_config", "audio_config")]
    found = (getattr(config, name, None) for config in (*configs, model.config) for name in names)
    value = next((each for each in found if isinstance(each, int | list | tuple) and each), default)
    return value if isinstance(value, int) else value[0]


def _guesses_for_transformers(model):
    side, channels = min(_setting(model, "image_size", default=64), 384), _setting(model, "num_channels", default=3)
    features = _setting(
        model, "num_mel_bins", "feature_size", "input_feat_per_channel", "feature_projection_input_dim", default=80
    )
    frames = 2 * _setting(model, "max_source_positions", default=20)
    ids, image = torch.randint(2, 30, (2, TOKENS)), torch.randn(2, channels, side, side)
    video = torch.randn(1, _setting(model, "num_frames", default=2), channels, side, side)
    for inputs in (
        {"input_ids": ids, "pixel_values": image},
        {"input_ids": ids},
        {"pixel_values": image},
        {"pixel_values": video},
        {"input_values": torch.randn(2, 4000)},
        {"input_values": torch.randn(2, 1, 4000)},
        {"input_features": torch.randn(2, 40, features)},
        {"input_features": torch.randn(1, features, frames)},
        {"inputs_embeds": torch.randn(2, TOKENS, WIDTH)},
    ):
        rows = len(next(iter(inputs.values())))
        yield inputs | {"decoder_input_ids": ids[:rows, :5]}
        yield inputs


def _guesses_for_diffusers(model):
    channels = _setting(model, "in_channels", "input_channels", "audio_channels", default=3)
    text = _setting(
        model,
        "caption_channels",
        "joint_attention_dim",
        "text_dim",
        "text_embed_dim",
        "cross_attention_dim",
        default=32,
    )
    others = {
        "timestep": torch.tensor([3, 500]),
        "encoder_hidden_states": torch.randn(2, 5, text),
        "pooled_projections": torch.randn(2, _setting(model, "pooled_projection_dim", default=32)),
        "encoder_attention_mask": torch.ones(2, 5, dtype=torch.int64),
        "class_labels": torch.tensor([1, 2]),
        "guidance": torch.tensor([1.0, 2.0]),
        "img_ids": torch.randint(8, (16, 4)),
        "txt_ids": torch.randint(8, (5, 4)),
        "controlnet_cond": torch.randn(2, 3, 64, 64),
    }
    parameters = inspect.signature(model.forward).parameters
    own = {name: value for name, value in others.items() if name in parameters}
    three_axes = {name: value[:, :3] if name.endswith("_ids") else value for name, value in own.items()}
    fewer = {
        name: value
        for name, value in three_axes.items()
        if name not in ("guidance", "class_labels", "encoder_attention_mask")
    }
    shapes = [(channels, 8, 8), (channels, PIXELS, PIXELS), (channels, 1, 16, 16), (channels, 5, PIXELS, PIXELS)]
    for shape in (*shapes, (channels, 2, 8, 8), (2, channels, 8, 8), (16, channels), (channels, 2048)):
        for given in (fewer, three_axes, own):
            yield {next(iter(parameters)): torch.randn(2, *shape), **given}


def in_dtype(inputs, dtype):
    return tree_map_only(torch.Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, inputs)


@torch.no_grad()
def tiny_model(name, device):
    """In f32, with the arguments of a call that works in eager PyTorch. None if no guess does."""
    guesses = _guesses_for_transformers if name.startswith("transformers") else _guesses_for_diffusers
    with contextlib.suppress(Exception):
        for make in _makers(name):
            with contextlib.suppress(Exception):
                with torch.device("meta"):
                    if sum(each.numel() for each in make().parameters()) > MOST_PARAMETERS:
                        continue
                torch.manual_seed(0)
                model = make().eval().to(device)
                for each in model.parameters():  # weights of 1, and biases and gates of 0, would hide faults
                    each += 0.1 * torch.randn_like(each) if each.ndim == 1 and each.is_floating_point() else 0
                named = inspect.signature(model.forward).parameters
                for inputs in (each for each in guesses(model) if each.keys() <= named.keys()):
                    with contextlib.suppress(Exception):
                        inputs = tree_map_only(torch.Tensor, lambda x: x.to(device), inputs)
                        model(**inputs)
                        return model, inputs
    return None
