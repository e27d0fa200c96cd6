"""The back ends beside the rest of torch.compile."""

import pytest
import torch
from torch import nn
from torch._dynamo.utils import counters
from torch.distributed.tensor import parallel
from torch.nn import functional

import fusejit
import fusejit.torch
from fusejit.torch import fusion_report

from support.fuser_cases import NORMS, ROTATIONS, B, C, Case, T, W, rms
from support.fuser_checks import (
    BACKENDS,
    BLOCK,
    BLOCK_OF_FEW_ROWS,
    Block,
    Norm,
    assert_as_accurate,
    check,
    compiled,
    each_backend,
    fused,
    named_calls,
    steps_in,
)
from support.small_models import language_model, small_model


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


def test_both_back_ends_are_found_by_name():
    assert set(BACKENDS) <= set(torch.compiler.list_backends())


@each_backend
def test_one_graph_serves_every_size(backend, inductor_device):
    model = Block().to(inductor_device)
    with fusion_report() as report:
        check(compiled(model, backend, dynamic=True), model, (3, 5), (2, 7), (4, 33), device=inductor_device)
    assert (steps_in(report), report.graphs) == (BLOCK, 1), report


@each_backend
@pytest.mark.parametrize("name", ["resnet", "adaptive", "interleaved", "joined", "each head its weight"])
def test_sizes_may_be_symbols(name, backend, fuser_device):
    case = (NORMS | ROTATIONS)[name]
    call = compiled(case.function, backend)
    with fusion_report() as report:
        for batch, length in ((3, 10), (5, 7)):
            inputs = case.inputs(fuser_device, torch.float32, {B: batch, T: length, 2 * T: 2 * length, 6: length + 1})
            for x in inputs:
                for axis in [axis for axis, size in enumerate(x.shape) if size in (3, 6, 10, 11, 20)]:
                    torch._dynamo.maybe_mark_dynamic(x, axis)
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                torch.testing.assert_close(call(*inputs), case.function(*inputs), rtol=1e-4, atol=1e-4)
    assert (steps_in(report), report.graphs) == (case.steps, 1), report


@each_backend
def test_a_size_may_follow_from_others(backend, fuser_device):
    def model(pixels, filters, bc, wc):
        h = functional.conv2d(pixels, filters, bc, stride=2).flatten(2).transpose(1, 2)
        return functional.layer_norm(h, (C,), wc).reshape(-1, C)

    inputs = Case(model, {}).inputs(fuser_device, torch.float16)
    for axis in (0, 2, 3):
        torch._dynamo.maybe_mark_dynamic(inputs[0], axis)
    with fusion_report() as report:
        torch.testing.assert_close(compiled(model, backend)(*inputs), model(*inputs), rtol=2e-2, atol=2e-2)
    assert steps_in(report) == {"input_bias + layer_norm": 1}


@each_backend
def test_a_float_argument_stays_a_symbol(backend, fuser_device):
    norm, x = Norm().to(fuser_device), torch.randn(3, W, device=fuser_device)
    call = compiled(lambda x, temperature: (norm(x) @ x.t()) / temperature, backend, dynamic=True)
    with fusion_report() as report:
        for temperature in (0.5, 0.7):
            torch.testing.assert_close(call(x, temperature), (norm(x) @ x.t()) / temperature, rtol=1e-4, atol=1e-4)
    assert steps_in(report) == {"rms_norm": 1 if torch.__version__ >= "2.7" else 2}


@each_backend
def test_each_side_of_a_graph_break_is_fused(backend, fuser_device):
    first, second = Block().to(fuser_device), Block().to(fuser_device)

    def model(x):
        h = first(x)
        torch._dynamo.graph_break()
        return second(h)

    with fusion_report() as report:
        check(compiled(model, backend, fullgraph=False), model, (3, 7), device=fuser_device)
    assert (steps_in(report), report.graphs) == (dict.fromkeys(BLOCK, 2), 2)


@each_backend
def test_autocast_costs_no_casts(backend, fuser_device):
    model, x = Block().to(fuser_device), torch.randn(8, 16, W, device=fuser_device)
    exact = model(x)
    with torch.autocast(fuser_device, torch.bfloat16), fusion_report() as report:
        assert_as_accurate(compiled(model, backend)(x), model(x), exact)
    assert steps_in(report) == BLOCK
    assert [call.dtype for call in named_calls(report)] == ["float32", "bfloat16", "bfloat16"]


