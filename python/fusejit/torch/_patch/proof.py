"""Proves that a module has one formula in every kind of call, given the axis that it normalizes."""

import itertools
import math
from collections.abc import Collection
from typing import Any

import torch

from fusejit.torch._patch.formula import DTYPES, Case, Formula, Outcome
from fusejit.torch._patch.sampling import ANY_WIDTHS, Guess, Reading, Refused, Sampler
from fusejit.torch._patch.stand_in import Kind, StandIns, sketch_of, tensors_of
from fusejit.torch._patch.stride_rules import StrideRules
from fusejit.torch._patch.symbolic import OTHER_RESULT
from fusejit.torch._recognize.algebra import Unproven
from fusejit.torch._recognize.operations import OtherAxis

_RANKS = {-1: range(1, 7), 1: range(3, 7)}  # those that are tried, for each axis
_OTHER_EPS = 0.25


class _Rehearser:
    """Formula.rehearse for a proved module."""

    def __init__(self, stand_ins: StandIns, guess: Guess, norm: Reading, eps: dict[torch.dtype, float]) -> None:
        self._reads = set(stand_ins.reads)
        self._sketch = sketch_of(stand_ins.module, self._reads)
        self._guess, self._norm, self._eps = guess, norm, eps

    def __call__(self, case: Case) -> Outcome:
        stand_ins = StandIns(self._sketch)
        sampler = Sampler(stand_ins, self._guess)
        found = {sampler.run(case, training=training) for training in (False, True)}
        if unwatched := stand_ins.reads.keys() - self._reads:
            raise Unproven(f"also uses self.{min(unwatched)}")
        (norm, dtype), steps = found.pop(), self._norm.steps
        if case.gate_dtype is None:
            steps = steps._replace(activation=None, gate_before_norm=False)
        if found or norm.steps != steps or not _same_eps(norm.eps, self._eps[case.dtype]):
            raise Unproven("changes its formula")
        # Only 16 bits show where a module rounds.
        rounds = (norm if case.dtype.itemsize == 2 else self._norm).round_before_weight
        return Outcome(dtype, rounds, sampler.stride_rules(case, [case.rank]))


def _same_eps(first: float, second: float) -> bool:
    """One may have passed through f32."""
    return math.isclose(first, second, rel_tol=1e-7)


class Prover:
    """Tries each call with one dtype."""

    def __init__(self, stand_ins: StandIns, guess: Guess, device: torch.device, inputs: list[str]) -> None:
        self._stand_ins, self._guess, self._device, self._inputs = stand_ins, guess, device, inputs
        self._sampler = Sampler(stand_ins, guess)
        self._refusal: Unproven | None = None  # the first

    def _case(self, dtype: torch.dtype, rank: int) -> Case:
        return Case(self._device, rank, dtype, dtype if len(self._inputs) > 1 else None, dtype)

    def _run(self, dtype: torch.dtype, rank: int, **settings: Any) -> Reading | None:
        """None if the module is not made for such a call."""
        try:
            norm, result_dtype = self._sampler.run(self._case(dtype, rank), **settings)
        except (Refused, OtherAxis) as refusal:
            # At another rank, parameters of the shape [C, 1, 1] meet another axis than the channels.
            if isinstance(refusal, OtherAxis) and self._guess.axis == -1:
                raise
            self._refusal = self._refusal or refusal
            return None
        if result_dtype != dtype:
            raise Unproven(OTHER_RESULT)
        return norm

    def _holds(self, expected: Reading, dtype: torch.dtype, ranks: list[int]) -> bool:
        """For cases that may differ from the others without a fault, as f64 does where the module works in f32."""
        try:
            found = [self._run(dtype, rank) for rank in ranks]
        except Unproven:
            return False
        return all(norm is not None and (norm.steps, norm.eps) == (expected.steps, expected.eps) for norm in found)

    def _eps_name(self, expected: Reading, dtype: torch.dtype, rank: int) -> str | None:
        """The attribute that holds eps and does nothing else."""
        for name, value in list(self._stand_ins.reads.items()):
            if isinstance(value, float) and _same_eps(value, expected.eps):
                try:
                    if self._run(dtype, rank, **{name: _OTHER_EPS}) == expected._replace(eps=_OTHER_EPS):
                        return name
                except Unproven:
                    continue
        return None

    def _stride_rules(self, dtypes: Collection[torch.dtype], ranks: list[int]) -> StrideRules:
        observed = [self._sampler.stride_rules(self._case(dtype, ranks[0]), ranks) for dtype in dtypes]
        rules = StrideRules(*(each[0] if len(set(each)) == 1 else "unknown" for each in zip(*observed, strict=True)))
        if rules.in_order == "unknown":
            raise Unproven("gives its result's axes an order in memory that follows no known rule")
        return rules

    def prove(self) -> Formula:
        cases = itertools.product(DTYPES[:-1], _RANKS[self._guess.axis], (False, True))
        found = {(dtype, rank, training): self._run(dtype, rank, training=training) for dtype, rank, training in cases}
        norms = {case: norm for case, norm in found.items() if norm is not None}
        eps = {dtype: norm.eps for (dtype, _, _), norm in norms.items()}
        if len({norm.steps for norm in norms.values()}) > 1 or any(eps[case[0]] != norms[case].eps for case in norms):
            raise Unproven("changes its formula with the input's dtype or rank, or in training")
        refused = {rank for (dtype, rank, _), norm in found.items() if norm is None and dtype in eps}
        ranks = sorted({rank for _, rank, _ in norms} - refused)
        if self._refusal and not ranks:
            raise self._refusal

        # The first is of bf16 where that works, which shows where the module rounds.
        (dtype, rank, _), norm = next(iter(norms.items()))
        if self._guess.width is None:
            self._sampler.width = ANY_WIDTHS[1]
            if not self._holds(norm, dtype, ranks):
                raise Unproven("is made for a width that no attribute states")
        if self._holds(norm, torch.float64, ranks):
            eps[torch.float64] = norm.eps
        eps_name = self._eps_name(norm, dtype, rank) if len(set(eps.values())) == 1 else None
        strides = self._stride_rules(eps, ranks)
        module, reads = self._stand_ins.module, self._stand_ins.reads.items()
        # A call checks the dtype of the weight and the bias alone.
        tensors = {name for name, value in reads if value is Kind.TENSOR}
        if idle := tensors - {norm.steps.weight_name, norm.steps.bias_name}:
            raise Unproven(f"looks at self.{min(idle)}, which is neither its weight nor its bias")
        return Formula(
            forward=type(module).forward,
            input_name=self._inputs[0],
            gate_name=self._inputs[1] if len(self._inputs) > 1 else None,
            strides=strides,
            eps_name=eps_name,
            eps=() if eps_name else tuple(eps.values()),
            extent=None if self._guess.width is None else (self._guess.width,),
            axis=self._guess.axis,
            group_size=self._guess.group_size,
            parameter_shape=next((tuple(each.shape) for each in tensors_of(module).values() if each.ndim > 1), None),
            round_before_weight=norm.round_before_weight,
            dtypes=tuple(eps),
            ranks=tuple(ranks),
            settings=tuple(item for item in reads if not isinstance(item[1], Kind) and item[0] != eps_name),
            rehearse=_Rehearser(self._stand_ins, self._guess, norm, eps),
            **norm.steps._asdict(),
        )
