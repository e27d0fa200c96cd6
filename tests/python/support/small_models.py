"""Small models with random weights, and a few real ones on request."""

import functools
from pathlib import Path

import pytest
import torch
from torch import nn


def language_model(model_type, **settings):
    transformers = pytest.importorskip("transformers")
    sizes = {
        "hidden_size": 256,
        "intermediate_size": 512,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 4,
        "vocab_size": 500,
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(model_type, **{**sizes, **settings})
    )
    for name, parameter in model.named_parameters():
        if "norm" in name:
            nn.init.uniform_(parameter, 0.5, 1.5)
    return model.eval()


def _randomized(model):
    """Many models start with parameters that would hide a fault: weights of 1, biases and layer scales of 0."""
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.data += 0.2 * torch.randn_like(parameter)
    return model.eval()


def _decoder_only(model_type, **settings):
    sizes = {"hidden_size": 64, "intermediate_size": 128, "head_dim": 16, "num_key_value_heads": 2}
    model = language_model(model_type, **(sizes | settings)).model
    return model, {"input_ids": torch.randint(500, (2, 18)), "use_cache": False}


def _qwen3_next():
    # The model's scan unrolls a loop over a chunk, and Inductor takes minutes over the usual chunk of 64.
    code = pytest.importorskip("transformers.models.qwen3_next.modeling_qwen3_next")
    code.torch_chunk_gated_delta_rule = functools.partial(code.torch_chunk_gated_delta_rule, chunk_size=6)
    heads = {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 16}
    layers = {"layer_types": ["linear_attention", "full_attention"], "mlp_only_layers": [0, 1]}
    return _decoder_only("qwen3_next", linear_value_head_dim=16, **heads, **layers)


def _from_transformers(model_type, inputs, **settings):
    transformers = pytest.importorskip("transformers")
    return transformers.AutoModel.from_config(transformers.AutoConfig.for_model(model_type, **settings)), inputs


def _unet():
    blocks = {"down_block_types": ("CrossAttnDownBlock2D",), "up_block_types": ("UpBlock2D",), "mid_block_type": None}
    model = pytest.importorskip("diffusers").UNet2DConditionModel(
        block_out_channels=(64,), layers_per_block=1, cross_attention_dim=16, **blocks
    )
    inputs = {"sample": torch.randn(2, 4, 8, 8), "encoder_hidden_states": torch.randn(2, 5, 16)}
    return model, inputs | {"timestep": torch.tensor([3, 500])}


def _image_decoder():
    vae = pytest.importorskip("diffusers.models.autoencoders.vae")
    model = vae.Decoder(4, 3, ("UpDecoderBlock2D",) * 2, (32, 64), layers_per_block=0, norm_num_groups=8)
    return model, {"sample": torch.randn(2, 4, 6, 6)}


def _flux():
    sizes = {"attention_head_dim": 16, "num_attention_heads": 4, "joint_attention_dim": 32, "pooled_projection_dim": 32}
    model = pytest.importorskip("diffusers").FluxTransformer2DModel(
        num_layers=1, num_single_layers=1, axes_dims_rope=(4, 6, 6), **sizes
    )
    shapes = {"hidden_states": (2, 12, 64), "encoder_hidden_states": (2, 9, 32), "pooled_projections": (2, 32)}
    places = {"img_ids": torch.randint(8, (12, 3)), "txt_ids": torch.randint(8, (9, 3))}
    return model, {name: torch.randn(shape) for name, shape in shapes.items()} | places | {
        "timestep": torch.tensor([0.25, 0.5])
    }


_ENCODER = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
_FAMILIES = {
    "llama": lambda: _decoder_only("llama"),
    "qwen3": lambda: _decoder_only("qwen3"),
    "gemma3": lambda: _decoder_only("gemma3_text"),
    "gpt_oss": lambda: _decoder_only(
        "gpt_oss", num_hidden_layers=1, num_local_experts=2, num_experts_per_tok=2, experts_implementation="batched_mm"
    ),
    "qwen3_next": _qwen3_next,
    "bert": lambda: _from_transformers("bert", {"input_ids": torch.randint(99, (3, 12))}, vocab_size=99, **_ENCODER),
    "vit": lambda: _from_transformers("vit", {"pixel_values": torch.randn(4, 3, 32, 32)}, image_size=32, **_ENCODER),
    "convnext": lambda: _from_transformers(
        "convnext", {"pixel_values": torch.randn(2, 3, 32, 48)}, num_stages=2, hidden_sizes=[32, 64], depths=[1, 1]
    ),
    "unet": _unet,
    "decoder": _image_decoder,
    "flux": _flux,
}


def small_model(family, device):
    """In f32 and channels last, with the arguments of a call."""
    torch.manual_seed(0)
    model, inputs = _FAMILIES[family]()
    model = _randomized(model).to(device, memory_format=torch.channels_last)
    return model, {name: x.to(device) if isinstance(x, torch.Tensor) else x for name, x in inputs.items()}


def pretrained(request, kind, name, **settings):
    if (folder := request.config.getoption("pretrained")) is None:
        pytest.skip("needs --pretrained")
    transformers = pytest.importorskip("transformers")
    source = str(Path(folder, name.split("/")[1])) if folder else name
    if folder and not Path(source).exists():
        pytest.skip(f"{source} does not exist")
    return getattr(transformers, kind).from_pretrained(source, **settings), transformers.AutoTokenizer.from_pretrained(
        source
    )
