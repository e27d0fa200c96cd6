"""Patched models of transformers and timm on a GPU."""

import copy
import json
from pathlib import Path

import pytest
import torch

import fusejit
import fusejit.torch

from support.small_models import language_model

pytestmark = pytest.mark.gpu

RUN_PATCHED = """
import sys, torch, transformers, fusejit.torch
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype="auto").cuda()
fusejit.torch.patch(model)
model.generate(torch.arange(3, 12, device="cuda")[None], min_new_tokens=4, max_new_tokens=4)
print(fusejit.counters().compiles, fusejit.counters().disk_hits)
"""

ONE_RANK = """
import os, pathlib, torch, torch.distributed, fusejit
torch.distributed.init_process_group("gloo")
x = torch.ones(8, 4096, device=int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
torch.distributed.barrier()
assert torch.allclose(fusejit.rms_norm(x, x[0]), x) and torch.equal(fusejit.relu(x), x)
pathlib.Path(os.environ["RANK"] + ".rank").write_text("{0.compiles} {0.disk_hits}".format(fusejit.counters()))
"""


@pytest.mark.parametrize("model_type", ["llama", "qwen3", "gemma2", "gemma3_text", "cohere", "gpt2"])
def test_a_patched_model_is_as_close_to_float64_as_the_original(model_type):
    model = language_model(model_type).cuda().bfloat16()
    tokens = torch.randint(500, (3, 40), device="cuda")
    with torch.no_grad():
        exact = copy.deepcopy(model).double()(tokens).logits
        before = model(tokens).logits
        assert fusejit.torch.patch(model).swapped
        after = model(tokens).logits
    assert (after - exact).norm() <= 1.1 * (before - exact).norm()
    assert fusejit.torch.usage(model).reasons == {}


@pytest.mark.parametrize("name", ["vit_tiny_patch16_224", "convnext_atto"])
def test_timms_layer_norms_run_on_the_kernels(name):
    model = pytest.importorskip("timm").create_model(name).cuda().double().eval()
    images = torch.randn(2, 3, 224, 224, device="cuda", dtype=torch.float64)
    with torch.no_grad():
        want, report = model(images), fusejit.torch.patch(model)
        torch.testing.assert_close(model(images), want)
    assert fusejit.torch.usage(model).kernel_calls == len(report.swapped)
    assert report.swapped
    assert all("holds other" in why for why in report.skipped.values())


HYBRIDS = {
    "qwen3_next": {
        "layer_types": ["linear_attention", "full_attention"],
        "head_dim": 64,
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 32,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "mlp_only_layers": [0, 1],
    },
    "mamba2": {"num_heads": 8, "head_dim": 64, "n_groups": 2, "state_size": 16, "chunk_size": 16},
}


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("model_type", HYBRIDS)
def test_gated_norms_run_on_the_kernels(model_type, autocast, device):
    model, tokens = language_model(model_type, **HYBRIDS[model_type]).to(device), torch.randint(500, (3, 40))
    if not autocast:
        model.bfloat16()

    def logits(model):
        return model(tokens.to(device), use_cache=False).logits

    with torch.no_grad():
        exact = logits(copy.deepcopy(model).float())
        with torch.autocast(device, torch.bfloat16, enabled=autocast):
            before, report, after = logits(model), fusejit.torch.patch(model), logits(model)
    assert any("Gated" in name for name in report.swapped.values()), report
    assert fusejit.torch.usage(model).reasons == {}
    assert after.dtype == before.dtype
    assert (after - exact).norm() <= 1.1 * (before - exact).norm()


@pytest.mark.parametrize("autocast", [False, True])
def test_transformers_convnext_runs_on_the_kernels_in_both_formats(autocast, device):
    transformers = pytest.importorskip("transformers")
    config = transformers.ConvNextConfig(num_stages=2, hidden_sizes=[32, 64], depths=[1, 1], layer_scale_init_value=1.0)
    model, images = transformers.ConvNextModel(config).to(device).eval(), torch.randn(2, 3, 32, 48, device=device)
    with torch.no_grad():
        exact = copy.deepcopy(model).double()(images.double()).last_hidden_state
        with torch.autocast(device, torch.bfloat16, enabled=autocast):
            before, report = model(images).last_hidden_state, fusejit.torch.patch(model)
            after = model(images).last_hidden_state
    assert (report.skipped, fusejit.torch.usage(model).kernel_calls) == ({}, 5)
    assert (after.dtype, after.stride()) == (before.dtype, before.stride())
    assert (after - exact).norm() <= 1.1 * (before - exact).norm() + 1e-5 * exact.norm()


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_patched_model_compiles_with_inductor(mode):
    model, tokens = language_model("gemma3_text", head_dim=64).cuda(), torch.randint(500, (3, 40), device="cuda")
    with torch.no_grad():
        want, report = model(tokens, use_cache=False).logits, fusejit.torch.patch(model)
        compiled = torch.compile(model, mode=mode, fullgraph=True)
        for _ in range(3):
            torch.testing.assert_close(compiled(tokens, use_cache=False).logits, want, rtol=1e-4, atol=1e-4)
    assert fusejit.torch.usage(model).kernel_calls >= len(report.swapped) > 0


@pytest.mark.parametrize("model_type", ["llama", "qwen3"])
def test_init_then_prewarm_covers_the_patched_model(model_type, python, tmp_path):
    language_model(model_type).bfloat16().save_pretrained(tmp_path / "model")
    config = json.loads(python("-m", "fusejit", "init", "model"))
    (tmp_path / "deploy.json").write_text(json.dumps({**config, "on_miss": "fail", "cache": {"dir": "kernels"}}))
    python("-m", "fusejit", "prewarm", "deploy.json", FUSEJIT_CACHE_DIR=None)
    settings = {"FUSEJIT_CONFIG": "deploy.json", "FUSEJIT_CACHE_DIR": None, "FUSEJIT_NVRTC": "nothing"}
    compiles, disk_hits = map(int, python("-c", RUN_PATCHED, "model", **settings).split())
    assert compiles == 0 < disk_hits


def test_four_ranks_with_one_cold_cache_compile_each_kernel_once(torchrun, tmp_path):
    (tmp_path / "rank.py").write_text(ONE_RANK)
    torchrun(4, "rank.py", FUSEJIT_CACHE_DIR=tmp_path / "cold")
    counts = [list(map(int, path.read_text().split())) for path in tmp_path.glob("*.rank")]
    kernels = len(list(Path(tmp_path, "cold").glob("*/*.fjk")))
    assert [sum(rank) for rank in counts] == [kernels] * 4
    assert sum(compiles for compiles, _ in counts) == kernels > 0
