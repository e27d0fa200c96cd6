"""fusejit.torch without a GPU: tensors on the meta device are traced and never computed."""

import copy
import gc
import json
import pickle

import pytest
import torch
from models import language_model
from torch import nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import fusejit
import fusejit.torch
from fusejit.torch._foreign import formula_of


def meta(*shape):
    return torch.empty(shape, dtype=torch.bfloat16, device="meta")


def test_a_cpu_tensor_is_refused_by_name():
    with pytest.raises(fusejit.ArgumentError, match="x is on the CPU"):
        fusejit.rms_norm(torch.ones(2, 8))


@pytest.mark.parametrize("dynamic", [False, True])
def test_every_function_compiles_in_one_graph(dynamic):
    def everything(x, weight, image):
        y, total, scale = fusejit.rms_norm(x, weight, residual=x, quant={"dtype": "fp8_e4m3", "mode": "per_token"})
        fusejit.silu(fusejit.add(total, x), y=total, epilogue={"expression": "v * k", "scalars": {"k": 2.5}})
        codes, _ = fusejit.quantize(fusejit.gelu(fusejit.layer_norm(total, weight, weight), gated=True), torch.int8)
        return y, scale, codes, fusejit.l2_norm(x, 0), fusejit.group_norm(image, 4, activation="silu")

    image = meta(2, 8, 5, 7).contiguous(memory_format=torch.channels_last)
    compiled = torch.compile(everything, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    y, scale, codes, unit, normed = compiled(meta(3, 64), meta(64), image)
    assert (y.dtype, scale.shape, codes.dtype, codes.shape) == (torch.float8_e4m3fn, (3, 1), torch.int8, (3, 32))
    assert (unit.shape, normed.stride()) == ((3, 64), image.stride())


def test_a_trace_survives_garbage_collection(monkeypatch):
    run_node = torch.fx.Interpreter.run_node

    def collect_then_run(interpreter, node):
        gc.collect()
        return run_node(interpreter, node)

    def uses_a_result_twice(x):
        y = fusejit.rms_norm(x)
        return fusejit.silu(y), fusejit.gelu(y)

    monkeypatch.setattr(torch.fx.Interpreter, "run_node", collect_then_run)
    gc.freeze()  # so that each collection looks only at what the trace has made
    try:
        results = torch.compile(uses_a_result_twice, fullgraph=True, backend="aot_eager")(meta(3, 64))
    finally:
        gc.unfreeze()
    assert [type(y) for y in results] == [torch.Tensor, torch.Tensor]


def test_other_tracers_record_the_call():
    graph = make_fx(lambda x: fusejit.rms_norm(x, eps=0.5))(meta(3, 8))
    (call,) = [node for node in graph.graph.nodes if node.target == torch.ops.fusejit.run.default]
    assert call.args[2] == [0.5]


def test_a_stored_signature_still_runs():
    signature = {"version": 1, "op": "rms_norm", "tensors": ["x"], "numbers": ["eps"], "options": {"outputs": ["rstd"]}}
    assert [y.shape for y in torch.ops.fusejit.run(json.dumps(signature), [meta(3, 8)], [0.5])] == [(3, 8), (3,)]
    y, _ = torch.ops.fusejit.run(json.dumps(signature), [meta(3, 8).requires_grad_()], [0.5])
    with pytest.raises(fusejit.ArgumentError, match="forward only"):
        y.sum().backward()


@pytest.mark.parametrize("model_type", ["llama", "qwen3", "gemma2", "olmo2", "cohere", "gpt2"])
def test_patch_keeps_the_state_dict_and_the_gradients(model_type):
    original = language_model(model_type)
    model = copy.deepcopy(original)
    parameters = list(model.parameters())
    report = fusejit.torch.patch(model)
    norms = [name for name, module in original.named_modules() if type(module).__name__.endswith("Norm")]
    assert (list(report.swapped), report.skipped) == (norms, {})
    assert str(report).startswith(f"swapped {len(norms)} ")
    assert all(a is b for a, b in zip(parameters, model.parameters(), strict=True))
    assert list(model.state_dict()) == list(original.state_dict())
    assert not fusejit.torch.patch(model).swapped

    tokens = torch.arange(8)[None]
    original(tokens).logits.sum().backward()
    with pytest.warns(UserWarning, match="needs a gradient"):
        model(tokens).logits.sum().backward()
    assert all(torch.equal(a.grad, b.grad) for a, b in zip(original.parameters(), parameters, strict=True))

    norm = model.get_submodule(norms[0])
    assert type(pickle.loads(pickle.dumps(norm))) is type(copy.deepcopy(norm)) is type(norm)
    with torch.no_grad():
        compiled = torch.compile(norm.to("meta", torch.bfloat16), fullgraph=True, backend="aot_eager")
        assert compiled(meta(2, *norm.weight.shape)).shape == (2, *norm.weight.shape)


@pytest.mark.parametrize(
    ("model_type", "offset", "rounds"), [("llama", 0, True), ("gemma2", 1, False), ("olmo2", 0, False)]
)
def test_the_formula_is_found_by_running_the_module(model_type, offset, rounds):
    formula = formula_of(language_model(model_type).model.norm)
    assert (formula.weight_offset, formula.round_before_weight) == (offset, rounds)


def test_patch_leaves_lookalikes_and_says_why():
    class OutsideEpsRMSNorm(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.eps = nn.Parameter(torch.ones(8)), 1e-6

        def forward(self, x):
            return x / (x.square().mean(-1, keepdim=True).sqrt() + self.eps) * self.weight

    class LayerNorm2d(nn.LayerNorm):
        def forward(self, x):
            return super().forward(x.movedim(1, -1)).movedim(-1, 1).relu()

    offloaded = nn.GroupNorm(2, 8)
    offloaded.forward = offloaded.forward
    report = fusejit.torch.patch(nn.Sequential(OutsideEpsRMSNorm(), LayerNorm2d(8), offloaded, nn.RMSNorm(8)))
    assert (report.swapped, list(report.skipped)) == ({"3": "RMSNorm"}, ["0", "1", "2"])
    assert "skipped 1: LayerNorm2d" in str(report)


def test_a_forward_mode_gradient_is_kept():
    norm, x = fusejit.torch.LayerNorm(8, elementwise_affine=False), torch.randn(2, 8)
    with forward_ad.dual_level(), pytest.warns(UserWarning, match="needs a gradient"):
        assert forward_ad.unpack_dual(norm(forward_ad.make_dual(x, x))).tangent is not None
