"""Calls with mixed dtypes, under autocast, or without an optional gate.

Their result depends on PyTorch's rules for the device, which change between releases. So the first call of each kind
runs the original forward() on a small input there.
"""

import functools

import torch

from fusejit._interop.torch_state import in_isolation, is_capturing
from fusejit._op import dtype_name
from fusejit.torch._patch.formula import Case, Formula, Outcome
from fusejit.torch._recognize.algebra import Unproven


class Capturing(Exception):
    """No rehearsal can run now. The message is the reason to leave the call to PyTorch."""


def _describe(formula: Formula, case: Case) -> str:
    parts = [f"a {dtype_name(case.dtype)} input"]
    if formula.gate_name:
        parts.append(f"a {dtype_name(case.gate_dtype)} gate" if case.gate_dtype else "no gate")
    if case.parameter_dtype:
        parts.append(f"{dtype_name(case.parameter_dtype)} parameters")
    return " and ".join(parts) + (" under autocast" if case.autocast else "")


@functools.lru_cache(maxsize=4096)
def rehearse(formula: Formula, case: Case) -> Outcome | str:
    """Or the reason why the kernel does not give the module's result. Raises Capturing."""
    if is_capturing(case.device):
        raise Capturing("a CUDA graph is capturing the first call with these dtypes; run the model once before that")

    def work() -> Outcome:
        with torch.no_grad(), torch.autocast(case.device.type, case.autocast, enabled=case.autocast is not None):
            return formula.rehearse(case)

    try:
        return in_isolation(work)
    except Unproven as failure:
        cause = str(failure)
    except Exception as error:
        cause = f"raises {type(error).__name__} on a sample input"
    return f"with {_describe(formula, case)}, the module {cause}"
