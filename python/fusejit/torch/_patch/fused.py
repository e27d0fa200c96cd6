"""What every swapped norm has: a forward() that tries the kernel, and otherwise runs the original's."""

import inspect
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn
from torch.compiler import is_compiling, is_dynamo_compiling

from fusejit._interop.torch_private import lacking
from fusejit._interop.torch_state import TRACED_TYPES, interceptor, without_function_modes
from fusejit._native import ConfigError
from fusejit.torch._patch import compiled
from fusejit.torch._patch.eager import launch, repeat
from fusejit.torch._patch.formula import Formula
from fusejit.torch._patch.usage import TALLY, count_call

PICKLE_VERSION = 2
# patch() gives a module its original class's __module__, as an attribute of its own. torch.fx reads it to decide which
# modules to trace into, and it tells a swapped module from one that the user built.
PATCH_MARK = "__module__"


def check_pickle_version(version: int) -> None:
    if version > PICKLE_VERSION:
        raise ConfigError(
            f"this patched model is pickled as version {version}; this release reads up to {PICKLE_VERSION}"
        )


class Fused(nn.Module):
    """Comes before the original class among the bases, which keeps that class's attributes and methods."""

    if TYPE_CHECKING:  # at run time they would hide the original's annotations from TorchScript
        fusejit_formula: Formula
        fusejit_original: type[nn.Module]

    __jit_ignored_attributes__ = (TALLY, PATCH_MARK)

    def __getstate__(self) -> Any:
        state = super().__getstate__()  # type: ignore[no-untyped-call]
        if isinstance(state, dict):
            return {name: value for name, value in state.items() if name not in (TALLY, PATCH_MARK)}
        return state


def _bind(formula: Formula, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any] | None:
    """The input and the gate, or None if the arguments do not fit forward()."""
    names = (formula.input_name, formula.gate_name) if formula.gate_name else (formula.input_name,)
    if len(args) > len(names) or any([name not in names[len(args) :] for name in kwargs]):
        return None
    if not args and formula.input_name not in kwargs:
        return None
    x = args[0] if args else kwargs[formula.input_name]
    return x, args[1] if len(args) > 1 else kwargs.get(formula.gate_name or "")


def _attempt(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor | None:
    """None leaves the call to PyTorch."""
    if not isinstance(module, Fused):  # someone kept the bound method over an unpatch()
        return None
    if lacking:
        if not is_compiling():
            count_call(module, f"this PyTorch lacks something that fusejit uses ({lacking[0]})")
        return None
    formula = type(module).fusejit_formula
    if len(args) == 1 and not kwargs:
        x, gate = args[0], None
    elif (inputs := _bind(formula, args, kwargs)) is not None:
        x, gate = inputs
    else:
        return None  # the original raises

    is_plain = type(x) is Tensor
    if is_dynamo_compiling() or (not is_plain and type(x) in TRACED_TYPES and is_compiling()):
        outcome, count = compiled.trace(module, x, gate), compiled.count_traced_call
    elif is_plain and (y := repeat(module, formula, x, gate)) is not None:
        count_call(module, None)
        return y
    elif name := interceptor():
        outcome, count = f"{name} expects PyTorch's own ops", count_call
    else:
        outcome, count = without_function_modes(launch, module, (x, gate)), count_call
    if isinstance(outcome, str):
        count(module, outcome)
        return None
    count(module, None)
    return outcome


def fused_forward(original: type[nn.Module]) -> Callable[..., Any]:
    """A forward() that has the original's signature, source and globals, for the tools that inspect those."""
    attempt = _attempt

    # This function must use no global name, since its globals are replaced below.
    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        y = attempt(self, args, kwargs)
        return original.forward(self, *args, **kwargs) if y is None else y

    source = inspect.unwrap(original.forward)
    names = dict(getattr(source, "__globals__", {}))
    if inspect.isfunction(source):
        names.update(inspect.getclosurevars(source).nonlocals)
    # torch.compile limits the recompiles of a code object, so each class gets its own.
    function = types.FunctionType(forward.__code__.replace(), names, closure=forward.__closure__)
    function.__wrapped__ = original.forward  # type: ignore[attr-defined]
    function.__module__, function.__doc__ = __name__, original.forward.__doc__
    return function
