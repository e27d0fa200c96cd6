"""The public function."""

from typing import Any

import torch


def generate(model: torch.nn.Module, /, *inputs: Any, **settings: Any) -> Any:
    """Takes what `model.generate` of transformers takes, and returns what that returns.

    The first call compiles the model's step. A call that the loop cannot serve runs as transformers' own, with a
    warning that says why.
    """
    from fusejit.torch._generate.hook import generate_through_hook

    return generate_through_hook(model, inputs, settings)
