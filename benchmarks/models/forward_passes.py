"""The models that compare.py times. Their weights are random."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn


class Pass(NamedTuple):
    """One forward pass. The result is the first tensor that the model returns."""

    model: nn.Module
    arguments: dict[str, Any]
    by_blocks: bool = False  # only its repeated blocks are compiled, as diffusers recommends
    quantize: Callable[[nn.Module], None] | None = None  # which the model in f32 goes without


_LLAMA = {"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8}
_QWEN = {"hidden_size": 1024, "intermediate_size": 3072, "num_attention_heads": 16, "num_key_value_heads": 8}
_GEMMA = {"hidden_size": 2560, "intermediate_size": 10240, "num_attention_heads": 8, "num_key_value_heads": 4}
_VOCABULARY = 32000
_TOKENS = 1024


def _prefill(model_type: str, **sizes: int) -> Pass:
    """Without the head, which is one more matrix product."""
    import transformers

    config = transformers.AutoConfig.for_model(model_type, num_hidden_layers=3, vocab_size=_VOCABULARY, **sizes)
    model = transformers.AutoModel.from_config(config, dtype=torch.bfloat16)
    return Pass(model, {"input_ids": torch.randint(_VOCABULARY, (4, _TOKENS)), "use_cache": False})


def _fp8_prefill() -> Pass:
    """With torchao's default scales, one for each tensor. It would also turn on Inductor's search for block sizes."""
    from torchao import quantization

    config = quantization.Float8DynamicActivationFloat8WeightConfig(set_inductor_config=False)
    return _prefill("llama", **_LLAMA)._replace(quantize=lambda model: quantization.quantize_(model, config))


def _whisper() -> Pass:
    """The encoder of large-v3."""
    from transformers.models.whisper.modeling_whisper import WhisperConfig, WhisperEncoder

    sizes = {"d_model": 1280, "encoder_attention_heads": 20, "encoder_ffn_dim": 5120, "num_mel_bins": 128}
    config = WhisperConfig(encoder_layers=3, attn_implementation="sdpa", **sizes)
    return Pass(WhisperEncoder(config).half(), {"input_features": torch.randn(4, 128, 3000).half()})


def _text_encoder(*, masked: bool) -> Pass:
    """BERT-base, as behind an embedding server. Under the mask, a text has 128 to 256 tokens."""
    import transformers

    model = transformers.BertModel(transformers.BertConfig(num_hidden_layers=3, attn_implementation="sdpa"))
    arguments = {"input_ids": torch.randint(1000, (64, 256))}
    if masked:
        arguments["attention_mask"] = (torch.arange(256) < torch.randint(128, 257, (64, 1))).long()
    return Pass(model.half(), arguments)


def _channels_last(value: Any) -> Any:
    return value.to(dtype=torch.float16, memory_format=torch.channels_last)


def _unet() -> Pass:
    import diffusers

    model = diffusers.UNet2DConditionModel(
        block_out_channels=(320, 640),
        layers_per_block=1,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=768,
    )
    arguments = {
        "sample": _channels_last(torch.randn(4, 4, 64, 64)),
        "timestep": torch.full((4,), 500),
        "encoder_hidden_states": torch.randn(4, 77, 768).half(),
    }
    return Pass(_channels_last(model), arguments)


def _decoder() -> Pass:
    from diffusers.models.autoencoders.vae import Decoder

    model = Decoder(4, 3, ("UpDecoderBlock2D",) * 4, (128, 256, 512, 512), layers_per_block=2)
    return Pass(_channels_last(model), {"sample": _channels_last(torch.randn(1, 4, 64, 64))})


def _flux_places() -> tuple[torch.Tensor, torch.Tensor]:
    """Of 512 text tokens, and of 64 x 64 patches."""
    return torch.zeros(512, 3), torch.cartesian_prod(torch.zeros(1), torch.arange(64.0), torch.arange(64.0))


def _flux() -> Pass:
    from diffusers.models.transformers.transformer_flux import FluxPosEmbed, FluxTransformerBlock

    shapes = {"hidden_states": (1, 4096, 3072), "encoder_hidden_states": (1, 512, 3072), "temb": (1, 3072)}
    arguments = {name: torch.randn(shape).bfloat16() for name, shape in shapes.items()}
    tables = FluxPosEmbed(10000, [16, 56, 56])(torch.cat(_flux_places()))
    return Pass(FluxTransformerBlock(3072, 24, 128).bfloat16(), arguments | {"image_rotary_emb": tables})


def _flux_by_blocks() -> Pass:
    import diffusers

    shapes = {"hidden_states": (1, 4096, 64), "encoder_hidden_states": (1, 512, 4096), "pooled_projections": (1, 768)}
    arguments = {name: torch.randn(shape).bfloat16() for name, shape in shapes.items()}
    arguments |= dict(zip(("txt_ids", "img_ids"), _flux_places(), strict=True))
    model = diffusers.FluxTransformer2DModel(num_layers=1, num_single_layers=2).bfloat16()
    return Pass(model, arguments | {"timestep": torch.full((1,), 0.5).bfloat16()}, by_blocks=True)


def _convnext() -> Pass:
    import timm

    model = timm.create_model("convnext_base", depths=(1, 1, 2, 1))
    return Pass(_channels_last(model), {"x": _channels_last(torch.randn(64, 3, 224, 224))})


def _windowed_transformer() -> Pass:
    """Its blocks attend within windows of 7 x 7 patches, and every second one shifts them."""
    import timm

    model = timm.create_model("swin_base_patch4_window7_224", depths=(2, 2, 2, 1))
    return Pass(_channels_last(model), {"x": _channels_last(torch.randn(64, 3, 224, 224))})


# Each builds its pass on the default device.
MODELS: dict[str, Callable[[], Pass]] = {
    "UNet": _unet,
    "image decoder": _decoder,
    "Flux block": _flux,
    "ConvNeXt": _convnext,
    "Gemma 3": functools.partial(_prefill, "gemma3_text", head_dim=256, **_GEMMA),
    "Qwen3": functools.partial(_prefill, "qwen3", head_dim=128, **_QWEN),
    "Llama": functools.partial(_prefill, "llama", **_LLAMA),
    "Flux by blocks": _flux_by_blocks,
    "Whisper encoder": _whisper,
    "BERT": functools.partial(_text_encoder, masked=True),
    "BERT, no mask": functools.partial(_text_encoder, masked=False),
    "Swin": _windowed_transformer,
    "Llama, torchao fp8": _fp8_prefill,
}
