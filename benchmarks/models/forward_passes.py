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


class _FluxBlock(nn.Module):
    """Makes the rotary tables too, as the whole model does. Only then does a graph show that pairs share angles."""

    def __init__(self) -> None:
        from diffusers.models.transformers.transformer_flux import FluxPosEmbed, FluxTransformerBlock

        super().__init__()
        self.tables, self.block = FluxPosEmbed(10000, [16, 56, 56]), FluxTransformerBlock(3072, 24, 128)

    def forward(self, image: torch.Tensor, text: torch.Tensor, time: torch.Tensor, places: torch.Tensor) -> Any:
        return self.block(image, text, time, self.tables(places))[::-1]


def _flux() -> Pass:
    shapes = {"image": (1, 4096, 3072), "text": (1, 512, 3072), "time": (1, 3072)}
    pixels = torch.cartesian_prod(torch.zeros(1), torch.arange(64.0), torch.arange(64.0))
    arguments = {name: torch.randn(shape).bfloat16() for name, shape in shapes.items()}
    return Pass(_FluxBlock().bfloat16(), arguments | {"places": torch.cat([torch.zeros(512, 3), pixels])})


def _convnext() -> Pass:
    import timm

    model = timm.create_model("convnext_base", depths=(1, 1, 2, 1))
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
}
