"""Swapping a model's norms."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

import torch
from torch import nn

from fusejit.torch._patch.eager import forget_setups
from fusejit.torch._patch.foreign import forget_formulas
from fusejit.torch._patch.fused import PATCH_MARK, Fused
from fusejit.torch._patch.swap import is_swapped, restore, swap

Filter: TypeAlias = Callable[[str, nn.Module], bool]

_NORM_NAME = re.compile(r"(?i:norm(?!al(?!i[sz])))|RMS|Rms|LN(?![a-z])")  # "Normalize", but not "NormalEstimator"
_OTHER_NORM_NAME = re.compile("(Batch|Instance|LocalResponse)Norm")


@dataclass
class PatchReport:
    """By module name: the class that was swapped, or why a norm was left as it is."""

    swapped: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        counts = ", ".join(f"{count} {name}" for name, count in Counter(self.swapped.values()).items())
        lines = [f"swapped {counts or 'nothing'}"]
        return "\n".join(lines + [f"skipped {name}: {reason}" for name, reason in self.skipped.items()])


def _class_names(module: nn.Module) -> str:
    scripted = [getattr(module, "original_name", "")] if isinstance(module, torch.jit.ScriptModule) else []
    return " ".join([*scripted, *(kind.__name__ for kind in type(module).__mro__)])


def _looks_like_norm(module: nn.Module) -> bool:
    has_eps = any(re.search("(^|_)eps(ilon)?$", name) for name in vars(module))
    return bool(_NORM_NAME.search(_class_names(module))) or (has_eps and not module._modules)


def _obstacle(module: nn.Module) -> str | None:
    """What rules a swap out without a look at the arithmetic."""
    name = type(module).__name__
    if isinstance(module, torch.jit.ScriptModule):
        return "it is compiled to TorchScript, which fusejit cannot enter; patch the eager model"
    if "forward" in vars(module):
        return f"the forward() of this {name} has been replaced, as offloading does; patch the model before that"
    if _OTHER_NORM_NAME.search(_class_names(module)):
        return f"{name} is no layer, RMS or group norm; leave it to PyTorch"
    return None


def patch(model: nn.Module, filter: Filter | None = None) -> PatchReport:
    """Makes the model's norms run on fusejit's kernels.

    Each module changes its class in place, so its parameters, hooks and place in the state dict stay as they are.
    `filter` gets each norm's name and module, and returns whether to swap it.
    """
    norms = {
        name: module
        for name, module in model.named_modules()
        if not isinstance(module, Fused) and _looks_like_norm(module)
    }
    # Before any swap, since the filter may raise.
    chosen = {name for name, module in norms.items() if filter is None or filter(name, module)}
    forget_formulas()
    forget_setups()
    report = PatchReport()
    for name, module in norms.items():
        original = type(module).__name__
        if name not in chosen:
            report.skipped[name] = "the filter leaves it out; patch again without the filter to swap it"
        elif reason := _obstacle(module) or swap(module):
            if any(map(_looks_like_norm, module.children())):
                reason = f"{original} holds other norms, which are swapped by themselves; leave the rest to PyTorch"
            report.skipped[name] = reason
        else:
            report.swapped[name] = original
    return report


def unpatch(model: nn.Module, filter: Filter | None = None) -> PatchReport:
    """Gives back their classes to the modules that patch() swapped. The report names those classes."""
    patched = {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, Fused)
        and (is_swapped(module) or PATCH_MARK in vars(module))
        and (filter is None or filter(name, module))
    }
    report = PatchReport()
    for name, module in patched.items():
        if is_swapped(module):
            restore(module)
            report.swapped[name] = type(module).__name__
        else:
            report.skipped[name] = f"its class has since become {type(module).__name__}; undo that first"
    return report
