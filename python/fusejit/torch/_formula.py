"""What a norm module computes, and for which calls that is known."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from fusejit.torch._strides import StrideRules

DTYPES = (torch.bfloat16, torch.float16, torch.float32, torch.float64)


@dataclass(frozen=True, eq=False)
class Formula:
    kind: str  # the op
    forward: Callable[..., Any]  # the one that it describes
    input_name: str  # that of its parameter
    strides: StrideRules

    # The module's attributes that each call reads.
    weight_name: str | None = None
    bias_name: str | None = None
    eps_name: str | None = None
    extent_name: str | None = None  # the normalized shape, or the number of groups

    eps: tuple[float, ...] = ()  # for each of `dtypes`, where no attribute holds it
    extent: tuple[int, ...] | None = None  # where no attribute holds it; None is the last axis at any size
    weight_offset: float = 0
    round_before_weight: bool = False

    dtypes: tuple[torch.dtype, ...] = DTYPES
    ranks: tuple[int, ...] = (1, 2, 3, 4, 5, 6, 7, 8)
    holds_under_autocast: bool = True  # for an f32 input
    settings: tuple[tuple[str, Any], ...] = ()  # other attributes that forward() reads, with the values that it saw


def frozen(setting: Any) -> Any:
    """As `Formula.settings` holds it."""
    return tuple(setting) if isinstance(setting, list) else setting
