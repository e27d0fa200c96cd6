"""Single runs of a foreign forward(), on a double of its module."""

import functools
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import torch

from fusejit.torch._patch.formula import DTYPES, Case
from fusejit.torch._patch.placement import Indices
from fusejit.torch._patch.stand_in import StandIns, tensors_of
from fusejit.torch._patch.stride_rules import StrideRules, observe_rules, sample_shape
from fusejit.torch._patch.symbolic import Trace
from fusejit.torch._recognize.algebra import Expression, Unproven
from fusejit.torch._recognize.norms import NO_NORM, Norm, match

ANY_WIDTHS = (24, 40)


class Refused(Unproven):
    """The forward() raises by itself."""


class Guess(NamedTuple):
    """What a proof takes the module to normalize."""

    width: int | None  # None stands for every width
    axis: int = -1
    group_size: int | None = None


class Reading(NamedTuple):
    """What one run computed."""

    steps: Norm
    eps: float
    round_before_weight: bool


def _reading_of(result: Expression, trace: Trace) -> Reading:
    norm, eps, normalized = match(result, trace.channels)
    if (norm.scale != 1 and not norm.weight_name) or (norm.activation is None) != (trace.gate is None):
        raise Unproven(NO_NORM)
    rounds = any(value == normalized and tensor.dtype == trace.x.dtype for tensor, value in trace.steps)
    return Reading(norm, eps, rounds and bool(norm.weight_name or norm.bias_name))


def _check_precision(trace: Trace, result_dtype: torch.dtype) -> None:
    """The kernel rounds to the input's dtype and the result's, so the module may round to nothing coarser."""
    ends = (trace.x.dtype, result_dtype)
    for tensor, _ in trace.steps:
        is_finer = tensor.itemsize > min(dtype.itemsize for dtype in ends)
        if tensor.dtype not in DTYPES or not (is_finer or tensor.dtype in ends):
            raise Unproven(f"passes {trace.x.dtype} values through {tensor.dtype}")


class Sampler:
    """Runs one module's forward() on small inputs."""

    def __init__(self, stand_ins: StandIns, guess: Guess) -> None:
        self._stand_ins, self._guess = stand_ins, guess
        self.width = guess.width or ANY_WIDTHS[0]

    def _forward(self, case: Case, **settings: Any) -> tuple[Callable[..., Any], dict[str, torch.Tensor]]:
        module = self._stand_ins.module
        tensors = {
            name: torch.ones(tensor.shape, dtype=case.parameter_dtype or case.dtype, device=case.device)
            for name, tensor in tensors_of(module).items()
        }
        return functools.partial(type(module).forward, self._stand_ins.make(tensors, **settings)), tensors

    def run(self, case: Case, **settings: Any) -> tuple[Reading, torch.dtype]:
        """With the result's dtype."""
        forward, tensors = self._forward(case, **settings)
        shape = sample_shape(case.rank, self._guess.axis, self.width)
        x = torch.ones(shape, dtype=case.dtype, device=case.device)
        gate = torch.ones_like(x, dtype=case.gate_dtype) if case.gate_dtype else None
        indices = Indices(shape, self._guess.axis, self._guess.group_size)
        trace = Trace(x, gate, tensors, indices, widths_vary=self._guess.width is None)
        try:
            result, dtype = trace.follow(forward)
        except Unproven:
            raise
        except Exception as error:
            raise Refused(f"raises {type(error).__name__} on a sample input") from None
        finally:
            if self._stand_ins.failure:
                raise self._stand_ins.failure
        _check_precision(trace, dtype)
        return _reading_of(result, trace), dtype

    def stride_rules(self, case: Case, ranks: Collection[int]) -> StrideRules:
        """A gate has the input's strides."""
        forward, _ = self._forward(case)
        norm = (lambda x: forward(x, torch.ones_like(x, dtype=case.gate_dtype))) if case.gate_dtype else forward
        like = torch.ones(self.width, dtype=case.dtype, device=case.device)
        return observe_rules(norm, like, sorted(ranks), self._guess.axis)
