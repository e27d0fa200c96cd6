"""From the arguments of a function to a prepared op, which is made once."""

import contextlib
import json
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from fusejit import _native
from fusejit._default import default_runtime
from fusejit._interop.framework import Tensor
from fusejit._interop.lookup import framework_of
from fusejit._names import CACHES, NEW_VALUES, NUMBERS, TENSORS
from fusejit._op import Op, dtype_name, to_json

_MOST_OPS = 2048  # past this many, a table starts afresh. The runtime keeps the kernels

_ops: dict[Hashable, Op] = {}  # by entry, without the name
_ops_by_call: dict[Hashable, Op] = {}


class Outline(NamedTuple):
    """All that the library is told of a tensor."""

    dtype: Any
    shape: Sequence[int]


def _given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def is_set(value: Any) -> bool:
    """For tensors too, which have no truth value."""
    return value is not None and value is not False


def split_scalars(arguments: dict[str, Any]) -> None:
    """Moves the numbers out of `quant` and `epilogue`, so that a change of them makes no new op.

    A number that the call also gives by itself wins, as it does in a launch.
    """
    if isinstance(quant := arguments.get("quant"), dict):
        arguments["quant"] = {key: value for key, value in quant.items() if key not in NUMBERS}
        for key in quant:
            if key in NUMBERS and arguments.get(key) is None:
                arguments[key] = quant[key]
    if isinstance(epilogue := arguments.get("epilogue"), dict):
        arguments["epilogue"] = _given(epilogue)
        scalars, overrides = epilogue.get("scalars"), arguments.get("scalars")
        if isinstance(scalars, dict) and (overrides is None or isinstance(overrides, dict)):
            arguments["scalars"] = {**scalars, **_given(overrides or {})}
            arguments["epilogue"]["scalars"] = {name: 0 for name in scalars}
            for name, value in arguments["scalars"].items():
                if value is None:
                    raise _native.ArgumentError(f"the epilogue's scalar {name} is None; it should be a number")


def requested_outputs(arguments: Mapping[str, Any]) -> list[str]:
    outputs = arguments.get("outputs") or ()
    return [outputs] if isinstance(outputs, str) else list(outputs)


def output_names(kind: str, arguments: Mapping[str, Any]) -> list[str]:
    """What a function returns, in order. An input's new value comes unless it is declined or goes into a cache."""
    names = ["y", "indices"] if kind == "route" else ["y"]
    for output, source in NEW_VALUES[kind].items():
        given, cache = arguments.get(output), source + "_cache"
        is_wanted = is_set(given) or arguments.get(cache) is None if cache in CACHES else given is not False
        if is_wanted and arguments.get(source) is not None:
            names.append(output)
    quant = arguments.get("quant")
    takes_amax = "amax(" in "".join(str(arguments.get("after")).split())  # PyTorch 2.6 cannot trace `re`
    if takes_amax or (isinstance(quant, dict) and str(quant.get("mode")).lower() != "static"):
        names.append("scale")
    for name in requested_outputs(arguments):
        if name not in names and name not in CACHES:
            names.append(name)
    return names


def numbers_of(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in _given(arguments).items() if name in NUMBERS or name == "scalars"}


def outlines_of(arguments: Mapping[str, Any]) -> dict[str, tuple[str, Sequence[int]]]:
    """What is no tensor is left for the launch to refuse."""
    tensors = {name: value for name, value in arguments.items() if name in TENSORS and is_set(value)}
    return {name: (dtype_name(getattr(x, "dtype", "")), tuple(getattr(x, "shape", ()))) for name, x in tensors.items()}


def entry_of(kind: str, arguments: Mapping[str, Any]) -> str:
    """The JSON entry of the op that serves the call, which brings its own scalars. Outlines may stand for tensors."""
    numbers = numbers_of(arguments)
    options = {name: value for name, value in _given(arguments).items() if name not in TENSORS and name not in numbers}
    options = {name: _given(value) if isinstance(value, dict) else value for name, value in options.items()}
    options["outputs"] = output_names(kind, arguments) + [
        name for name in CACHES if name in requested_outputs(arguments)
    ]
    return _native.entry_of_call(kind, to_json(options), outlines_of(arguments), list(numbers.keys() & NUMBERS))


def _kept(table: dict[Hashable, Op], key: Hashable, op: Op) -> Op:
    if len(table) >= _MOST_OPS:
        table.clear()
    table[key] = op
    return op


def _create(entry: str, device: int) -> Op:
    return Op._wrap(default_runtime().create(entry, device, is_shared=True))


def op_for(kind: str, arguments: Mapping[str, Any], device: int) -> Op:
    """Calls that differ only in their name or their scalars share an op."""
    entry = entry_of(kind, arguments)
    if default_runtime().is_recording:  # before the op is made, so that a miss under on_miss: fail is recorded too
        with contextlib.suppress(ValueError):  # the launch refuses a faulty scalar
            default_runtime().record_call(entry, numbers_of(arguments), device)
    nameless = to_json(json.loads(entry) | {"name": None})
    return _ops.get(nameless) or _kept(_ops, nameless, _create(entry, device))


def launch(kind: str, arguments: dict[str, Any]) -> tuple[dict[str, Tensor], Op]:
    """The outputs, and the op that ran. `arguments` holds the tensors, the scalars and the other keys of an entry."""
    x = arguments["x"]
    framework = framework_of(x)
    framework.admit(arguments)
    key: list[Hashable] = [kind]
    operands = {}
    for name, value in arguments.items():
        if value is None:
            continue
        if name in TENSORS and value is not False:
            operands[name] = value
            key += (name, getattr(value, "dtype", None), getattr(value, "shape", None))
        elif name in NUMBERS or name == "scalars":
            operands[name] = value
            key.append(name)
        else:
            key += (name, repr(value))
    if (op := _ops_by_call.get(frozen := tuple(key))) is None or default_runtime().is_recording:
        op = _kept(_ops_by_call, frozen, op_for(kind, arguments, framework.gpu_of(x)))
    try:
        return op._launch(operands), op
    except _native.ArgumentError:
        if op.name == (arguments.get("name") or ""):
            raise
    # Nothing was launched, so an op with this call's name can refuse the call again.
    return _create(entry_of(kind, arguments), framework.gpu_of(x))._launch(operands), op


def call(kind: str, arguments: dict[str, Any], shortcut: str | None = None) -> dict[str, Tensor]:
    """As launch(). The framework's shortcuts can then repeat it, as a call of the kind `shortcut`, or else `kind`."""
    outputs, op = launch(kind, arguments)
    framework = framework_of(arguments["x"])
    framework.shortcuts.remember(shortcut or kind, arguments, op._prepared, output_names(kind, arguments))
    return outputs
