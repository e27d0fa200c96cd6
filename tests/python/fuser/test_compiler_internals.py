"""The back ends beside the parts of torch.compile that change from release to release."""

import inspect
import warnings

import pytest
import torch
from torch import nn
from torch.nn import functional

from fusejit.torch import fusion_report

from support.eager_checks import assert_as_eager
from support.fuser_cases import Case, D, W, as_complex, per_token, rms
from support.fuser_checks import BLOCK_OF_FEW_ROWS, Block, compiled, each_backend, into_caches, steps_in
from support.small_models import small_model


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


class Int8Linear(nn.Module):
    def __init__(self, linear):
        super().__init__()
        scale = linear.weight.float().abs().amax(1) / 127
        self.register_buffer("codes", (linear.weight / scale[:, None]).round().to(torch.int8))
        self.register_buffer("scale", scale.to(linear.weight.dtype))

    def forward(self, x):
        return functional.linear(x, self.codes.to(x.dtype)) * self.scale


def with_int8_weights(model):
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear):
                setattr(parent, name, Int8Linear(child))
    return model


def assert_near_f32(got, eager, exact):
    ours, theirs = ((each.float() - exact).norm() for each in (got, eager))
    assert (got.shape, got.dtype) == (eager.shape, eager.dtype)
    assert ours <= 1.2 * theirs


@each_backend
def test_a_llama_with_int8_weights_compiles(backend, inductor_device):
    model = with_int8_weights(small_model("llama", inductor_device)[0].bfloat16())
    del model.layers[1:]
    inputs = {"input_ids": torch.randint(500, (8, 1), device=inductor_device), "use_cache": False}
    with fusion_report() as report:
        got = compiled(model, backend)(**inputs)[0]
    assert_near_f32(got, model(**inputs)[0], model.float()(**inputs)[0])
    assert report.fused


@each_backend
def test_a_gate_between_products_with_int8_weights_compiles(backend, inductor_device, monkeypatch):
    def model(x, m):
        return (functional.silu(gate(x)) * up(x)) @ m

    monkeypatch.setattr("fusejit.torch._compile.fuser.passes.check_profit", lambda *_: None)
    gate, up = (Int8Linear(nn.Linear(W, 2 * W).bfloat16()).to(inductor_device) for _ in range(2))
    x, m = (torch.randn(shape, device=inductor_device).bfloat16() for shape in ((8, 3, W), (2 * W, W)))
    with fusion_report() as report:
        torch.testing.assert_close(compiled(model, backend)(x, m), model(x, m), rtol=5e-2, atol=5e-2)
    assert steps_in(report) == {"before + silu_gate": 1}


@each_backend
def test_wan_runs_in_bf16(backend, fuser_device):
    sizes = {"num_attention_heads": 2, "attention_head_dim": 24, "text_dim": 16, "freq_dim": 32, "ffn_dim": 64}
    model = pytest.importorskip("diffusers").WanTransformer3DModel(in_channels=4, out_channels=4, num_layers=2, **sizes)
    x, text = (torch.randn(shape, device=fuser_device).bfloat16() for shape in ((2, 4, 3, 8, 8), (2, 5, 16)))
    time, model = torch.tensor([3, 500], device=fuser_device), model.eval().to(fuser_device)
    for name, parameter in model.named_parameters():  # as from_pretrained() leaves the dtypes
        if not any(kept in name for kept in model._keep_in_fp32_modules):
            parameter.data = parameter.data.bfloat16()
    with fusion_report() as report:
        got = compiled(model, backend)(x, time, text)[0]
    assert_near_f32(got, model(x, time, text)[0], model.float()(x.float(), time, text.float())[0])
    assert report.fused


@pytest.mark.parametrize("channels", [1, 3, 8])
@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_without_inductor_an_interpolation_has_its_kernels_strides(mode, channels, fuser_device):
    def model(x):
        y = functional.interpolate(functional.silu(x), scale_factor=2, mode=mode)
        return y.reshape(len(x), -1), y * 2

    x = torch.randn(2, channels, 6, 5, device=fuser_device).contiguous(memory_format=torch.channels_last)
    assert_as_eager(compiled(model, "fusejit_eager"), model, [x])


@each_backend
def test_results_of_a_symbolic_width_are_concatenated(backend, inductor_device):
    def model(a, b):
        return torch.cat([functional.silu(a), functional.silu(b)])

    call = compiled(model, backend, dynamic=True)
    for shapes in (((3, 40), (5, 40)), ((4, 24), (7, 24))):
        assert_as_eager(call, model, [torch.randn(shape, device=inductor_device) for shape in shapes], memory=False)


