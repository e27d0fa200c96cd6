"""The functions against transformers' and diffusers' own modules, on the views that those libraries pass around."""

import importlib
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import fusejit

from support.attention_cases import HEAD, HEADS, KV_HEADS, MAX_POSITION, assert_accurate, projection, split_heads

BATCH, TOKENS = 2, 5
SIZES = {"hidden_size": HEADS * HEAD, "num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS, "head_dim": HEAD}


@pytest.fixture(autouse=True)
def forward_only():
    with torch.no_grad():
        yield


def modeling(name):
    pytest.importorskip("transformers")
    return importlib.import_module(f"transformers.models.{name}.modeling_{name}")


def diffusers(name):
    pytest.importorskip("diffusers")
    return importlib.import_module(f"diffusers.models.{name}")


def randomized(module, device):
    for parameter in module.parameters():
        nn.init.normal_(parameter, std=parameter.shape[-1] ** -0.5 if parameter.ndim > 1 else 1)
    return module.to(device)


@pytest.fixture
def heads(device):
    return split_heads(projection(BATCH, TOKENS, device=device))


@pytest.fixture
def positions(device):
    return torch.randint(MAX_POSITION, (BATCH, TOKENS), device=device)


def test_llamas_rotation(heads, positions, device):
    llama = modeling("llama")
    q, k = (part.transpose(1, 2) for part in heads[:2])
    cos, sin = llama.LlamaRotaryEmbedding(llama.LlamaConfig(**SIZES)).to(device)(q, positions)
    for x, want in zip((q, k), llama.apply_rotary_pos_emb(q, k, cos, sin), strict=True):
        assert_accurate(fusejit.rope(x, cos[:, None, :, : HEAD // 2], sin[:, None, :, : HEAD // 2], "half"), want)


def test_gptjs_and_glms_partial_rotations(heads, positions, device):
    gptj, glm, q = modeling("gptj"), modeling("glm"), heads[0]
    sin, cos = gptj.create_sinusoidal_positions(MAX_POSITION, 8).to(device).chunk(2, -1)
    want = torch.cat([gptj.apply_rotary_pos_emb(q[..., :8], sin[positions], cos[positions]), q[..., 8:]], -1)
    assert_accurate(fusejit.rope(q, cos, sin, "interleaved", dims=8, positions=positions), want)

    embedding = glm.GlmRotaryEmbedding(glm.GlmConfig(**SIZES)).to(device)
    want, _ = glm.apply_rotary_pos_emb(q, q, *embedding(q, positions), unsqueeze_dim=2)
    cos, sin = (table[0, :, :4] for table in embedding(q, torch.arange(MAX_POSITION, device=device)[None]))
    assert_accurate(fusejit.rope(q, cos, sin, "interleaved", dims=8, positions=positions), want)


def test_qwen3s_norms_and_rotation(heads, positions, device):
    qwen3, (q, k, _) = modeling("qwen3"), heads
    config = qwen3.Qwen3Config(**SIZES)
    attention = randomized(qwen3.Qwen3Attention(config, 0), device)
    cos, sin = qwen3.Qwen3RotaryEmbedding(config).to(device)(q, positions)
    want = qwen3.apply_rotary_pos_emb(attention.q_norm(q), attention.k_norm(k), cos, sin, unsqueeze_dim=2)
    norms = {"weight": attention.q_norm.weight, "k_weight": attention.k_norm.weight, "eps": config.rms_norm_eps}
    angles = {"cos": cos[:, :, None, : HEAD // 2], "sin": sin[:, :, None, : HEAD // 2], "rope": {"style": "half"}}
    for got, wanted in zip(fusejit.qkv(q, k, **norms, **angles), want, strict=True):
        assert_accurate(got, wanted)


def test_gemma3s_norm_add_and_norm(device):
    first, second = (randomized(modeling("gemma3").Gemma3RMSNorm(HEAD), device) for _ in range(2))
    x, residual = torch.randn(2, BATCH, TOKENS, HEAD, device=device)
    y, total = fusejit.rms_norm(x, second.weight, input_norm_weight=first.weight, residual=residual, weight_offset=1)
    assert_accurate(total, residual + first(x))
    assert_accurate(y, second(residual + first(x)))


def test_gpt_osss_gate(device):
    gpt_oss = modeling("gpt_oss")
    experts = gpt_oss.GptOssExperts(gpt_oss.GptOssConfig(hidden_size=8, intermediate_size=HEAD, num_local_experts=4))
    x = torch.randn(TOKENS, 2 * HEAD, device=device) * 6
    y = fusejit.activation(x, "quick_gelu", gated=True, gate_layout="interleaved", gate_limit=7, up_offset=1)
    assert_accurate(y, experts._apply_gate(x))


def test_qwen3_nexts_gated_norm(heads, device):
    norm, (_, x, gate) = randomized(modeling("qwen3_next").Qwen3NextRMSNormGated(HEAD), device), heads
    assert_accurate(fusejit.rms_norm(x, norm.weight, gate=gate, activation="silu"), norm(x, gate))


def test_mamba2s_gated_norm_of_groups(device):
    """Zamba2's gated norm has groups in every release of transformers."""
    norm = randomized(modeling("zamba2").Zamba2RMSNormGated(HEADS * HEAD, HEAD), device)
    x, gate = torch.randn(2, TOKENS, HEADS, HEAD, device=device)
    weight = norm.weight.view(HEADS, HEAD)
    y = fusejit.rms_norm(x, weight, gate=gate, activation="silu", gate_before_norm=True, per_head_params=True)
    assert_accurate(y.flatten(1), norm(x.flatten(1), gate.flatten(1)))


def test_fluxs_norm_and_rotation(heads, device):
    flux, q, norm = diffusers("transformers.transformer_flux"), heads[0], randomized(nn.RMSNorm(HEAD, 1e-6), device)
    cos, sin = flux.FluxPosEmbed(10000, [4, 6, 6])(torch.randint(64, (TOKENS, 3), device=device))
    y = fusejit.rms_norm(
        q, norm.weight, cos=cos[None, :, None, ::2], sin=sin[None, :, None, ::2], rope={"style": "interleaved"}
    )
    assert_accurate(y, flux.apply_rotary_emb(norm(q), (cos, sin), sequence_dim=1))


def test_wans_norm_across_heads_and_rotation(device, monkeypatch):
    wan, seen = diffusers("transformers.transformer_wan"), SimpleNamespace()

    def attend(query, *others, **settings):
        seen.query = query
        return query

    monkeypatch.setattr(wan, "dispatch_attention_fn", attend)
    attention = randomized(wan.WanAttention(HEADS * HEAD, HEADS, HEAD, processor=wan.WanAttnProcessor()), device)
    cos, sin = wan.WanRotaryPosEmbed(HEAD, (1, 2, 2), 32).to(device, torch.float32)(torch.empty(1, 1, 2, 4, 6))
    x = torch.randn(BATCH, 12, HEADS * HEAD, device=device)
    attention(x, rotary_emb=(cos, sin))
    angles = {"cos": cos[:, :, 0, ::2], "sin": sin[:, :, 0, 1::2], "rope": {"style": "interleaved", "head_dim": HEAD}}
    y = fusejit.rms_norm(attention.to_q(x), attention.norm_q.weight, attention.norm_q.eps, **angles)
    assert_accurate(y, seen.query.flatten(2))
