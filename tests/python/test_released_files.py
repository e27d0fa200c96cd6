"""Files that release 0.1.0 wrote with PyTorch 2.9, from the classes in norms.py."""

import copy
import pickle
from pathlib import Path

import pytest
import torch
from norms import WIDTH, ClampingRMSNorm, OffsetRMSNorm, RoundingRMSNorm, randomized
from torch import nn

import fusejit
import fusejit.torch

RELEASED = Path(__file__).parent / "released"
CLASSES = [nn.LayerNorm, nn.GroupNorm, nn.RMSNorm, RoundingRMSNorm, OffsetRMSNorm]
TOLERANCE = {"rtol": 1e-5, "atol": 1e-5}


def test_a_pickled_patched_model_runs_and_can_be_unpatched(device):
    # That release also swapped the last module, which clamps.
    with pytest.warns(UserWarning, match="no longer patched: ClampingRMSNorm calls clamp"):
        stored = torch.load(RELEASED / "patched_model_v1.pt", map_location=device, weights_only=False)
    for model in (stored["model"], copy.deepcopy(stored["model"])):
        torch.testing.assert_close(model(stored["x"]), stored["y"], **TOLERANCE)
        assert fusejit.torch.usage(model).kernel_calls == len(CLASSES)
    fusejit.torch.unpatch(model)
    assert [type(module) for module in model] == [*CLASSES, ClampingRMSNorm]


@pytest.mark.skipif(torch.__version__ < "2.9", reason="PyTorch does not read a later release's programs")
def test_an_exported_program_runs(device):
    program = torch.export.load(RELEASED / "exported_program_v1.pt2")
    assert [node.target for node in program.graph.nodes].count(torch.ops.fusejit.run.default) == len(CLASSES) + 2
    layers = [nn.LayerNorm(WIDTH), nn.GroupNorm(4, WIDTH), nn.RMSNorm(WIDTH, 1e-6), RoundingRMSNorm(), OffsetRMSNorm()]
    original = randomized(nn.ModuleDict({"norms": nn.Sequential(*layers)}))
    original.load_state_dict(program.state_dict)
    x = torch.randn(2, WIDTH, WIDTH, device=device).clamp(-4, 4)
    y, codes, affine = program.module().to(device)(x)
    torch.testing.assert_close(y, original.to(device)["norms"](x), **TOLERANCE)
    assert torch.equal(codes, (x * 30).round().char())
    assert torch.equal(affine, x * 2 + 1)


@pytest.mark.parametrize("make", [lambda: nn.LayerNorm(WIDTH), RoundingRMSNorm, lambda: fusejit.torch.RMSNorm(WIDTH)])
def test_a_pickle_of_a_later_version_is_refused(make, monkeypatch):
    module = make()
    fusejit.torch.patch(module)
    with monkeypatch.context() as later:
        later.setattr(fusejit.torch._fused, "PICKLE_VERSION", 3)
        later.setattr(fusejit.torch._modules, "PICKLE_VERSION", 3)
        data = pickle.dumps(module)
    with pytest.raises(fusejit.ConfigError, match="version 3"):
        pickle.loads(data)
