"""Each recipe runs as it is written, is fused, and gives what the unfused model does."""

import contextlib
import json
import os
import re
import subprocess
import sys
import urllib.error
import urllib.request

import numpy as np
import pytest
import torch

from fusejit.torch import fusion_report

from support import checkpoints, stand_ins
from support.checkpoints import LONGEST_TEXT, text
from support.decode_steps import assert_likeliest
from support.fuser_checks import steps_in
from support.paths import CHECKOUT, TESTS

transformers = pytest.importorskip("transformers", minversion="5.17")
pytestmark = pytest.mark.filterwarnings("error:fusejit")

RECIPES = CHECKOUT / "examples" / "recipes"
ON_STAND_INS = ("-m", "support.stand_ins")
WITH_SUPPORT = {
    "PYTHONPATH": os.pathsep.join([*os.environ.get("PYTHONPATH", "").split(os.pathsep), str(TESTS), str(CHECKOUT)])
}
# One text and many, the shortest and one that is cut, and as many texts as tokens.
REQUESTS = [
    [text(5)],
    [""],
    [text(2 * LONGEST_TEXT)],
    [text(words, words) for words in (1, 9, 4)],
    [text(2, seed) for seed in range(4)],
    [text(words, words) for words in range(20, 20 + LONGEST_TEXT)],
]


