"""The prepared calls that a compiled graph launches."""

import pytest
import torch
from torch.nn import functional

import fusejit
from fusejit.torch._ops import signature, sites

from support.fuser_cases import rms


def test_a_site_copies_what_its_op_refuses_and_follows_a_new_dtype(device):
    site = sites.site(signature.encode("rms_norm", ["x", "weight"], ["eps"], {}), [0.5])
    for dtype in (torch.float32, torch.bfloat16):
        w, x = (torch.randn(shape, device=device, dtype=dtype) for shape in (16, (16, 16)))
        for view in (x, x[:5], x.t(), x):
            torch.testing.assert_close(site.launch(view, w)[0], rms(view.double(), w, 0.5).to(dtype))
    with pytest.raises(fusejit.ArgumentError, match="weight has shape"):
        site.launch(x, w[:8])


def test_a_site_takes_a_view_as_a_tuple(device):
    site = sites.site(signature.encode("rms_norm", ["x"], ["eps"], {}), [0.5], ["y"])
    x = torch.randn(7, 48, device=device)[1:]
    for _ in range(2):
        y = torch.zeros(8, 16, device=device)
        site.launch_into((x, (6, 16), (48, 1), 16), (y, (6, 16), (), 32))
        torch.testing.assert_close(y, functional.pad(rms(x[:, 16:32], eps=0.5), (0, 0, 2, 0)))