@each_backend
@pytest.mark.filterwarnings("ignore:fusejit fused nothing")
def test_a_graph_that_needs_gradients_is_left_alone(backend, fuser_device):
    layer, x = nn.Sequential(nn.Linear(W, W), nn.LayerNorm(W), nn.GELU()), torch.randn(5, W)
    layer, x = layer.to(fuser_device), x.to(fuser_device).requires_grad_()
    calls = []
    with pytest.MonkeyPatch.context() as patch, torch.enable_grad(), fusion_report() as report:
        if fuser_device == "cpu":
            patch.setattr(
                torch._TorchCompileInductorWrapper, "__call__", lambda _, graph, inputs: calls.append(0) or graph
            )
        gradients = [torch.autograd.grad(call(x).sum(), x) for call in (compiled(layer, backend), layer)]
    torch.testing.assert_close(*gradients)
    assert (report.fused, "needs gradients" in str(report)) == ([], True)
    assert fuser_device != "cpu" or len(calls) == (backend == "fusejit")


@each_backend
def test_a_patched_model_gets_the_same_fusions(backend, fuser_device):
    model, inputs = small_model("gemma3", fuser_device)
    want = model(**inputs)[0]
    assert fusejit.torch.patch(model).swapped
    with fusion_report() as report:
        torch.testing.assert_close(compiled(model, backend)(**inputs)[0], want, rtol=1e-4, atol=1e-4)
    assert steps_in(report)["first_norm + residual + rms_norm"] == 4
    assert steps_in(report)["qkv + qk_norm + rope"] == 2


@pytest.mark.parametrize(
    ("backend", "mode"),
    [*((backend, None) for backend in BACKENDS), pytest.param("fusejit", "reduce-overhead", marks=pytest.mark.gpu)],
)
def test_generate_with_a_static_cache_gives_the_same_tokens(backend, mode, fuser_device):
    model = language_model("llama", hidden_size=64, num_hidden_layers=1, num_key_value_heads=2).to(fuser_device)
    prompt = torch.randint(3, 500, (2, 5), device=fuser_device)
    settings = {"min_new_tokens": 6, "max_new_tokens": 6, "do_sample": False, "cache_implementation": "static"}
    want = model.generate(prompt, **settings, disable_compile=True)
    config = pytest.importorskip("transformers").CompileConfig(backend=backend, mode=mode, fullgraph=True)
    config._compile_all_devices = True
    torch.compiler.reset()
    counters.clear()
    with fusion_report() as report:
        assert torch.equal(model.generate(prompt, **settings, compile_config=config), want)
    assert (steps_in(report)["qkv + rope + cache_write"], report.graphs) == (1, 1)
    assert not counters["inductor"]["cudagraph_skips"]


def test_without_inductor_a_cache_is_written_in_place(fuser_device):
    def step(cache, place, x, w):
        cache.index_copy_(0, place, rms(x, w))
        return cache.sum(0)

    cache, x, w = (torch.randn(shape, device=fuser_device) for shape in ((9, W), (1, W), W))
    want, place, call = cache.clone(), torch.tensor([4], device=fuser_device), compiled(step, "fusejit_eager")
    call(cache, place, x, w)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        torch.testing.assert_close(call(cache, place, x, w), step(want, place, x, w))
    torch.testing.assert_close(cache, want)
    assert "aten::index_copy" not in {event.name for event in profile.events()}


def test_without_inductor_interpolate_stays_one_kernel(fuser_device):
    def model(pixels):
        return functional.group_norm(functional.interpolate(pixels, scale_factor=3), 8)

    call, (pixels,) = compiled(model, "fusejit_eager"), Case(model, {}).inputs(fuser_device, torch.float32)
    torch.testing.assert_close(call(pixels), model(pixels), rtol=1e-4, atol=1e-4)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        call(pixels)
    names = {event.name for event in profile.events()}
    assert "aten::upsample_nearest2d" in names
    assert "fusejit::interpolate" not in names


def test_without_inductor_an_input_is_read_before_it_is_written(fuser_device):
    def step(x, residual):
        before = x[:, :1]
        total = x + residual
        kept = before * 2
        x.copy_(total)
        return rms(total), kept, x

    assert fused(step, "fusejit_eager", *NORMS["add"].inputs(fuser_device, torch.float32)[:2]).fused


