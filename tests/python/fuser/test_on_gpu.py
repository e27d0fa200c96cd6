"""The back ends on a GPU: CUDA graphs, a prewarmed server and several ranks."""

import json

import pytest
import torch

from fusejit.torch import fusion_report

from support.decode_steps import decoder
from support.fuser_cases import FP8, W, per_token, rms
from support.fuser_checks import assert_as_accurate, compiled, each_backend, steps_in
from support.paths import TESTS
from support.small_models import small_model

pytestmark = pytest.mark.gpu


@each_backend
@torch.no_grad()
def test_a_quantizer_before_scaled_mm_may_have_its_own_floor(backend):
    def model(x, w):
        codes, scale = per_token(rms(x, w), floor=1e-4)
        return torch._scaled_mm(codes, matrix.t(), scale, scales, out_dtype=torch.bfloat16)

    matrix, scales = torch.randn(32, W, device="cuda").to(FP8), torch.ones(1, 32, device="cuda")
    x, w = torch.randn(64, W, device="cuda").bfloat16(), torch.rand(W, device="cuda").bfloat16()
    with fusion_report() as report:
        assert_as_accurate(compiled(model, backend)(x, w), model(x, w), rms(x.float(), w) @ matrix.float().t(), 1.05)
    assert steps_in(report) == {"rms_norm + fp8_e4m3_per_token": 1}


@each_backend
@torch.no_grad()
def test_a_cuda_graph_holds_the_calls(backend):
    model, inputs = small_model("decoder", "cuda")
    call, graph = compiled(model, backend), torch.cuda.CUDAGraph()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        call(**inputs)
        with torch.cuda.graph(graph):
            result = call(**inputs)
        inputs["sample"].normal_()
        graph.replay()
        torch.testing.assert_close(result, model(**inputs), rtol=1e-3, atol=1e-3)


SERVER = """
import sys, torch, fusejit
sys.path.insert(0, {tests!r})
from support.fuser_checks import Block, check
model = Block().cuda()
def server(x):
    return model(x * 0.3 - x.abs()).tanh().mT.contiguous() + 1  # with expressions around a norm, and alone
with torch.no_grad():
    check(torch.compile(server, backend=sys.argv[1]), server, (3, 5), (2, 9), (1, 1), device="cuda")
print(fusejit.counters().compiles, fusejit.counters().disk_hits)
"""


@each_backend
def test_a_server_that_was_recorded_and_prewarmed_compiles_nothing(backend, python, tmp_path):
    script = SERVER.format(tests=str(TESTS))
    no_compilers = {"CC": "nothing", "CXX": "nothing"} if backend == "fusejit_eager" else {}
    python("-c", script, backend, FUSEJIT_RECORD="deploy.json", **no_compilers)
    config = json.loads((tmp_path / "deploy.json").read_text())
    (tmp_path / "deploy.json").write_text(json.dumps({**config, "on_miss": "fail", "cache": {"dir": "kernels"}}))
    python("-m", "fusejit", "prewarm", "deploy.json", FUSEJIT_CACHE_DIR=None)
    settings = {"FUSEJIT_CONFIG": "deploy.json", "FUSEJIT_CACHE_DIR": None, "FUSEJIT_NVRTC": "nothing"}
    compiles, disk_hits = map(int, python("-c", script, backend, **settings, **no_compilers).split())
    assert compiles == 0 < disk_hits


RANK = """
import sys, torch, torch._inductor.config, fusejit.torch
sys.path.insert(0, {tests!r})
from support.fuser_checks import BACKENDS, Block, W, compiled, steps_in
from torch.distributed.tensor import parallel
torch.distributed.init_process_group("gloo")
torch.manual_seed(0)
torch.set_grad_enabled(False)
torch._inductor.config.shape_padding = False  # as in the fixture inductor_device
torch.cuda.set_device(torch.distributed.get_rank() % torch.cuda.device_count())
model, x = Block().cuda(), torch.randn(3, 5, W).cuda()
want, columns = model(x), parallel.ColwiseParallel()
mesh = torch.distributed.device_mesh.DeviceMesh.from_group(torch.distributed.group.WORLD, "cuda")
plan = dict(gate=columns, up=columns, down=parallel.RowwiseParallel())
parallel.parallelize_module(model, mesh, plan, src_data_rank=None)
for backend in BACKENDS:
    with fusejit.torch.fusion_report() as report:
        torch.testing.assert_close(compiled(model, backend)(x), want, rtol=1e-4, atol=1e-4)
    assert steps_in(report) == {{"rms_norm + linear + silu_gate": 1, "linear": 1, "residual + rms_norm": 1}}, report
print("shard", model.up.weight.to_local().shape[0])
"""


RANK_OF_A_MIXTURE = """
import os, sys, torch, transformers, fusejit.torch
sys.path.insert(0, {tests!r})
from support.fuser_checks import BACKENDS, compiled
from transformers.distributed import DistributedConfig
os.environ["LOCAL_RANK"] = str(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
torch.distributed.init_process_group("gloo")
torch.set_grad_enabled(False)
tokens, load = torch.arange(3, 9, device="cuda")[:, None], transformers.AutoModelForCausalLM.from_pretrained
want = load("model").cuda().model(tokens, use_cache=False)[0]
for by_experts, backend in zip((False, True), BACKENDS):
    model = load("model", distributed_config=DistributedConfig(tp_size=2, enable_expert_parallel=by_experts))
    with fusejit.torch.fusion_report() as report:  # without the head, since gloo cannot gather on a GPU
        got = compiled(model.model, backend, fullgraph=False)(tokens, use_cache=False)[0]
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)
    steps = [step for call in report.fused for step in call.steps if step in ("route", "experts", "weighted_sum")]
    assert steps == ["route", "experts", "experts", "weighted_sum"], str(report)
print("share", list(model.model.layers[0].mlp.experts.down_proj.to_local().shape))
"""


def test_two_ranks_fuse_their_own_share_of_a_mixture(torchrun, tmp_path):
    pytest.importorskip("accelerate")
    decoder("qwen3_moe", "cpu", num_hidden_layers=1).save_pretrained(tmp_path / "model")
    (tmp_path / "rank.py").write_text(RANK_OF_A_MIXTURE.format(tests=str(TESTS)))
    output = torchrun(2, "rank.py")
    assert output.count("share [8, 64, 32]") == 2


def test_two_ranks_fuse_their_own_shards(torchrun, tmp_path):
    (tmp_path / "rank.py").write_text(RANK.format(tests=str(TESTS)))
    assert torchrun(2, "rank.py").count(f"shard {W // 2}") == 2
