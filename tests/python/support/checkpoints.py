"""Folders that from_pretrained() loads, with small random models. A word of their texts is `w3` to `w95`."""

import pytest
import torch

from support.decode_steps import VOCABULARY, endless_decoder

LONGEST_TEXT = 40
_SPECIAL = {"pad_token": "w0", "bos_token": "w1", "unk_token": "w2"}


def text(words, seed=0):
    numbers = torch.randint(3, VOCABULARY, (words,), generator=torch.Generator().manual_seed(seed))
    return " ".join(f"w{number}" for number in numbers)


def _tokenizer():
    transformers, tokenizers = pytest.importorskip("transformers", minversion="5.17"), pytest.importorskip("tokenizers")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(VOCABULARY)}, "w2"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    words.post_processor = tokenizers.processors.TemplateProcessing("w1 $A w1", special_tokens=[("w1", 1)])
    made = transformers.PreTrainedTokenizerFast(tokenizer_object=words, model_max_length=LONGEST_TEXT, **_SPECIAL)
    made.chat_template = "{% for message in messages %}w1 {{ message.content }}{% endfor %}"
    return made


def save_llama(folder):
    _tokenizer().save_pretrained(folder)
    endless_decoder("llama", "cpu", num_hidden_layers=1, eos_token_id=None).save_pretrained(folder)
    return folder


def save_bert(folder):
    _tokenizer().save_pretrained(folder)
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1, "num_attention_heads": 4}
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=VOCABULARY, max_position_embeddings=LONGEST_TEXT, **sizes)
    transformers.BertModel(config).save_pretrained(folder)
    return folder


def save_flux(folder, lora_folder):
    """Two blocks of each kind, and a strong LoRA."""
    transformers, diffusers, peft = map(pytest.importorskip, ("transformers", "diffusers", "peft"))
    torch.manual_seed(0)
    heads = {"attention_head_dim": 16, "num_attention_heads": 4, "axes_dims_rope": (4, 6, 6)}
    widths = {"in_channels": 16, "joint_attention_dim": 32, "pooled_projection_dim": 32}
    sizes = {"vocab_size": VOCABULARY, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    clip = transformers.CLIPTextConfig(intermediate_size=32, bos_token_id=1, eos_token_id=2, pad_token_id=0, **sizes)
    pipeline = diffusers.FluxPipeline(
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(),
        vae=diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=2, shift_factor=0.1, scaling_factor=1.5),
        text_encoder=transformers.CLIPTextModel(clip),
        tokenizer=_tokenizer(),
        text_encoder_2=transformers.T5EncoderModel(transformers.T5Config(d_ff=32, d_kv=16, **sizes)),
        tokenizer_2=_tokenizer(),
        transformer=diffusers.FluxTransformer2DModel(num_layers=2, num_single_layers=2, **heads, **widths),
    )
    pipeline.save_pretrained(folder)
    lora = peft.LoraConfig(
        r=4, lora_alpha=4, target_modules=["to_q", "to_v", "proj_mlp", "net.2"], init_lora_weights=False
    )
    pipeline.transformer.add_adapter(lora)
    layers = {name: 6 * weight for name, weight in peft.get_peft_model_state_dict(pipeline.transformer).items()}
    pipeline.save_lora_weights(lora_folder, transformer_lora_layers=layers)
    return folder, lora_folder
