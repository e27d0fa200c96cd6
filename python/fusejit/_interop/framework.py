"""What a launch needs of a tensor library."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

from fusejit import _native

Tensor: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]
Launch: TypeAlias = Callable[[dict[str, Any]], dict[str, Tensor]]


class Adapter(ABC):
    """What the native code needs in order to read a kind of tensor."""

    tensor_type: type
    plain_subclasses: set[type] | None = None  # those that count as `tensor_type`; None means all
    is_negated: Callable[[Tensor], bool] | None = None  # whether the memory holds the values' negatives
    storage_offset: Callable[[Tensor], int] | None = None

    def exchange_api(self) -> object:
        """The capsule of DLPack's C interface, if there is one."""
        return getattr(self.tensor_type, "__dlpack_c_exchange_api__", None)

    @abstractmethod
    def to_capsule(self, tensor: Tensor) -> object:
        """A DLPack capsule, made without waiting for any stream."""


class Framework(Adapter):
    """A library that also allocates tensors, and has a current stream."""

    empty_like: Callable[[Tensor], Tensor]
    current_device: Callable[[], int] | None = None  # of a framework that has allocators

    def __init__(self) -> None:
        self.native = _native.Framework(self)
        self.shortcuts = _native.Shortcuts(self.native)
        # As Shortcuts.launch(), but also None where the framework needs more from the call than values.
        self.repeat: Callable[[str, dict[str, Any]], Any] = self.shortcuts.launch

    def is_tensor(self, value: object) -> bool:
        return isinstance(value, self.tensor_type)

    @abstractmethod
    def gpu_of(self, x: Tensor) -> int:
        """Refuses an x that is on no GPU."""

    @abstractmethod
    def stream(self, device: int) -> int:
        """The handle of the current stream."""

    @abstractmethod
    def empty(self, like: Tensor, shape: Shape, strides: Shape, dtype: str) -> Tensor:
        """On the device of `like`. Strides are in elements; none means packed."""

    @abstractmethod
    def packed(self, tensor: Tensor) -> Tensor:
        """The tensor itself, or a packed copy of its values."""

    @abstractmethod
    def broadcast(self, tensor: Tensor, shape: Shape) -> Tensor: ...

    @abstractmethod
    def on_device(self, tensor: Tensor) -> AbstractContextManager[Any]:
        """Makes the tensor's GPU current."""

    @abstractmethod
    def default_rms_eps(self, x: Tensor) -> float:
        """What an eps of None means."""

    def allocator(self, shape: Shape, strides: Shape, dtype: str) -> Callable[[], Tensor] | None:
        """What allocates on the current device, if that is quicker than empty()."""
        return None

    def launch(self, prepared: _native.PreparedCall, arguments: dict[str, Any]) -> dict[str, Tensor]:
        """Refuses a launch whose results the framework would misjudge."""
        return prepared.launch(self.native, arguments)

    def admit(self, arguments: dict[str, Any]) -> None:
        """Refuses, with the cause, tensors that no launch could take, even on copies."""

    def launch_on_plain(self, launch: Launch, arguments: dict[str, Any]) -> dict[str, Tensor]:
        """Calls `launch` with tensors of the framework's own type."""
        return launch(arguments)

    def exportable(self, name: str, tensor: Tensor) -> Tensor:
        """The same memory, if __dlpack__() would describe its values."""
        return tensor

    def mark_written(self, tensor: Tensor) -> None:
        """For an output that the caller gave."""
