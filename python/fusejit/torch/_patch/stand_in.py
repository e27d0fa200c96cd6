"""A double of a module, on which its forward() can run without touching the module itself."""

import copy
import enum
import inspect
import numbers
from collections.abc import Collection
from typing import Any, NoReturn

import torch
from torch import nn

from fusejit.torch._patch.formula import frozen
from fusejit.torch._recognize.algebra import Unproven

_PLAIN = (numbers.Number, str, enum.Enum, torch.dtype, type(None))
_NO_SETTINGS = ("__class__", "__dict__", "training")


class Kind(enum.Enum):
    """What an attribute is, if it is no plain value."""

    TENSOR = enum.auto()
    METHOD = enum.auto()
    OTHER = enum.auto()


def tensors_of(module: nn.Module) -> dict[str, torch.Tensor]:
    return {name: value for name, value in (module._parameters | module._buffers).items() if value is not None}


def setting_of(module: nn.Module, name: str) -> Any:
    """The attribute's plain value, None if it is missing, or else its Kind."""
    if name in tensors_of(module):
        return Kind.TENSOR
    value = frozen(getattr(module, name, None))
    if all(isinstance(item, _PLAIN) for item in (value if isinstance(value, tuple) else (value,))):
        return value
    return Kind.METHOD if inspect.isroutine(value) and name not in vars(module) else Kind.OTHER


def sketch_of(module: nn.Module, names: Collection[str]) -> nn.Module:
    """A module of that class with only these attributes, and tensors without memory, so as to keep no model alive."""
    original = type(module)
    sketch: nn.Module = object.__new__(type(original.__name__, (original,), {"__del__": lambda sketch: None}))
    plain = {name: copy.copy(value) for name, value in vars(module).items() if name in names}
    vars(sketch).update(vars(nn.Module()) | plain)
    for table in ("_parameters", "_buffers"):
        for name, tensor in vars(module)[table].items():
            vars(sketch)[table][name] = None if tensor is None else torch.empty(tensor.shape, device="meta")
    return sketch


class StandIns:
    """Makes doubles of one module, and notes the attributes that they read."""

    def __init__(self, module: nn.Module) -> None:
        self.reads: dict[str, Any] = {}  # as setting_of() gives them
        self.failure: Unproven | None = None  # kept, since the forward() may catch the exception
        self.module = module
        self._class = self._watching_class()

    def make(self, tensors: dict[str, torch.Tensor], **settings: Any) -> nn.Module:
        double: nn.Module = object.__new__(self._class)
        state = {name: list(value) if type(value) is list else value for name, value in vars(self.module).items()}
        for table in ("_parameters", "_buffers"):
            state[table] = {name: tensors.get(name) for name in state[table]}
        vars(double).update(state | settings)
        return double

    def _fail(self, cause: str) -> NoReturn:
        self.failure = self.failure or Unproven(cause)
        raise self.failure

    def _watching_class(self) -> type[nn.Module]:
        original = type(self.module)

        def read(double: nn.Module, name: str) -> Any:
            if name not in _NO_SETTINGS and self.reads.setdefault(name, setting_of(self.module, name)) is Kind.OTHER:
                self._fail(f"uses self.{name}, which is neither a parameter nor a plain value")
            return original.__getattribute__(double, name)

        def write(double: nn.Module, name: str, value: Any) -> None:
            self._fail(f"sets self.{name}")

        members = {"__getattribute__": read, "__setattr__": write, "__del__": lambda double: None}
        return type(original.__name__, (original,), members)
