"""What the back ends fused, and what they nearly did."""

import contextlib
import dataclasses
import inspect
import threading
import traceback
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

from fusejit._interop import torch_private
from fusejit._op import dtype_name

# The step that each argument shows, in the order of the pipeline. None stands for the op itself.
_STEPS = {
    "sources": "combine",
    "before": "before",
    "input_bias": "input_bias",
    "input_norm_weight": "first_norm",
    "x_gate": "x_gate",
    "residual": "residual",
    "gate_before_norm": "early_gate",
    "norm_kind": "{}_norm",
    "x": None,
    "k_weight": "qk_norm",
    "mod_scale": "modulation",
    "mod_shift": "modulation",
    "rope": "rope",
    "k_cache": "cache_write",
}


class FusedCall(NamedTuple):
    op: str
    steps: tuple[str, ...]  # in the order in which they run, with the op among them
    dtype: str
    module: str  # that ran its last step, such as "layers.0.input_layernorm"

    @classmethod
    def of(cls, op: str, arguments: Mapping[str, Any], module: str) -> "FusedCall":
        given = {name: value for name, value in arguments.items() if value is not False}
        steps = [(step or op).format(given[name]) for name, step in _STEPS.items() if name in given]
        if (activation := arguments.get("activation")) and not arguments.get("gate_before_norm"):
            steps.append(f"{activation}_gate" if "gate" in arguments or arguments.get("gated") else activation)
        if "experts" in given and op == "linear":
            steps[steps.index(op)] = "experts"
        steps += ["weighted_sum"] if "expert_weights" in given and "sources" not in given else []
        steps += ["y_residual"] if "y_residual" in given else []
        steps += ["after"] if "after" in given else []
        if quant := arguments.get("quant"):
            steps.append(f"{quant['dtype']}_{quant['mode']}")
        named = tuple(step for step in dict.fromkeys(steps) if step not in ("add", "activation")) or ("copy",)
        return cls(op, named, dtype_name(arguments["x"].dtype), module)


class NearMiss(NamedTuple):
    what: str
    reason: str
    module: str


@dataclasses.dataclass
class FusionReport:
    """Prints as a summary. Each list has an item for each place in each graph."""

    fused: list[FusedCall] = dataclasses.field(default_factory=list)
    missed: list[NearMiss] = dataclasses.field(default_factory=list)
    graphs: int = 0

    def __str__(self) -> str:
        if not self.graphs:
            return "no graph was compiled by a fusejit back end; torch.compiler.reset() makes a model compile again"
        lines = [f"{len(self.fused)} fused calls in {self.graphs} graph{'s' * (self.graphs != 1)}"]
        lines += _counted((f"{' + '.join(call.steps)}, {call.dtype}", call.module) for call in self.fused)
        if self.missed:
            lines += ["not fused", *_counted((f"{miss.what}: {miss.reason}", miss.module) for miss in self.missed)]
        return "\n".join(lines)


def _counted(items: Iterable[tuple[str, str]]) -> list[str]:
    texts = list(items)
    first_module = dict(reversed(texts))
    return [
        f"{count:5}  {text}" + (f" ({'first ' * (count > 1)}in {first_module[text]})" if first_module[text] else "")
        for text, count in Counter(text for text, _ in texts).most_common()
    ]


_open: list[FusionReport] = []
_compiling = threading.local()
_warned: set[str] = set()


@contextlib.contextmanager
def fusion_report() -> Iterator[FusionReport]:
    """Collects what happens to the graphs that any thread compiles inside the block."""
    _open.append(report := FusionReport())
    try:
        yield report
    finally:
        _open[:] = [each for each in _open if each is not report]


def is_wanted() -> bool:
    return bool(_open)


def note(fused: list[FusedCall], missed: list[NearMiss]) -> None:
    """Once for each graph."""
    if (held := getattr(_compiling, "notes", None)) is not None:
        held.append((fused, missed))
        return
    for report in _open:
        report.fused += fused
        report.missed += missed
        report.graphs += 1


@contextlib.contextmanager
def unless_it_fails() -> Iterator[None]:
    """Holds this thread's notes back, and drops them if the block raises."""
    outer, _compiling.notes = getattr(_compiling, "notes", None), []
    try:
        yield
    finally:
        held, _compiling.notes = _compiling.notes, outer
    for each in held:
        note(*each)


def note_unfused(reason: str) -> None:
    """In place of note(), for a graph that is left as it is."""
    note([], [NearMiss("graph", reason, "")])


def note_gradients() -> None:
    reason = "it needs gradients; run the model under torch.no_grad() or torch.inference_mode()"
    note_unfused(reason)
    warn_once(f"fusejit fused nothing in a graph, since {reason}")


def warn_of_fault(what: str, error: Exception) -> str:
    """Returns the reason for the report."""
    cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
    if isinstance(error, ImportError) or (isinstance(error, AttributeError) and inspect.ismodule(error.obj)):
        torch_private.note_lack(cause)
        return f"this PyTorch lacks something that fusejit uses ({cause})"
    place = traceback.extract_tb(error.__traceback__)[-1].name
    reason = f"fusejit has a fault under PyTorch {torch.__version__}, in {place}(): {cause}"
    warn_once(f"{what} was left unfused, since {reason}")
    return reason


def warn_once(text: str) -> None:
    """Python's own record of past warnings does not last, since PyTorch changes the filters as it compiles."""
    if text not in _warned:
        _warned.add(text)
        warnings.warn(text, stacklevel=1)


def forget_warnings() -> None:
    _warned.clear()
