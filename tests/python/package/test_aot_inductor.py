"""What AOTInductor's packages can hold of fusejit, and who can load them."""

import pytest
import torch
from torch import nn

import fusejit
import fusejit.torch

from support.norm_modules import WIDTH, randomized

pytestmark = pytest.mark.skipif(torch.__version__ < "2.11", reason="this PyTorch's packages were not tried")

WITHOUT_FUSEJIT = """
import sys, torch
try:
    torch._inductor.aoti_load_package(sys.argv[1])
except RuntimeError as error:
    print(error)
"""


@torch.no_grad()
def test_a_package_calls_the_kernels_in_python_and_does_not_load_without_it(device, python, tmp_path, monkeypatch):
    model = randomized(nn.Sequential(nn.LayerNorm(WIDTH))).to(device)
    x, others = torch.randn(3, WIDTH, device=device), torch.randn(7, WIDTH, device=device)
    want = model(others)
    fusejit.torch.patch(model)
    program = torch.export.export(model, (x,), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    settings = {"package_path": str(tmp_path / "model.pt2"), "inductor_configs": {"cpp.vec_isa_ok": False}}
    package = torch._inductor.aoti_compile_and_package(program, **settings)

    launches, launch = [], fusejit.torch._ops.custom_op._launch
    monkeypatch.setattr(fusejit.torch._ops.custom_op, "_launch", lambda *given: launches.append(0) or launch(*given))
    torch.testing.assert_close(torch._inductor.aoti_load_package(package)(others), want, rtol=1e-5, atol=1e-5)
    assert launches == [0]
    assert "fusejit::run" in python("-c", WITHOUT_FUSEJIT, package)
