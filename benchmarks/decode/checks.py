"""No way's time counts unless its result is right."""

import torch

_MOST_ERROR = 0.02  # a few roundings to bf16 in a row stay below this, and any missing term is far above


def require_close(name: str, result: torch.Tensor, wanted: torch.Tensor) -> None:
    error = float((result.float() - wanted).norm() / wanted.norm())
    if not error <= _MOST_ERROR:
        raise RuntimeError(f"the result of {name} is off by {error:.3g} of its length")
