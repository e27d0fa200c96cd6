"""Launches on subclasses of PyTorch's tensor, through the protocol by which they see PyTorch's own functions."""

from collections.abc import Callable
from typing import Any

import torch

from fusejit._interop.torch_private import is_torch_function_enabled
from fusejit._interop.torch_state import as_plain, handles_functions
from fusejit._names import CACHES
from fusejit._native import ArgumentError

Outputs = dict[str, torch.Tensor]


def launch_on_plain(launch: Callable[[dict[str, Any]], Outputs], arguments: dict[str, Any]) -> Outputs:
    """A subclass's __torch_function__ gets the call, so that it can unwrap the tensors and wrap the results."""
    tensors = {name: value for name, value in arguments.items() if isinstance(value, torch.Tensor)}
    handlers = {name: value for name, value in tensors.items() if handles_functions(type(value))}
    if not handlers:
        return launch(arguments)

    names: list[str] = []
    received: dict[str, torch.Tensor] = {}

    def fusejit_op(*values: torch.Tensor) -> tuple[torch.Tensor, ...]:
        received.update(zip(tensors, values, strict=True))
        plain = {name: as_plain(value) for name, value in received.items()}
        outputs = launch(arguments | plain) | {name: plain[name] for name in CACHES if name in plain}
        names[:] = outputs
        return tuple(outputs.values())

    results = _dispatch(fusejit_op, tuple(tensors.values()), handlers)
    outputs = dict(zip(names, results, strict=True))
    for name in outputs.keys() & tensors.keys():
        if received[name] is not tensors[name]:  # the handler may have passed a copy
            tensors[name].copy_(outputs[name])
        outputs[name] = tensors[name]
    return {name: output for name, output in outputs.items() if name not in CACHES}


def _dispatch(function: Callable[..., Any], values: tuple[torch.Tensor, ...], handlers: Outputs) -> Any:
    if not is_torch_function_enabled():  # as inside a handler
        return function(*values)
    types = tuple(dict.fromkeys(type(handler) for handler in handlers.values()))
    for handler in handlers.values():
        results = handler.__torch_function__(function, types, values, {})
        if results is not NotImplemented:
            return results
    name, handler = next(iter(handlers.items()))
    raise ArgumentError(f"{name} is a {type(handler).__name__}, which does not take this call; pass a plain tensor")
