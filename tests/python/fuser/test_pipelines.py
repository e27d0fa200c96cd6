"""Steps as diffusers, transformers and torchao really write them, and the copies that fusing makes needless."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

from fusejit._interop.torch_state import SHARES_HEADS_IN_ATTENTION
from fusejit.torch import fusion_report
from fusejit.torch._compile.fuser import passes
from fusejit.torch._compile.graph.nodes import fake, name_of

from support.eager_checks import assert_as_eager
from support.fuser_checks import Block, compiled, each_backend, fused, steps_in


@pytest.fixture
def nodes(monkeypatch):
    """Those of the last fused graph, by their ops' names."""
    found, run = {}, passes.Fuser.run

    def run_and_look(fuser):
        run(fuser)
        found.clear()
        for node in fuser._editor.graph.nodes:
            found.setdefault(name_of(node), []).append(node)

    monkeypatch.setattr(passes.Fuser, "run", run_and_look)
    return found


def drawn(device, *shapes):
    return [torch.randn(shape, device=device).bfloat16() for shape in shapes]


@each_backend
def test_a_flux_block_takes_its_tables_as_they_come(backend, fuser_device):
    """The two values of a pair get different angles here, which a call that read every second one would miss."""
    flux = pytest.importorskip("diffusers.models.transformers.transformer_flux")
    block = flux.FluxTransformerBlock(64, 4, 16).to(fuser_device).eval()
    inputs = [torch.randn(shape, device=fuser_device) for shape in ((2, 12, 64), (2, 9, 64), (2, 64))]
    tables = tuple(torch.randn(21, 16, device=fuser_device) for _ in range(2))
    with torch.no_grad(), fusion_report() as report:
        torch.testing.assert_close(
            compiled(block, backend)(*inputs, tables), block(*inputs, tables), rtol=1e-4, atol=1e-4
        )
    assert steps_in(report)["rms_norm + rope"] == 4, str(report)


@each_backend
def test_a_transposed_stream_is_put_in_rows_once(backend, fuser_device):
    def encoder(features, positions, m):
        h = features.mT + positions
        for _ in range(3):
            h = h + functional.layer_norm(h, (32,)) @ m
        return functional.layer_norm(h, (32,))

    report = fused(encoder, backend, *drawn(fuser_device, (2, 32, 20), (20, 32), (32, 32)), margin=1.05)
    assert steps_in(report)["residual + layer_norm"] == 3, str(report)
    assert len(report.fused) <= 5, str(report)


@each_backend
def test_an_activation_writes_into_its_concatenation(backend, fuser_device, nodes):
    def single_block(x, attended, up, down):
        return torch.cat([attended, functional.gelu(x @ up, approximate="tanh")], -1) @ down

    inputs = drawn(fuser_device, (2, 20, 32), (2, 20, 32), (32, 64), (96, 32))
    assert steps_in(fused(single_block, backend, *inputs, margin=1.05)) == {"gelu_tanh": 1}
    assert "cat" not in nodes


@each_backend
@pytest.mark.parametrize(("in_a_row", "wanted"), [(True, 2), (False, 6)])
@pytest.mark.skipif(not SHARES_HEADS_IN_ATTENTION, reason="this PyTorch's kernels need keys for each head of queries")
def test_heads_are_not_repeated_for_attention(in_a_row, wanted, backend, fuser_device, nodes):
    def repeated(x):
        return x[:, :, None].expand(-1, -1, 3, -1, -1).flatten(1, 2) if in_a_row else x.repeat(1, 3, 1, 1)

    def attention(x, m):
        heads = (functional.layer_norm(x, (32,)) @ m).unflatten(-1, (10, 16)).transpose(1, 2)
        q, k, v = heads.split([6, 2, 2], 1)
        return functional.scaled_dot_product_attention(q, repeated(k), repeated(v), is_causal=True)

    fused(attention, backend, *drawn(fuser_device, (2, 80, 32), (32, 160)), margin=1.05)
    (kernel,) = (each for name, all_of in nodes.items() for each in all_of if name.startswith("_scaled_dot"))
    assert [fake(each).shape[1] for each in kernel.args[:3]] == [6, wanted, wanted]


@torch.no_grad()
def test_heads_stay_repeated_if_their_source_changes_before_attention(fuser_device):
    def attention(q, x):
        k = functional.layer_norm(x, (16,))
        repeated = k[:, :, None].expand(-1, -1, 3, -1, -1).flatten(1, 2)
        k.mul_(2)
        return functional.scaled_dot_product_attention(q, repeated, repeated), k

    inputs = drawn(fuser_device, (2, 6, 80, 16), (2, 2, 80, 16))
    assert_as_eager(compiled(attention, "fusejit_eager"), attention, inputs, memory=False)


def test_a_channels_last_convolution_gets_no_contiguous_copy(fuser_device):
    def resnet(x, weight):
        return functional.conv2d(functional.group_norm(x, 4).contiguous(), weight).sum((2, 3))

    inputs = drawn(fuser_device, (2, 16, 6, 6), (8, 16, 3, 3))
    report = fused(
        resnet, "fusejit_eager", *(x.contiguous(memory_format=torch.channels_last) for x in inputs), margin=1.5
    )
    assert [call.op for call in report.fused] == ["group_norm"]


QUANTIZED = {
    "Int8DynamicActivationInt8WeightConfig": {"rms_norm + after": 1, "before + rms_norm": 1},
    "Float8DynamicActivationFloat8WeightConfig": {
        "rms_norm + after": 1,
        "silu_gate + after": 1,
        "residual + rms_norm": 1,
    },
}


@each_backend
@pytest.mark.parametrize("config", QUANTIZED)
@pytest.mark.skipif(torch.__version__ < "2.11", reason="torchao needs a later PyTorch")
@torch.no_grad()
def test_torchaos_dynamic_quantizers_join_the_calls_before_them(config, backend, fuser_device, monkeypatch):
    quantization = pytest.importorskip("torchao.quantization")
    for module in ("float8.inference", "quantization.quant_api") if fuser_device == "cpu" else ():
        monkeypatch.setattr(f"torchao.{module}._check_hardware_support", lambda *_: None, raising=False)
    exact = nn.Sequential(Block()).to(fuser_device).bfloat16().float()
    model, (x,) = copy.deepcopy(exact).bfloat16(), drawn(fuser_device, (4, 32, 64))
    quantization.quantize_(model, getattr(quantization, config)(set_inductor_config=False))
    with fusion_report() as report:
        errors = [(each(x) - exact(x.float())).norm() for each in (compiled(model, backend), model)]
    assert errors[0] <= 1.05 * errors[1]
    assert steps_in(report).items() >= QUANTIZED[config].items(), str(report)
