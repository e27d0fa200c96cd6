"""What FUSEJIT_RECORD makes of the functions' calls."""

import json
import math

import pytest
import torch

import fusejit
from fusejit import _calls


@pytest.fixture
def record(device, through_capsules, monkeypatch, tmp_path):
    """The path of a new default runtime's record. `through_capsules` drops the shortcuts of earlier tests."""
    monkeypatch.setenv("FUSEJIT_RECORD", str(tmp_path / "deploy.json"))
    monkeypatch.setattr(fusejit._default, "_runtime", None)
    monkeypatch.setattr(_calls, "_ops", {})
    return tmp_path / "deploy.json"


def entries_in(record):
    return {entry["name"]: entry for entry in json.loads(record.read_text())["ops"]}


def first_of(result):
    return result[0] if isinstance(result, tuple) else result


INT8 = {"dtype": "int8", "mode": "static"}
# A function, the shapes of its tensors, its options, and options that differ from those only in scalars.
CALLS = {
    "eps": (fusejit.rms_norm, {"x": (3, 16)}, {}, {"eps": 2}),
    "eps as a tensor": (fusejit.rms_norm, {"x": (3, 16)}, {}, {"eps": torch.tensor(2.0)}),
    "weight_offset": (fusejit.rms_norm, {"x": (3, 16), "weight": (16,)}, {}, {"weight_offset": 1}),
    "residual_alpha": (fusejit.add, {"x": (48,), "residual": (48,)}, {}, {"residual_alpha": 0.3}),
    "multiplier": (fusejit.add, {"x": (48,)}, {"quant": INT8}, {"quant": INT8 | {"multiplier": 9}}),
    "by name": (fusejit.add, {"x": (48,)}, {"quant": INT8}, {"quant": INT8 | {"multiplier": 1}, "multiplier": 9}),
    "min": (fusejit.add, {"x": (48,)}, {"quant": INT8}, {"quant": INT8, "min": 0}),
    "max": (fusejit.add, {"x": (48,)}, {"quant": INT8}, {"quant": INT8 | {"max": 0}}),
    "gate_limit": (fusejit.silu, {"x": (48,), "gate": (48,)}, {"gate_limit": math.inf}, {"gate_limit": 0.5}),
    "up_offset": (fusejit.silu, {"x": (48,), "gate": (48,)}, {"up_offset": 0}, {"up_offset": 1}),
    "epilogue": (
        fusejit.add,
        {"x": (48,)},
        {"epilogue": {"expression": "v * k + c", "scalars": {"k": 2, "c": 1}}},
        {"epilogue": {"expression": "v * k + c", "scalars": {"k": 2, "c": 1}}, "scalars": {"c": 5}},
    ),
}


@pytest.mark.parametrize("case", CALLS)
def test_a_recorded_op_computes_what_its_call_did(case, record, device, capfd):
    function, shapes, plain, changed = CALLS[case]
    tensors = {name: torch.randn(shape, device=device) for name, shape in shapes.items()}
    calls = {"changed": changed, "plain": plain, "plain again": plain}
    results = {name: first_of(function(**tensors, **options, name=name)) for name, options in calls.items()}
    assert not torch.equal(results["changed"], results["plain"])
    assert len(_calls._ops) == 1
    deployment = fusejit.load(record)
    assert sorted(deployment) == sorted(calls)
    for name, result in results.items():
        assert torch.equal(deployment[name](**tensors)["y"], result), name
    assert capfd.readouterr().err == ""


def test_a_compiled_call_is_recorded_with_its_scalars(record, device):
    x, weight = torch.ones(3, 16, device=device), torch.zeros(16, device=device)
    norm = torch.compile(lambda x: fusejit.rms_norm(x, weight, weight_offset=1, name="n"), backend="aot_eager")
    torch.testing.assert_close(norm(x), x)
    torch.testing.assert_close(fusejit.load(record)["n"](x=x, weight=weight)["y"], x)


def test_an_op_made_from_a_calls_entry_is_the_calls_own_in_the_record(record, device, capfd):
    arguments = {"x": torch.randn(3, 16, device=device), "eps": 0.5, "name": "n"}
    fusejit.Op(json.loads(_calls.entry_of("rms_norm", arguments)) | {"eps": 0.5})
    fusejit.rms_norm(**arguments)
    assert {name: entry["eps"] for name, entry in entries_in(record).items()} == {"n": 0.5}
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", ["n", None])
def test_a_changing_scalar_makes_one_op_one_entry_and_one_warning(name, record, device, capfd):
    x = torch.randn(3, 16, device=device)
    fusejit.rms_norm(x, eps=1, name=name)
    counters, text = fusejit.counters(), record.read_text()
    for eps in range(2, 50):
        y = fusejit.rms_norm(x, eps=eps, name=name)
        torch.testing.assert_close(y, torch.nn.functional.rms_norm(x, [16], eps=eps))
    assert (fusejit.counters(), record.read_text()) == (counters, text)
    assert capfd.readouterr().err.count("is called with different scalars") == 1


def test_a_call_with_a_bad_scalar_is_refused_as_ever_and_does_not_take_the_name(record, device):
    x = torch.randn(3, 16, device=device)
    for eps in (-1, math.nan, "small"):
        with pytest.raises(fusejit.ArgumentError, match="eps"):
            fusejit.rms_norm(x, eps=eps, name="n")
    fusejit.rms_norm(x, eps=3, name="n")
    assert {name: entry["eps"] for name, entry in entries_in(record).items()} == {"n": 3}


def test_a_miss_that_fails_is_recorded_with_its_scalars(record, device, monkeypatch, tmp_path):
    monkeypatch.setenv("FUSEJIT_ON_MISS", "fail")
    monkeypatch.setenv("FUSEJIT_CACHE_DIR", str(tmp_path / "empty"))
    with pytest.raises(fusejit.CacheError):
        fusejit.rms_norm(torch.randn(3, 16, device=device), eps=3, name="n")
    assert entries_in(record)["n"]["eps"] == 3