@pytest.fixture
def recipe(fuser_device, monkeypatch, tmp_path):
    """Runs one in this process, and returns its globals."""
    torch.compiler.reset()
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(RECIPES)
    return lambda name, *arguments: stand_ins.run_script(monkeypatch, RECIPES / f"{name}.py", *arguments)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return checkpoints.save_llama(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return checkpoints.save_bert(tmp_path_factory.mktemp("bert"))


@torch.no_grad()
def line_for(prompt, folder):
    """What a recipe prints of the next token."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    logits = transformers.AutoModelForCausalLM.from_pretrained(folder)(**tokenizer(prompt, return_tensors="pt")).logits
    return f"{prompt} → {tokenizer.decode(logits[0, -1].argmax())}\n"


@torch.no_grad()
def assert_embeds(answer, folder):
    """Against each text by itself, in f32."""
    model, tokenizer = (
        transformers.AutoModel.from_pretrained(folder),
        transformers.AutoTokenizer.from_pretrained(folder),
    )
    for texts in REQUESTS:
        states = [model(**tokenizer(each, truncation=True, return_tensors="pt"))[0][0].mean(0) for each in texts]
        want = torch.nn.functional.normalize(torch.stack(states))
        torch.testing.assert_close(torch.as_tensor(answer(texts)).cpu(), want, rtol=0, atol=2e-3)


def test_every_recipe_has_a_test_and_a_place_in_the_manual():
    manual = (CHECKOUT / "docs" / "recipes.md").read_text(encoding="utf-8")
    for script in {*RECIPES.glob("*.py")} - {RECIPES / "embeddings.py"}:
        assert f"test_{script.stem}" in globals()
        assert f"examples/recipes/{script.name}" in manual


def test_generate(recipe, llama, any_vocabulary, capsys):
    with fusion_report() as report:
        ran = recipe("generate", llama, text(6), "--tokens=8")
    want = ran["model"].generate(**ran["inputs"], max_new_tokens=8)
    assert torch.equal(ran["tokens"], want)
    assert ran["tokenizer"].decode(want[0, -8:], skip_special_tokens=True) in capsys.readouterr().out
    assert {"linear", "attention", "qkv"} <= {call.op for call in report.fused}


def test_prefill(recipe, llama, capsys):
    prompts = [text(words, words) for words in (20, 3, 33)]
    report = recipe("prefill", llama, *prompts)["report"]
    assert "".join(line_for(prompt, llama) for prompt in prompts) in capsys.readouterr().out
    assert report.graphs == 1
    assert {"qkv + rope", "silu_gate", "residual + rms_norm"} <= steps_in(report).keys(), str(report)


def test_diffusion_lora(recipe, tmp_path):
    folder, lora = checkpoints.save_flux(tmp_path / "flux", tmp_path / "lora")
    arguments = ("diffusion_lora", folder, lora, text(5), "--size=12", "--steps=2")
    images = pytest.importorskip("PIL.Image")

    def draw():
        recipe(*arguments)
        return np.stack([np.asarray(images.open(f"lora-{each}.png"), dtype=float) for each in (0.3, 0.6, 0.9)])

    graphs_by_image, save = [], images.Image.save
    with fusion_report() as report, pytest.MonkeyPatch.context() as patch:
        patch.setattr(images.Image, "save", lambda *given: graphs_by_image.append(report.graphs) or save(*given))
        got = draw()
    with torch.compiler.set_stance("force_eager"):
        want = draw()
    assert graphs_by_image == [report.graphs] * 3, "another strength compiled"
    assert any("rope" in steps for steps in steps_in(report)), str(report)
    # In levels of 255. Rounding to bf16 moves a pixel far less than the next strength does.
    assert np.abs(got - want).mean() < 0.25 * np.abs(want[1:] - want[:-1]).mean()


@pytest.mark.parametrize("format", ["int8", pytest.param("mxfp8", marks=pytest.mark.gpu)])
def test_quantized(format, recipe, llama, any_vocabulary, tmp_path):
    pytest.importorskip("torchao")
    with fusion_report() as report:
        ran = recipe("quantized", llama, tmp_path / "narrow", text(6), "--tokens=6", f"--format={format}")
    assert (tmp_path / "narrow/model.safetensors").stat().st_size < (llama / "model.safetensors").stat().st_size / 2
    assert_likeliest(ran["model"], ran["tokens"], last=6)
    assert sum(call.op == "linear" for call in report.fused) == 5, str(report)


def test_embedding_server(recipe, bert, monkeypatch):
    served = []

    def serve(answer, port):
        with torch.compiler.set_stance("fail_on_recompile"):
            assert_embeds(answer, bert)
        served.append(port)

    monkeypatch.setattr("embeddings.serve", serve)
    with fusion_report() as report:
        recipe("embedding_server", bert)
    assert (served, report.graphs) == ([8000], 2)
    assert any("layer_norm" in steps for steps in steps_in(report)), str(report)


@contextlib.contextmanager
def server(*arguments, **variables):
    """Gives a function that posts a body to it."""
    command = [sys.executable, *ON_STAND_INS, *map(str, arguments), "--port=0"]
    with subprocess.Popen(
        command, env=os.environ | WITH_SUPPORT | variables, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            (address,) = re.findall(r"http://127\.0\.0\.1:\d+", process.stdout.readline())
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            yield lambda body: json.load(opener.open(address, json.dumps(body).encode(), timeout=60))
        finally:
            process.kill()


@pytest.mark.skipif(torch.__version__ < "2.11", reason="this PyTorch cannot compile ahead of time with a back end")
def test_warm_server(bert, python, tmp_path, capfd):
    script = RECIPES / "warm_server.py"
    python(*ON_STAND_INS, script, tmp_path / "built", "--build", bert, **WITH_SUPPORT)
    (tmp_path / "built").rename(moved := tmp_path / "moved")
    assert any(path.is_file() for path in (moved / "kernels").rglob("*"))
    no_compilers = dict.fromkeys(("PATH", "CC", "CXX", "FUSEJIT_NVRTC"), "/nonexistent")
    with server(script, moved, TORCH_LOGS="graph_code", **no_compilers) as post:
        assert_embeds(post, bert)
        with pytest.raises(urllib.error.HTTPError, match="JSON list"):
            post({"texts": []})
    assert "TRACED GRAPH" not in capfd.readouterr().err


def test_tensor_parallel(llama, torchrun):
    pytest.importorskip("accelerate")
    script, prompt = RECIPES / "tensor_parallel.py", text(20)
    output = torchrun(2, *ON_STAND_INS, script, llama, prompt, **WITH_SUPPORT)
    assert line_for(prompt, llama) in output
    assert all(steps in output for steps in ("qkv + rope", "silu_gate", "residual + rms_norm")), output