@each_backend
def test_a_tensor_parallel_model_is_fused_on_its_shards(backend, fuser_device, process_group):
    if fuser_device != "cpu":
        pytest.skip("test_two_ranks_fuse_their_own_shards covers a GPU")
    model = Block()
    x = torch.randn(3, 7, W)
    want, columns = model(x), parallel.ColwiseParallel()
    mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (1,))
    parallel.parallelize_module(model, mesh, {"gate": columns, "up": columns, "down": parallel.RowwiseParallel()})
    with fusion_report() as report:
        torch.testing.assert_close(compiled(model, backend)(x), want, rtol=1e-4, atol=1e-4)
    assert steps_in(report) == BLOCK


def test_inductors_caches_keep_fused_and_plain_graphs_apart(inductor_device):
    def calls_of(backend):
        launches = []
        counters.clear()
        with pytest.MonkeyPatch.context() as patch:
            launch = fusejit._calls.launch
            patch.setattr(fusejit._calls, "launch", lambda *arguments: launches.append(0) or launch(*arguments))
            torch._inductor.codecache.PyCodeCache.cache_clear()
            check(compiled(model, backend), model, (6, 2), device=inductor_device)
        return len(launches), counters["inductor"]["fxgraph_cache_hit"]

    model = Block().to(inductor_device)
    with torch._functorch.config.patch(enable_autograd_cache=True):
        assert [calls_of("fusejit"), calls_of("fusejit")] == [(3, 0), (3, 1)]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("torch._inductor.compile_fx.fx_codegen_and_compile", lambda *_, **__: 1 / 0)
            with pytest.raises(Exception, match="ZeroDivisionError"):  # so plain Inductor found no entry
                calls_of("inductor")
        with fusion_report() as report:
            calls_of("fusejit")
    assert steps_in(report) == BLOCK_OF_FEW_ROWS


def test_under_plain_inductor_a_call_skips_the_dispatcher(inductor_device, monkeypatch):
    def model(x):
        return fusejit.silu(layers(x)[:, 1:], gated=True)

    layers = nn.Sequential(nn.Linear(W, W, bias=False), nn.LayerNorm(W)).to(inductor_device)
    x = torch.randn(3, 5, W, device=inductor_device)
    gate, up = layers(x)[:, 1:].chunk(2, -1)
    fusejit.torch.patch(layers)
    monkeypatch.delattr(fusejit.torch._ops.custom_op, "_launch")
    call = compiled(model, "inductor")
    for _ in range(2):
        torch.testing.assert_close(call(x), functional.silu(gate) * up, rtol=1e-4, atol=1e-4)


@each_backend
def test_a_fault_in_the_fuser_leaves_the_graph_as_it_was(backend, fuser_device, monkeypatch):
    if fuser_device == "cpu":  # which saves compiling C++
        monkeypatch.setattr(torch._TorchCompileInductorWrapper, "__call__", lambda _, graph, inputs: graph)
    monkeypatch.setattr("fusejit.torch._compile.fuser.pairing.pairs_of_heads", lambda *_: 1 / 0)
    with pytest.warns(UserWarning, match="left unfused"):
        report = fused(
            NORMS["resnet"].function, backend, *NORMS["resnet"].inputs(fuser_device, torch.float16), margin=1.05
        )
    assert (report.fused, "ZeroDivisionError" in str(report)) == ([], True)


def test_modes_and_options_are_inductors(fuser_device):
    model, x = Block().to(fuser_device), torch.randn(3, W, device=fuser_device)
    with pytest.raises(Exception, match="Unexpected optimization option nonsense"):
        compiled(model, "fusejit", options={"nonsense": 1})(x)
    with pytest.MonkeyPatch.context() as patch, fusion_report() as report:
        patch.setattr(torch._TorchCompileInductorWrapper, "__call__", lambda _, graph, inputs: graph)
        compiled(model, "fusejit", options={"cpp_wrapper": True})(x)
    assert (report.fused, "cpp_wrapper cannot" in str(report)) == ([], True)
    with pytest.warns(UserWarning, match="ignores max-autotune"):
        compiled(model, "fusejit_eager", mode="max-autotune")(x)


def test_the_report_names_steps_modules_and_reasons(fuser_device):
    def model(x):
        return block(x), x / (x.square().mean(0, keepdim=True).sqrt() + 1)

    block = Block().to(fuser_device)
    with fusion_report() as empty:
        assert "no graph was compiled" in str(empty)
    with fusion_report() as report:
        compiled(model, "fusejit_eager")(torch.randn(30, W, device=fuser_device))
    lines = str(report).splitlines()
    assert lines[0] == "5 fused calls in 1 graph"
    assert "    1  residual + rms_norm, float32 (in block.after)" in lines
    assert lines[-2:] == ["not fused", "    1  norm: it adds its eps after the square root"]
    assert empty.graphs == 0
