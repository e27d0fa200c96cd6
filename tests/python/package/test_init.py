"""The decode step that `fusejit init` writes, against the modules that transformers builds from the same file."""

import json
import subprocess
import sys

import pytest
import torch

from support.paths import CHECKOUT, FAKES
from support.small_models import language_model

transformers = pytest.importorskip("transformers")

FAMILIES = "llama mistral mixtral qwen2 qwen2_moe qwen3 qwen3_moe qwen3_next phi3 gemma gemma2 gemma3_text"
FAMILIES += " deepseek_v2 deepseek_v3 gpt_oss olmo2 gpt2 t5"
# Each family heeds only some of these.
UNUSUAL = {"attention_bias": True, "mlp_bias": True, "qkv_bias": False, "use_sliding_window": True}
UNUSUAL |= {"sliding_window": 77, "max_window_layers": 2, "query_pre_attn_scalar": 100, "attn_logit_softcapping": 20.0}
UNUSUAL |= {"vocab_size": 60000, "scale_attn_weights": False, "q_lora_rank": None, "mlp_only_layers": [0]}
UNUSUAL |= {"num_experts_per_tok": 3}

# The ends of the names of an op's modules, in each form that a family has.
MODULES = {
    "qkv_proj": [
        ["q_proj", "k_proj", "v_proj"],
        ["q_a_proj", "kv_a_proj_with_mqa"],
        ["q_proj", "kv_a_proj_with_mqa"],
        ["qkv_proj"],
        ["c_attn"],
        ["SelfAttention.q", "SelfAttention.k", "SelfAttention.v"],
    ],
    "q_b_proj": [["q_b_proj"]],
    "kv_b_proj": [["kv_b_proj"]],
    "cross_q_proj": [["EncDecAttention.q"]],
    "o_proj": [["o_proj"], ["attn.c_proj"], ["SelfAttention.o"]],
    "linear_attn.in_proj": [["in_proj_qkvz", "in_proj_ba"]],
    "linear_attn.out_proj": [["out_proj"]],
    "gate_up_proj": [["mlp.gate_proj", "mlp.up_proj"], ["mlp.gate_up_proj"]],
    "up_proj": [["c_fc"], ["wi"]],
    "down_proj": [["mlp.down_proj"], ["mlp.c_proj"], ["wo"]],
    "shared_gate_up_proj": [[f"shared_expert{s}.gate_proj", f"shared_expert{s}.up_proj"] for s in ("", "s")],
    "shared_down_proj": [["shared_expert.down_proj"], ["shared_experts.down_proj"]],
    "lm_head": [["lm_head"]],
}


def written_ops(folder):
    text = subprocess.check_output([FAKES.parent / "bin" / "fusejit", "init", folder], stderr=subprocess.DEVNULL)
    return {op["name"].removeprefix("decode."): op for op in json.loads(text)["ops"]}


def weights_of(op):
    """The shape of each, and whether it has a bias."""
    numbers = [number for number in ("", "2", "3") if f"out_features{number}" in op]
    order = -1 if op.get("transposed") else 1
    return [((op[f"out_features{n}"], op["shape"][-1])[::order], f"bias{n}" in op.get("inputs", [])) for n in numbers]


@pytest.mark.parametrize("settings", [{}, UNUSUAL], ids=["defaults", "unusual"])
@pytest.mark.parametrize("family", FAMILIES.split())
def test_init_has_the_products_and_the_attention_of_the_model(family, settings, tmp_path):
    layers = {"num_hidden_layers": 6, "pad_token_id": 0, "tie_word_embeddings": True}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": family, **layers, **settings}))
    config, ops = transformers.AutoConfig.from_pretrained(tmp_path), written_ops(tmp_path)
    kind = transformers.AutoModelForSeq2SeqLM if family == "t5" else transformers.AutoModelForCausalLM
    with torch.device("meta"):
        modules = dict(kind.from_config(config).named_modules())

    def named(end):
        return next((module for name, module in modules.items() if f".{name}".endswith(f".{end}")), None)

    compared = 0
    for name, forms in MODULES.items():
        for found in [[named(end) for end in form] for form in forms if all(map(named, form))][:1]:
            assert weights_of(ops[name]) == [(each.weight.shape, each.bias is not None) for each in found], name
            compared += 1
    assert compared >= 3

    if (router := named("mlp.gate") or named("mlp.router")) and router.top_k:
        route, experts = ops["moe.route"], named("mlp.experts")
        assert (route["shape"][-1], route["experts_per_token"]) == (len(router.weight), router.top_k)
        assert route.get("factor", 1) == getattr(router, "routed_scaling_factor", 1)
        assert route.get("renormalize", False) == getattr(router, "norm_topk_prob", family != "deepseek_v2")
        assert weights_of(ops["router"]) == [(router.weight.shape, hasattr(router, "bias"))]
        for name in ("gate_up_proj", "down_proj"):
            (count, *shape), op = getattr(experts, name).shape, ops[f"experts_{name}"]
            assert (op["num_experts"], weights_of(op)) == (count, [(tuple(shape), experts.has_bias)])

    if family.startswith("deepseek"):
        return
    attention = named("self_attn") or named("attn") or named("SelfAttention")
    op = ops["attention"]
    assert op.get("softmax_scale", op["shape"][-1] ** -0.5) == pytest.approx(attention.scaling)
    assert op["shape"][2] // op["kv_heads"] == getattr(attention, "num_key_value_groups", 1)
    assert ("sinks" in op["inputs"]) == hasattr(attention, "sinks")
    assert op.get("softcap") == (config.attn_logit_softcapping if family == "gemma2" else None)
    window = config.sliding_window or None if hasattr(type(config), "sliding_window") else None
    assert ops.get("sliding_attention", {}).get("window") == window


@pytest.mark.gpu
def test_the_example_of_a_whole_model_agrees_with_transformers(python, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(CHECKOUT / "examples" / "smollm2"), *sys.path])
    import compare

    language_model("llama", num_key_value_heads=2, initializer_range=0.1).bfloat16().save_pretrained(tmp_path)
    python("-m", "fusejit", "init", ".", "--output", "deploy.json")
    python("-m", "fusejit", "prewarm", "deploy.json")
    monkeypatch.setenv("FUSEJIT_NVRTC", "nothing")
    program, prompt = FAKES.parent / "examples" / "smollm2_example", list(range(3, 40))
    ours, theirs = compare.errors(
        tmp_path, prompt, compare.run_example(program, tmp_path, tmp_path / "deploy.json", prompt, 40)
    )
    assert 0 < ours <= theirs
