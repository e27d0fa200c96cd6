"""Other libraries' layer and RMS norms. Classes of one name differ, so a formula is proved from the arithmetic."""

import functools
import inspect
import itertools
import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
from torch import nn

from fusejit._torch_state import in_isolation
from fusejit.torch._algebra import Base, Expression, Row, Unproven, normalized
from fusejit.torch._formula import DTYPES, Formula
from fusejit.torch._stand_in import Kind, StandIns, setting_of, tensors_of
from fusejit.torch._strides import StrideRules, observe_rules
from fusejit.torch._symbolic import DependsOnDevice, Run

_LEADING_SIZES = (2, 3, 1, 2, 1)  # so ranks 1 to 6 are tried
_ANY_WIDTHS = (24, 40)
_OTHER_EPS = 0.25
_NO_NORM = "computes something else than a layer or RMS norm with a weight and a bias"


class Norm(NamedTuple):
    """What one run computed."""

    kind: str
    weight_name: str | None
    bias_name: str | None
    weight_offset: float
    eps: float = 0
    round_before_weight: bool = False


def _match(result: Expression, run: Run) -> Norm:
    x, factors = Expression.of(Row()), result.factors()
    bases = [factor for factor in factors if isinstance(factor, Base)]
    names = [factor.parameter for factor in factors if isinstance(factor, Row) and factor.parameter]
    if len(bases) != 1 or (eps := float(bases[0].of.coefficient())) < 0:
        raise Unproven(_NO_NORM)
    offset = float(result.coefficient(x * bases[0].of ** -0.5))
    for kind, (weight, bias) in itertools.product(
        ("rms_norm", "layer_norm"), itertools.permutations([*names, None, None], 2)
    ):
        plain = normalized(x, kind == "layer_norm", eps)
        scaled = plain * (Expression.of(Row(weight)) + offset) if weight else plain
        if result == scaled + (Expression.of(Row(bias)) if bias else 0):
            rounds = bool(names) and any(value == plain and tensor.dtype == run.x.dtype for tensor, value in run.steps)
            return Norm(kind, weight, bias, offset if weight else 0, eps, rounds)
    raise Unproven(_NO_NORM)


class _Prover:
    """Runs one module's forward() in each case that a call could be. A `width` of None stands for every width."""

    def __init__(self, module: nn.Module, stand_ins: StandIns, device: torch.device, width: int | None) -> None:
        self._module, self._stand_ins, self._device, self._width = module, stand_ins, device, width
        self._sample_width = width or _ANY_WIDTHS[0]
        self._error: Exception | None = None  # the first that the forward() raised by itself

    def _ones(self, dtype: torch.dtype, *shape: int) -> torch.Tensor:
        return torch.ones(shape, dtype=dtype, device=self._device)

    def _forward(self, dtype: torch.dtype, **settings: Any) -> tuple[Any, dict[str, torch.Tensor]]:
        tensors = {name: self._ones(dtype, *tensor.shape) for name, tensor in tensors_of(self._module).items()}
        return functools.partial(type(self._module).forward, self._stand_ins.make(tensors, **settings)), tensors

    def run(self, dtype: torch.dtype, rank: int, **settings: Any) -> Norm | None:
        """None if the forward() itself refuses such a call."""
        forward, tensors = self._forward(dtype, **settings)
        x = self._ones(dtype, *_LEADING_SIZES[: rank - 1], self._sample_width)
        run = Run(x, tensors, widths_vary=self._width is None)
        try:
            result = run.follow(forward)
        except Unproven:
            raise
        except Exception as error:
            self._error = self._error or error
            return None
        finally:
            if self._stand_ins.failure:
                raise self._stand_ins.failure
        for tensor, _ in run.steps:
            if tensor.dtype != dtype and (tensor.dtype not in DTYPES or tensor.itemsize <= dtype.itemsize):
                raise Unproven(f"passes {dtype} values through {tensor.dtype}")
        return _match(result, run)

    def _holds(self, expected: Norm, dtype: torch.dtype, ranks: list[int]) -> bool:
        """For cases that may differ from the others without a fault, as f64 does where the module works in f32."""
        try:
            found = [self.run(dtype, rank) for rank in ranks]
        except Unproven:
            return False
        return all(norm is not None and norm[:5] == expected[:5] for norm in found)

    def _holds_under_autocast(self, expected: Norm, ranks: list[int]) -> bool:
        for device in ("cpu", "cuda"):
            torch.set_autocast_enabled(device, True)
        try:
            return self._holds(expected, torch.float32, ranks)
        finally:
            for device in ("cpu", "cuda"):
                torch.set_autocast_enabled(device, False)

    def _eps_name(self, expected: Norm, dtype: torch.dtype, rank: int) -> str | None:
        """The attribute that holds eps and does nothing else."""
        for name, value in list(self._stand_ins.reads.items()):
            # It may have passed through f32.
            if isinstance(value, float) and math.isclose(value, expected.eps, rel_tol=1e-7):
                try:
                    if self.run(dtype, rank, **{name: _OTHER_EPS}) == expected._replace(eps=_OTHER_EPS):
                        return name
                except Unproven:
                    continue
        return None

    def prove(self, input_name: str) -> Formula:
        cases = itertools.product(DTYPES[:-1], range(1, len(_LEADING_SIZES) + 2), (False, True))
        found = {(dtype, rank, training): self.run(dtype, rank, training=training) for dtype, rank, training in cases}
        norms = {case: norm for case, norm in found.items() if norm is not None}
        eps = {dtype: norm.eps for (dtype, _, _), norm in norms.items()}
        if len({norm[:4] for norm in norms.values()}) > 1 or any(eps[case[0]] != norms[case].eps for case in norms):
            raise Unproven("changes its formula with the input's dtype or rank, or in training")
        refused = {rank for (dtype, rank, _), norm in found.items() if norm is None and dtype in eps}
        ranks = sorted({rank for _, rank, _ in norms} - refused)
        if not ranks:
            raise Unproven(f"raises {type(self._error).__name__} on a sample input")

        # The first is of bf16 where that works, which shows where the module rounds.
        (dtype, rank, _), norm = next(iter(norms.items()))
        if self._width is None:
            self._sample_width = _ANY_WIDTHS[1]
            if not self._holds(norm, dtype, ranks):
                raise Unproven("is made for a width that no attribute states")
        if self._holds(norm, torch.float64, ranks):
            eps[torch.float64] = norm.eps
        under_autocast = torch.float32 in eps and self._holds_under_autocast(
            norm._replace(eps=eps[torch.float32]), ranks
        )
        eps_name = self._eps_name(norm, dtype, rank) if len(set(eps.values())) == 1 else None
        rules = {observe_rules(self._forward(each)[0], self._ones(each, self._sample_width)) for each in eps}
        reads = self._stand_ins.reads.items()
        return Formula(
            norm.kind,
            type(self._module).forward,
            input_name,
            rules.pop() if len(rules) == 1 else StrideRules("unknown", "unknown"),
            weight_name=norm.weight_name,
            bias_name=norm.bias_name,
            eps_name=eps_name,
            eps=() if eps_name else tuple(eps.values()),
            extent=None if self._width is None else (self._width,),
            weight_offset=norm.weight_offset,
            round_before_weight=norm.round_before_weight,
            dtypes=tuple(eps),
            ranks=tuple(ranks),
            holds_under_autocast=under_autocast,
            settings=tuple(item for item in reads if not isinstance(item[1], Kind) and item[0] != eps_name),
        )


