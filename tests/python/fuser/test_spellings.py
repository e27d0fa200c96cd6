"""Each spelling in support/fuser_cases.py is fused, and each near miss is left."""

import pytest
import torch

from support.fuser_cases import GATES, NEAR_MISSES, NORMS, QUANTIZERS, ROTATIONS
from support.fuser_checks import BACKENDS, fused, steps_in

CASES = NORMS | GATES | ROTATIONS | QUANTIZERS | NEAR_MISSES


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", CASES)
def test_what_is_fused_and_its_values(name, backend, fuser_device):
    case = CASES[name]
    # In f32 a call and what it replaces must agree closely, so a near miss that is taken for a hit shows.
    inputs = case.inputs(fuser_device, torch.float32 if name in NEAR_MISSES else torch.bfloat16)
    report = fused(case.function, backend, *inputs, margin=1.05)
    assert steps_in(report) == (case.inductor if backend == "fusejit" and case.inductor is not None else case.steps), (
        report
    )
    if case.reason and (backend == "fusejit_eager" or case.inductor is None):
        assert any(case.reason in miss.reason for miss in report.missed), report
    if name not in NEAR_MISSES and (backend == "fusejit_eager" or case.inductor is None):
        assert not report.missed, report
