"""What a norm module computes, and for which calls that is known."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from fusejit.torch._patch.stride_rules import StrideRules

DTYPES = (torch.bfloat16, torch.float16, torch.float32, torch.float64)


class Case(NamedTuple):
    """A kind of call. A dtype is None where there is no such tensor, or no autocast."""

    device: torch.device
    rank: int
    dtype: torch.dtype
    gate_dtype: torch.dtype | None
    parameter_dtype: torch.dtype | None
    autocast: torch.dtype | None = None


class Outcome(NamedTuple):
    """What differs between cases in which a formula holds."""

    dtype: torch.dtype  # of the result
    round_before_weight: bool
    strides: StrideRules


@dataclass(frozen=True, eq=False)
class Formula:
    """The fields are for calls with one dtype, without autocast, and with the gate if there is one."""

    kind: str  # the op
    forward: Callable[..., Any]  # the function that the formula describes
    input_name: str  # that of its parameter
    strides: StrideRules

    # The module's attributes that each call reads.
    weight_name: str | None = None
    bias_name: str | None = None
    eps_name: str | None = None
    extent_name: str | None = None  # the normalized shape, or the number of groups

    eps: tuple[float, ...] = ()  # for each of `dtypes`, where there is no `eps_name`
    extent: tuple[int, ...] | None = None  # where there is no `extent_name`; None is the axis at any size
    axis: int = -1  # or 1, for a norm over the channels
    group_size: int | None = None  # where the last axis is normalized in runs of this many values
    parameter_shape: tuple[int, ...] | None = None  # for parameters with axes of size 1, as [C, 1, 1]
    clamps: bool = False  # an L2 norm's length to at least eps
    scale: float = 1  # the weight counts as weight * scale + weight_offset
    weight_offset: float = 0
    round_before_weight: bool = False

    gate_name: str | None = None  # that of forward()'s second parameter
    activation: str | None = None
    gate_before_norm: bool = False

    dtypes: tuple[torch.dtype, ...] = DTYPES
    ranks: tuple[int, ...] = (1, 2, 3, 4, 5, 6, 7, 8)
    settings: tuple[tuple[str, Any], ...] = ()  # other attributes that forward() reads, with their values in the proof

    # Tries any other case, with its autocast already on. Raises if the formula does not hold there.
    rehearse: Callable[[Case], Outcome] = field(kw_only=True, compare=False)


def frozen(setting: Any) -> Any:
    """An attribute's value in the form that `Formula.settings` has."""
    return tuple(setting) if isinstance(setting, list) else setting
