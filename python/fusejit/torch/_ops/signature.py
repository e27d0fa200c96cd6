"""The text by which a graph names a function's call.

Exported programs and Inductor's caches store it: a JSON object with the op, its options, and the names of the tensors
and numbers that follow.
"""

import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any

from fusejit._native import ConfigError
from fusejit._op import to_json

_VERSION = 1
EPILOGUE_SCALAR = "scalars."


def encode(kind: str, tensor_names: Sequence[str], number_names: Sequence[str], options: Mapping[str, Any]) -> str:
    return to_json(
        {"version": _VERSION, "op": kind, "tensors": tensor_names, "numbers": number_names, "options": options}
    )


@functools.lru_cache(maxsize=4096)
def _parse(signature: str) -> tuple[str, list[str], list[str], dict[str, Any]]:
    fields = json.loads(signature)
    if (version := fields["version"]) != _VERSION:
        raise ConfigError(f"this program calls fusejit with signature version {version}; this release reads {_VERSION}")
    return fields["op"], fields["tensors"], fields["numbers"], fields["options"]


def op_name(signature: str) -> str:
    return _parse(signature)[0]


def with_options(signature: str, **options: Any) -> str:
    kind, tensors, numbers, own = _parse(signature)
    return encode(kind, tensors, numbers, own | options)


def tensor_names(signature: str) -> list[str]:
    return _parse(signature)[1]


def number_names(signature: str) -> list[str]:
    return _parse(signature)[2]


def decode(signature: str, tensors: Sequence[Any], numbers: Sequence[float]) -> tuple[str, dict[str, Any]]:
    """The op, and the call's arguments by name. Anything may stand for the tensors."""
    kind, names, of_numbers, options = _parse(signature)
    arguments = {**options, **dict(zip(names, tensors, strict=True))}
    for name, number in zip(of_numbers, numbers, strict=True):
        if name.startswith(EPILOGUE_SCALAR):
            arguments.setdefault("scalars", {})[name.removeprefix(EPILOGUE_SCALAR)] = number
        else:
            arguments[name] = number
    return kind, arguments