def _prove(module: nn.Module, stand_ins: StandIns, device: torch.device) -> Formula:
    _, *inputs = inspect.signature(type(module).forward).parameters.values()
    if len(inputs) != 1 or inputs[0].kind in (inputs[0].VAR_POSITIONAL, inputs[0].VAR_KEYWORD):
        raise Unproven("takes other arguments than one input")
    shapes = {tuple(tensor.shape) for tensor in tensors_of(module).values()}
    if len(shapes) > 1 or any(len(shape) != 1 or shape[0] < 2 for shape in shapes):
        raise Unproven("has parameters that are not one value for each place on the last axis")

    width = shapes.pop()[0] if shapes else None
    if width is None:
        try:
            return _Prover(module, stand_ins, device, None).prove(inputs[0].name)
        except Unproven:
            # Without parameters it may still be made for one width, which an attribute then states.
            if (width := _stated_width(stand_ins)) is None:
                raise
    return _Prover(module, stand_ins, device, width).prove(inputs[0].name)


def _stated_width(stand_ins: StandIns) -> int | None:
    sizes = (value[-1] if isinstance(value, tuple) and value else value for value in stand_ins.reads.values())
    return next((size for size in sizes if type(size) is int and size > 1), None)


@torch.no_grad()
def _examine(module: nn.Module, gpu: torch.device | None) -> tuple[dict[str, Any], Formula | Unproven]:
    """The attributes on which the outcome depends, and the outcome."""
    stand_ins = StandIns(module)
    try:
        try:
            outcome: Formula | Unproven = _prove(module, stand_ins, torch.device("cpu"))
        except DependsOnDevice:
            if gpu is None:
                raise
            outcome = _prove(module, stand_ins, gpu)
    except Unproven as failure:
        outcome = failure.with_traceback(None)
    return stand_ins.reads, outcome


# A model has many norms that differ only in their parameters' values.
_examined: dict[Hashable, list[tuple[dict[str, Any], Formula | Unproven]]] = {}


def forget_formulas() -> None:
    _examined.clear()


def formula_of(module: nn.Module) -> Formula:
    """Raises Unproven unless it is a layer or RMS norm over the last axis. The module stays as it is."""
    tensors = tensors_of(module)
    gpu = next((tensor.device for tensor in tensors.values() if tensor.is_cuda), None)
    shapes = tuple((name, tuple(tensor.shape)) for name, tensor in tensors.items())
    known = _examined.setdefault((type(module), type(module).forward, gpu is None, shapes), [])
    for reads, outcome in known:  # noqa: B007
        if all(setting_of(module, name) == value for name, value in reads.items()):
            break
    else:
        reads, outcome = in_isolation(lambda: _examine(module, gpu))
        known.append((reads, outcome))
    if isinstance(outcome, Unproven):
        raise type(outcome)(*outcome.args)
    return outcome


def _blank(original: type[nn.Module], formula: object) -> nn.Module:
    """Pickles of version 1 name this function. Their formula is not used, since loading proves it again."""
    from fusejit.torch._swap import revive

    return revive(original, 1)
