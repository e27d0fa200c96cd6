"""Other libraries' norms. Classes of one name differ, so a formula is proved from the arithmetic."""

import contextlib
import inspect
import math
from typing import Any

import torch
from torch import nn

from fusejit._interop.torch_state import in_isolation
from fusejit.torch._patch.formula import Formula
from fusejit.torch._patch.placement import SplitsChannels
from fusejit.torch._patch.proof import Prover
from fusejit.torch._patch.sampling import Guess, Refused
from fusejit.torch._patch.stand_in import StandIns, setting_of, tensors_of
from fusejit.torch._patch.symbolic import DependsOnDevice
from fusejit.torch._recognize.algebra import Unproven
from fusejit.torch._recognize.operations import OtherAxis


def _input_names(module: nn.Module) -> list[str]:
    _, *inputs = inspect.signature(type(module).forward).parameters.values()
    if len(inputs) == 1:
        fits = inputs[0].kind not in (inputs[0].VAR_POSITIONAL, inputs[0].VAR_KEYWORD)
    else:
        fits = len(inputs) == 2 and all(
            each.kind is each.POSITIONAL_OR_KEYWORD and (each.default is None or each.default is each.empty)
            for each in inputs
        )
    if not fits:
        raise Unproven("takes other arguments than an input and a gate")
    return [each.name for each in inputs]


def _find_axis(stand_ins: StandIns, device: torch.device, inputs: list[str], width: int | None) -> Formula:
    """Tries the last axis, then groups of it or the channels, by the way in which that fails."""

    def prove(guess: Guess) -> Formula:
        return Prover(stand_ins, guess, device, inputs).prove()

    try:
        formula = prove(Guess(width))
    except (OtherAxis, Refused) as failure:
        if isinstance(failure, SplitsChannels) and tensors_of(stand_ins.module):
            return prove(Guess(width, group_size=failure.group_size))
        if len(inputs) == 1:  # the kernels gate before a norm only over the last axis
            with contextlib.suppress(OtherAxis, Refused):
                return prove(Guess(width, axis=1))
        raise
    if formula.ranks == (2,) and len(inputs) == 1:  # where axis 1 is the last
        with contextlib.suppress(Unproven):
            return prove(Guess(width, axis=1))
    return formula


def _prove(stand_ins: StandIns, device: torch.device) -> Formula:
    inputs = _input_names(stand_ins.module)
    shapes = {tuple(tensor.shape) for tensor in tensors_of(stand_ins.module).values()}
    if len(shapes) > 1 or any(not 1 < math.prod(shape) == max(shape, default=1) for shape in shapes):
        raise Unproven("has parameters that are not one value for each place on one axis")

    width = max(shapes.pop()) if shapes else None
    if width is None:
        try:
            return _find_axis(stand_ins, device, inputs, None)
        except Unproven:
            # Without parameters a module may still be made for one width, which an attribute then states.
            if (width := _stated_width(stand_ins)) is None:
                raise
    return _find_axis(stand_ins, device, inputs, width)


def _stated_width(stand_ins: StandIns) -> int | None:
    sizes = (value[-1] if isinstance(value, tuple) and value else value for value in stand_ins.reads.values())
    return next((size for size in sizes if type(size) is int and size > 1), None)


@torch.no_grad()
def _examine(module: nn.Module, gpu: torch.device | None) -> tuple[dict[str, Any], Formula | Unproven]:
    """The attributes on which the outcome depends, and the outcome."""
    stand_ins = StandIns(module)
    try:
        try:
            outcome: Formula | Unproven = _prove(stand_ins, torch.device("cpu"))
        except DependsOnDevice:
            if gpu is None:
                raise
            outcome = _prove(stand_ins, gpu)
    except Unproven as failure:
        # A new one, since a traceback or a context would keep the module alive.
        outcome = (DependsOnDevice if isinstance(failure, DependsOnDevice) else Unproven)(*failure.args)
    return stand_ins.reads, outcome


# A model has many norms that differ only in their parameters' values.
_examined: dict[tuple[object, ...], list[tuple[dict[str, Any], Formula | Unproven]]] = {}


def forget_formulas() -> None:
    _examined.clear()


def formula_of(module: nn.Module) -> Formula:
    """Raises Unproven unless a kernel computes what the module does. Never changes the module."""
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
