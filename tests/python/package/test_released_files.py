"""Files that earlier releases wrote, from the classes in support/norm_modules.py.

The first program and pickle are from PyTorch 2.9, and the others from 2.11.
"""

import copy
import pickle
import sys

import pytest
import torch
from torch import nn
from torch.export.passes import move_to_device_pass

import fusejit
import fusejit.torch

from support import norm_modules
from support.fuser_checks import into_caches
from support.norm_modules import WIDTH, ClampingRMSNorm, OffsetRMSNorm, RoundingRMSNorm, randomized
from support.paths import TESTS

RELEASED = TESTS / "released"
CLASSES = [nn.LayerNorm, nn.GroupNorm, nn.RMSNorm, RoundingRMSNorm, OffsetRMSNorm]
TOLERANCE = {"rtol": 1e-5, "atol": 1e-5}


@pytest.fixture(autouse=True)
def stored_module_name(monkeypatch):
    """The pickles look for their classes in a module named `norms`."""
    monkeypatch.setitem(sys.modules, "norms", norm_modules)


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


def test_a_pickle_of_version_2_runs_and_can_be_unpatched(device):
    stored = torch.load(RELEASED / "patched_model_v2.pt", map_location=device, weights_only=False)
    model = stored["model"]
    with torch.no_grad():
        torch.testing.assert_close(model(stored["x"]), stored["y"], **TOLERANCE)
    assert fusejit.torch.usage(model).kernel_calls == len(CLASSES) + 1
    fusejit.torch.unpatch(model)
    assert [type(module) for module in model] == [*CLASSES, fusejit.torch.RMSNorm]  # the last was built, not swapped


@pytest.mark.skipif(torch.__version__ < "2.11", reason="PyTorch does not read a later release's programs")
def test_an_exported_program_writes_its_caches_and_live_rows(device):
    program = torch.export.load(RELEASED / "exported_run_into_v1.pt2")
    assert [node.target for node in program.graph.nodes].count(torch.ops.fusejit.run_into.default) == 2
    q, k, v, table, rows = (
        torch.randn(shape, device=device) for shape in ((3, 4, 16), (3, 2, 16), (3, 2, 16), (6, 8), (3, 4, 16))
    )
    slots, counts = torch.tensor([1, 2, 4], device=device), torch.tensor([2, 0, 9], device=device, dtype=torch.int32)
    got, want = (
        [torch.full(shape, 7.0, device=device) for shape in ((2, 3, 2, 16), (2, 3, 2, 16), (3, 4, 16))]
        for _ in range(2)
    )
    turned = move_to_device_pass(program, device).module()(q, k, v, slots, table, rows, counts, *got)
    assert torch.equal(turned, into_caches(q, k, v, *want[:2], slots, table))
    fusejit.rms_norm(rows, row_counts=counts, y=want[2], outputs=["rstd"])
    assert all(torch.equal(a, b) and (a == 7).any() and (a != 7).any() for a, b in zip(got, want, strict=True))


@pytest.mark.parametrize("make", [lambda: nn.LayerNorm(WIDTH), RoundingRMSNorm, lambda: fusejit.torch.RMSNorm(WIDTH)])
def test_a_pickle_of_a_later_version_is_refused(make, monkeypatch):
    module = make()
    fusejit.torch.patch(module)
    with monkeypatch.context() as later:
        later.setattr(fusejit.torch._patch.swap, "PICKLE_VERSION", 3)
        later.setattr(fusejit.torch._patch.modules, "PICKLE_VERSION", 3)
        data = pickle.dumps(module)
    with pytest.raises(fusejit.ConfigError, match="version 3"):
        pickle.loads(data)
