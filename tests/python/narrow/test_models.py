"""A narrowed model runs, generates, saves and loads."""

import copy
import io
import math
import re
import warnings
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn import functional

import fusejit.torch
from fusejit.torch import NarrowLinear, narrow
from fusejit.torch._narrow.formats import FORMATS

from support.decode_steps import assert_likeliest, decoder
from support.paths import TESTS

TOKENS = torch.tensor([[5, 17, 80, 3, 44]])
# The relative error of a normally distributed weight, by the codes' dtype.
ERRORS = {"int8": 0.012, "fp8_e4m3": 0.03, "fp8_e5m2": 0.06, "fp4_e2m1": 0.125}


def wide_weight(layer):
    return layer.wide_weight() if isinstance(layer, NarrowLinear) else layer.weight.dequantize()


def small(model_type="llama", **settings):
    model = decoder(model_type, "cpu", **{"vocab_size": 96, "num_hidden_layers": 1} | settings)
    for parameter in model.parameters():  # and not the buffers, as from_pretrained() does it
        parameter.data = parameter.data.bfloat16()
    return model


def narrowed(format, **settings):
    if format == "int8":
        pytest.importorskip("torchao")
    narrow(model := small(**settings), format, lambda name, _: name != "lm_head")
    return model


@pytest.mark.parametrize("format", FORMATS)
@torch.no_grad()
def test_each_format_stays_near_the_weight(format):
    pytest.importorskip("torchao")
    layer = nn.Linear(320, 130, dtype=torch.bfloat16)
    weight, x = nn.init.normal_(layer.weight, std=0.02).float(), torch.randn(3, 320).bfloat16()
    assert narrow(layer, format) == [""]
    assert 0 < (wide_weight(layer) - weight).norm() < ERRORS[FORMATS[format].codes] * weight.norm()
    torch.testing.assert_close(layer(x), functional.linear(x, wide_weight(layer), layer.bias), atol=0.02, rtol=0.02)
    is_torchaos = re.fullmatch("int8(_tensor)?|fp8(_e5m2)?(_tensor|_group32|_group64)?", format)
    assert type(layer) is (nn.Linear if is_torchaos else NarrowLinear)


@pytest.mark.parametrize("format", ["int8_block", "mxfp8", "mxfp4", "nvfp4"])
@torch.no_grad()
def test_zeros_stay_and_a_value_that_is_not_finite_shows(format):
    layers = [nn.Linear(64, 2, bias=False) for _ in range(3)]
    for layer, value in zip(layers, (0, math.nan, math.inf), strict=True):
        layer.weight.zero_()[0, 0] = value
        narrow(layer, format)
        assert layer.wide_weight()[0, 0].isnan() if value else not layer.wide_weight().any()


def test_the_filter_picks_layers_and_tied_ones_stay():
    model = small(tie_word_embeddings=True)
    assert [name.rpartition(".")[2] for name in narrow(model, "mxfp4", lambda name, _: "mlp" in name)] == [
        "gate_proj",
        "up_proj",
        "down_proj",
    ]
    assert len(narrow(model, "nvfp4")) == 4 and type(model.lm_head) is nn.Linear
    with pytest.raises(fusejit.ArgumentError, match="no linear layer"):
        narrow(model, "mxfp8")


def test_bad_input_is_refused_before_any_change():
    model = nn.Sequential(nn.Linear(32, 33), nn.Linear(33, 8))
    with pytest.raises(fusejit.ArgumentError, match="format is 'int4'; it should be one of int8, "):
        narrow(model, "int4")
    with pytest.raises(fusejit.ArgumentError, match="1 has 33 inputs, and mxfp4 needs an even number"):
        narrow(model, "mxfp4")
    model.hf_quantizer = SimpleNamespace(quantization_config=SimpleNamespace(quant_method="gptq"))
    with pytest.raises(fusejit.ArgumentError, match="quantized already, by gptq"):
        narrow(model, "mxfp8")
    assert all(type(layer) is nn.Linear for layer in model)