@each_backend
def test_odd_regions_leave_the_others_fused(backend, fuser_device):
    def model(x, residual, q, angles, square):
        h, table = x + residual, torch.polar(torch.ones_like(angles), angles).conj()
        turned = torch.view_as_real(torch.view_as_complex(q.unflatten(-1, (D // 2, 2))) * table)
        return h * functional.gelu(h), turned, as_complex(q, angles), rms(x) @ square

    with fusion_report() as report:
        assert_as_eager(
            compiled(model, backend), model, Case(model, {}).inputs(fuser_device, torch.float32), memory=False
        )
    assert {"rms_norm", "rope"} <= steps_in(report).keys()


@each_backend
def test_a_fault_in_one_region_costs_that_region(backend, fuser_device, monkeypatch):
    monkeypatch.setattr("fusejit.torch._compile.fuser.anchors._unclamped", lambda *_: 1 / 0)
    model, x = Block().to(fuser_device), torch.randn(30, W, device=fuser_device)
    with pytest.warns(UserWarning, match="part of a graph was left unfused"), fusion_report() as report:
        torch.testing.assert_close(compiled(model, backend)(x), model(x), rtol=1e-4, atol=1e-4)
    assert steps_in(report) == {"rms_norm": 1, "residual + rms_norm": 1}
    assert "ZeroDivisionError" in str(report)


def test_a_graph_that_inductor_cannot_lower_with_our_calls_is_compiled_without(inductor_device, monkeypatch):
    monkeypatch.setattr("fusejit.torch._compile.lowering._launch", lambda *_: 1 / 0)
    model, x = nn.LayerNorm(W).to(inductor_device), torch.randn(3, W, device=inductor_device)
    with pytest.warns(UserWarning, match="a graph was left unfused"), fusion_report() as report:
        torch.testing.assert_close(compiled(model, "fusejit")(x), model(x))
    assert (report.fused, report.graphs, "ZeroDivisionError" in str(report)) == ([], 1, True)


@pytest.mark.filterwarnings("ignore:fusejit fused nothing")
def test_without_inductor_a_gradient_flows_through_a_write(fuser_device):
    def model(x, out):
        out.copy_(functional.interpolate(functional.silu(x), scale_factor=2))

    x, gradients = torch.randn(2, 4, 6, 5, device=fuser_device, requires_grad=True), []
    with torch.enable_grad(), fusion_report() as report:
        for call in (compiled(model, "fusejit_eager"), model):
            call(x, out := torch.zeros(2, 4, 12, 10, device=fuser_device))
            gradients += torch.autograd.grad(out.sum(), x)
    torch.testing.assert_close(*gradients)
    assert "needs gradients" in str(report)


def test_a_model_that_needs_gradients_warns_once(fuser_device):
    call = compiled(Block().to(fuser_device), "fusejit_eager", dynamic=False)
    with torch.enable_grad(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for rows in (3, 4):
            call(torch.randn(rows, W, device=fuser_device))
    assert sum("inference_mode" in str(each.message) for each in caught) == 1


@each_backend
def test_the_readmes_example_fuses(backend, fuser_device, request):
    example = (request.config.rootpath / "README.md").read_text().split("```python")[2].split("```")[0]
    model, inputs = small_model("llama", fuser_device)
    names = {"torch": torch, "model": model, "tokens": inputs["input_ids"]}
    torch.compiler.reset()
    with torch.enable_grad(), fusion_report() as report:
        exec(example.replace('"fusejit"', repr(backend)), names)
    torch.testing.assert_close(names["output"][0], model(names["tokens"])[0], rtol=1e-4, atol=1e-4)
    assert steps_in(report)["residual + rms_norm"] == 4


@pytest.mark.skipif("name" not in inspect.signature(torch.compile).parameters, reason="torch.compile takes no name")
@each_backend
def test_a_compiled_region_may_have_a_name(backend, inductor_device):
    model, x = Block().to(inductor_device), torch.randn(3, W, device=inductor_device)
    with fusion_report() as report:
        torch.testing.assert_close(compiled(model, backend, name="block")(x), model(x), rtol=1e-4, atol=1e-4)
    assert steps_in(report) == BLOCK_OF_FEW_ROWS


def gated_norm(x, w, gate, m):
    return rms((functional.silu(gate) * x) @ m, w) @ m


def nothing_to_fuse(x, w, gate, m):
    return m @ m


@pytest.mark.skipif(
    torch.__version__ < "2.11", reason="this PyTorch cannot compile ahead of time with another back end"
)
@each_backend
@pytest.mark.parametrize("function", [gated_norm, nothing_to_fuse])
def test_a_function_is_compiled_ahead_of_time_saved_and_loaded(function, backend, inductor_device, tmp_path):
    inputs = tuple(torch.randn(shape, device=inductor_device) for shape in ((3, W), W, (3, W), (W, W)))
    with torch._dynamo.config.patch(enable_aot_compile=True), fusion_report() as report:
        ahead = compiled(function, backend).aot_compile((inputs, {}))
        torch.testing.assert_close(ahead(*inputs), function(*inputs), rtol=1e-4, atol=1e-4)
        ahead.save_compiled_function(str(tmp_path / "saved"))
        torch.compiler.reset()
        with (tmp_path / "saved").open("rb") as file:
            loaded = torch.compiler.load_compiled_function(file)
        torch.testing.assert_close(loaded(*inputs), function(*inputs), rtol=1e-4, atol=1e-4)
    assert len(report.fused) == 3 * (function is gated_norm)


needs_regions = pytest.mark.skipif(torch.__version__ < "2.11", reason="this PyTorch's nested regions cannot write")


@needs_regions
@each_backend
def test_a_nested_region_is_fused(backend, inductor_device):
    blocks, x = [Block().to(inductor_device) for _ in range(2)], torch.randn(3, W, device=inductor_device)
    region = torch.compiler.nested_compile_region(lambda block, x: block(x))

    def model(x):
        return region(blocks[1], region(blocks[0], x))

    with fusion_report() as report:
        torch.testing.assert_close(compiled(model, backend)(x), model(x), rtol=1e-4, atol=1e-4)
    assert steps_in(report) == BLOCK_OF_FEW_ROWS


@needs_regions
@pytest.mark.parametrize("backend", ["inductor", "fusejit", "fusejit_eager"])
def test_a_nested_region_writes_caches(backend, device):
    if backend == "inductor" and torch.__version__ < "2.16":
        pytest.skip("this PyTorch takes no custom op that writes in a nested region")
    layer = torch.compiler.nested_compile_region(into_caches)

    def model(q, k, v, slots, table, *caches):
        return layer(layer(q, k, v, *caches[:2], slots, table), v, k, *caches[2:], slots, table)

    inputs = [
        *(torch.randn(3, heads, 16, device=device) for heads in (4, 2, 2)),
        torch.tensor([1, 2, 4], device=device),
        torch.randn(6, 8, device=device),
    ]
    got, want = ([torch.zeros(2, 3, 2, 16, device=device) for _ in range(4)] for _ in range(2))
    torch.testing.assert_close(compiled(model, backend)(*inputs, *got), model(*inputs, *want))
    torch.testing.assert_close(got, want)
    assert all(cache.any() for cache in got)


def test_the_report_names_a_body_that_is_not_fused(fuser_device):
    def model(x):
        return rms(torch.cond(x.sum() > 0, lambda x: functional.silu(x), lambda x: x.cos(), (x,)))

    with fusion_report() as report:
        compiled(model, "fusejit_eager")(torch.randn(3, W, device=fuser_device))
    assert "cond: the fuser does not enter its body" in str(report)


@each_backend
def test_the_report_names_the_models_modules(backend, fuser_device):
    model, _ = small_model("llama", fuser_device)
    with fusion_report() as report:
        compiled(model, backend)(input_ids=torch.randint(500, (1, 1), device=fuser_device), use_cache=False)
    modules = {call.module: " + ".join(call.steps) for call in report.fused}
    assert modules["layers.0.mlp.down_proj"] == "linear + y_residual"
    assert modules.keys() <= dict(model.named_modules()).keys()


@each_backend
def test_a_norm_that_feeds_two_equal_quantizers_is_one_call(backend, fuser_device):
    def model(x, w):
        y = rms(x, w)
        return *per_token(y), *per_token(y)

    with fusion_report() as report:
        got = compiled(model, backend)(*Case(model, {}).inputs(fuser_device))
    assert (steps_in(report), report.missed) == ({"rms_norm + fp8_e4m3_per_token": 1}, [])
    assert torch.equal(got[0].float(), got[2].float())
    assert len({each.data_ptr() for each in got}) == 4


WITHOUT_A_NAME = """
import pkgutil, sys, warnings, torch, torch._inductor.compile_fx
owner, name = sys.argv[1].rsplit(".", 1)
owner = pkgutil.resolve_name(owner)
kept = getattr(owner, name)
delattr(owner, name)
with warnings.catch_warnings(record=True) as caught, torch.no_grad():
    warnings.simplefilter("always")
    import fusejit.torch
    if sys.argv[2] == "PyTorch needs it":
        setattr(owner, name, kept)
    torch._TorchCompileInductorWrapper.__call__ = lambda self, graph, inputs: graph  # which needs no C++ compiler
    model, x = torch.nn.LayerNorm(16), torch.randn(3, 16)
    want = model(x)
    fusejit.torch.patch(model)
    for backend in ("fusejit", "fusejit_eager"):
        torch.testing.assert_close(torch.compile(model, backend=backend)(x), want)
    torch.testing.assert_close(model(x), want)
print([str(each.message) for each in caught if "fusejit" in str(each.message)])
"""


@pytest.mark.parametrize(
    ("name", "need"),
    [
        ("torch._C._is_torch_function_mode_enabled", "PyTorch needs it"),
        ("torch._inductor.inductor_prims.force_stride_order", ""),
    ],
)
def test_a_model_runs_with_one_warning_where_pytorch_lacks_a_private_name(name, need, python):
    (warning,) = eval(python("-c", WITHOUT_A_NAME, name, need))
    assert f"PyTorch {torch.__version__} lacks" in warning
    assert name.rpartition(".")[2] in warning
