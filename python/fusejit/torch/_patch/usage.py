"""How often a model's norms ran on the kernels, and why the other calls did not."""

from collections import Counter
from dataclasses import dataclass, field

from torch import nn

TALLY = "_fusejit_tally"  # the attribute of a module that holds its Tally


class Tally:
    def __init__(self) -> None:
        self.kernel_calls = 0
        self.reasons: Counter[str] = Counter()


def count_call(module: nn.Module, reason: str | None) -> None:
    """`reason` is why the call fell back, if it did."""
    state = module.__dict__
    tally = state.get(TALLY) or state.setdefault(TALLY, Tally())
    if reason is None:
        tally.kernel_calls += 1
    else:
        tally.reasons[reason] += 1


@dataclass
class Usage:
    """The calls of a model's swapped norms. Tracing or capturing a call counts once, and replaying it does not."""

    kernel_calls: int = 0
    reasons: dict[str, int] = field(default_factory=dict)  # the calls that fell back, for each cause
    modules: dict[str, "Usage"] = field(default_factory=dict)  # the same for each norm, by name

    @property
    def fallback_calls(self) -> int:
        return sum(self.reasons.values())

    def __str__(self) -> str:
        lines = [f"{self.kernel_calls} calls ran on fusejit's kernels, and {self.fallback_calls} fell back"]
        return "\n".join(lines + [f"{count} because {reason}" for reason, count in self.reasons.items()])


def usage(model: nn.Module, *, reset: bool = False) -> Usage:
    """Counts the calls since patch(), or since the last `reset`."""
    total, reasons = Usage(), Counter[str]()
    for name, module in model.named_modules():
        if hasattr(type(module), "fusejit_formula"):
            tally = vars(module).get(TALLY) or Tally()
            total.modules[name] = Usage(tally.kernel_calls, dict(tally.reasons))
            total.kernel_calls += tally.kernel_calls
            reasons += tally.reasons
            if reset:
                vars(module)[TALLY] = Tally()
    total.reasons = dict(reasons.most_common())
    return total