def test_a_cast_keeps_the_scales_and_a_gradient_reaches_x():
    layer = nn.Linear(128, 4)
    nn.init.normal_(layer.weight, std=1e-7)
    narrow(layer, "int8_group32")
    before = layer.wide_weight()
    assert torch.equal(layer.half().wide_weight(torch.float32), before) and layer.weight.dtype == torch.float16
    layer.float()(x := torch.ones(128, requires_grad=True)).sum().backward()
    torch.testing.assert_close(x.grad, before.sum(0), atol=0, rtol=1e-4)


@pytest.mark.parametrize("format", ["int8", "nvfp4"])
@torch.no_grad()
def test_pickles_and_state_dicts_load(format):
    model, other = narrowed(format), narrowed(format, initializer_range=0.3)
    files = [io.BytesIO(), io.BytesIO()]
    for file, saved in zip(files, (model, model.state_dict()), strict=True):
        torch.save(saved, file)
        file.seek(0)
    other.load_state_dict(torch.load(files[1], weights_only=True))
    for loaded in (torch.load(files[0], weights_only=False), other, copy.deepcopy(model)):
        assert torch.equal(loaded(TOKENS).logits, model(TOKENS).logits)


@pytest.mark.parametrize(
    ("model_type", "formats"),
    [
        ("llama", {"": "int8"}),
        ("llama", {"mlp": "fp8", "attn": "int8_tensor"}),
        ("qwen2", {"": "nvfp4"}),
        ("gpt2", {"": "fp8"}),
        ("llama", {"o_proj": "fp8_group32", "q_proj": "int8", "mlp": "mxfp4", "": "int8"}),
    ],
)
@torch.no_grad()
def test_save_pretrained_writes_what_from_pretrained_loads(model_type, formats, tmp_path):
    transformers = pytest.importorskip("transformers", minversion="5.17")
    pytest.importorskip("torchao")
    model = small(model_type)
    for part, format in formats.items():
        narrow(model, format, lambda name, _, part=part: part in name)
    model.save_pretrained(tmp_path)
    loaded, information = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(information.values())
    assert torch.equal(loaded(TOKENS).logits, model(TOKENS).logits)
    if any(isinstance(module, NarrowLinear) for module in model.modules()):  # torchao's need the same class
        assert torch.equal(transformers.AutoModel.from_pretrained(tmp_path)(TOKENS)[0], model.base_model(TOKENS)[0])


@torch.no_grad()
def test_the_first_version_of_a_checkpoint_and_of_a_pickle_load(monkeypatch):
    stored = torch.load(TESTS / "released" / "narrowed_model_v1.pt", weights_only=False)
    torch.testing.assert_close(stored["model"](stored["x"]), stored["y"])
    transformers = pytest.importorskip("transformers", minversion="5.17")
    from fusejit.torch import checkpoints  # noqa: F401

    folder = TESTS / "released" / "narrowed_checkpoint_v1"
    torch.testing.assert_close(transformers.AutoModel.from_pretrained(folder)(TOKENS % 8)[0], stored["hidden"])
    monkeypatch.delitem(transformers.quantizers.auto.AUTO_QUANTIZER_MAPPING, "fusejit")
    monkeypatch.delitem(transformers.quantizers.auto.AUTO_QUANTIZATION_CONFIG_MAPPING, "fusejit")
    with pytest.raises(RuntimeError, match="mismatch"):  # without that import, and not with random weights
        transformers.AutoModel.from_pretrained(folder)


@pytest.mark.parametrize("format", ["int8", "nvfp4"])
@torch.no_grad()
def test_generate_gives_the_models_own_likeliest_tokens(format, inductor_device, any_vocabulary):
    pytest.importorskip("transformers", minversion="5.17")
    model = narrowed(format).to(inductor_device)
    model.generation_config.eos_token_id = None
    prompt = torch.randint(3, 96, (1, 70), generator=torch.Generator().manual_seed(0)).to(inductor_device)
    with fusejit.torch.fusion_report() as report, warnings.catch_warnings():
        warnings.filterwarnings("error", "fusejit")
        tokens = fusejit.torch.generate(model, prompt, max_new_tokens=6, do_sample=False)
    assert sum(call.op == "linear" for call in report.fused) == 5, str(report)
    assert_likeliest(model, tokens, last=tokens.shape[1] - 70)
