"""Swapping a model's norms."""

from collections import Counter
from dataclasses import dataclass, field

from torch import nn

from fusejit.torch._foreign import FusedForeign, formula_of, fused_class, looks_like_rms_norm
from fusejit.torch._modules import GroupNorm, LayerNorm, RMSNorm

_DROP_INS: dict[type[nn.Module], type[nn.Module]] = {
    nn.LayerNorm: LayerNorm,
    nn.RMSNorm: RMSNorm,
    nn.GroupNorm: GroupNorm,
}


@dataclass
class PatchReport:
    """By module name: the class that was swapped, or why a norm was left as it is."""

    swapped: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        counts = ", ".join(f"{count} {name}" for name, count in Counter(self.swapped.values()).items())
        lines = [f"swapped {counts or 'nothing'}"]
        return "\n".join(lines + [f"skipped {name}: {reason}" for name, reason in self.skipped.items()])


def _replacement(module: nn.Module) -> type[nn.Module] | str:
    """The class to give a norm, or the reason for none."""
    name = type(module).__name__
    if "forward" in vars(module):
        return f"the forward() of this {name} has been replaced, as offloading does"
    if type(module) in _DROP_INS:
        return _DROP_INS[type(module)]
    if looks_like_rms_norm(module) and (formula := formula_of(module)):
        original: type = type(module)
        return fused_class(original, formula)
    return f"{name} does not compute a norm that fusejit recognizes"


def patch(model: nn.Module) -> PatchReport:
    """Makes the model's layer, RMS and group norms run on fusejit's kernels.

    Each module changes its class in place, so its parameters, hooks and place in the state dict stay as they are.
    """
    report = PatchReport()
    for name, module in model.named_modules():
        is_norm = isinstance(module, tuple(_DROP_INS)) or looks_like_rms_norm(module)
        if not is_norm or isinstance(module, (FusedForeign, *_DROP_INS.values())):
            continue
        replacement = _replacement(module)
        if isinstance(replacement, str):
            report.skipped[name] = replacement
        else:
            report.swapped[name] = type(module).__name__
            module.__class__ = replacement
    return report
