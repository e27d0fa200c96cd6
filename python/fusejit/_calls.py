"""From the arguments of a function to a prepared op, which is made once."""

import contextlib
import math
import operator
from collections.abc import Hashable, Sequence
from numbers import Real
from typing import Any

from fusejit import _native
from fusejit._default import default_runtime
from fusejit._interop.framework import Tensor
from fusejit._interop.lookup import framework_of
from fusejit._names import CACHES, INPUTS, NUMBERS, PARAMETERS, TABLES, TENSORS
from fusejit._op import Op, to_json

# What the tensors say, so that no option may.
_DERIVED = ("op", "dtype", "shape", "inputs", "param_dtype", "input_bias_dtype", "residual_dtype")
_FLOATS = ("float16", "bfloat16", "float32", "float64")
_FP8 = ("float8_e4m3fn", "float8_e5m2")
_QUANT_NUMBERS = ("multiplier", "min", "max")
_MOST_OPS = 2048  # past this many it starts afresh. The runtime keeps the kernels

_ops: dict[Hashable, Op] = {}


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def is_set(value: Any) -> bool:
    """For tensors too, which have no truth value."""
    return value is not None and value is not False


def split_scalars(arguments: dict[str, Any]) -> None:
    """Moves the numbers out of `quant` and `epilogue`, so that a change of them makes no new op.

    A number that the call also gives by itself wins, as it does in a launch.
    """
    if isinstance(quant := arguments.get("quant"), dict):
        arguments["quant"] = {key: value for key, value in quant.items() if key not in NUMBERS and value is not None}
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


def axis_option(options: dict[str, Any], key: str) -> int:
    value = options.get(key)
    try:
        return -1 if value is None else operator.index(value)
    except TypeError:
        raise _native.ArgumentError(f"{key} is {value!r}; it should be an int") from None


def _fixed_axes(kind: str, shape: Sequence[int], options: dict[str, Any]) -> slice:
    """The axes of x whose sizes the kernels are made for."""
    if kind == "group_norm":
        return slice(-1, None) if options["layout"] == "channels_last" else slice(1, 2)
    if kind == "layer_norm" or kind == "rms_norm" or kind == "l2_norm":
        if (axis := axis_option(options, "axis")) == -1:
            return slice(axis_option(options, "begin_axis"), None)
        return slice(axis, None if all(size == 1 for size in shape[axis + 1 :]) else axis + 1)
    has_width = kind == "qkv" or options.get("gated") or options.get("quant") or options.get("rope")
    return slice(-1, None) if has_width else slice(0)


def _dtype_among(dtypes: Sequence[str], names: Sequence[str], arguments: dict[str, Any]) -> str | None:
    """The first of the named tensors' dtypes that is one of `dtypes`."""
    found = (str(getattr(arguments.get(name), "dtype", "")).removeprefix("torch.") for name in names)
    return next((dtype for dtype in found if dtype in dtypes), None)


def _kv_heads(arguments: dict[str, Any]) -> int:
    if getattr(arguments.get("k"), "ndim", 0) < 3:
        raise _native.ArgumentError("k should be a tensor of shape [tokens..., kv_heads, D]")
    return int(arguments["k"].shape[-2])


def _clamps_gate(arguments: dict[str, Any]) -> bool:
    return arguments.get("gate_limit") is not None or arguments.get("up_offset") is not None


def requested_outputs(arguments: dict[str, Any]) -> list[str]:
    """The names under `outputs`, which take any letter case, as in a config."""
    outputs = arguments.get("outputs") or ()
    return [str(name).lower() for name in ((outputs,) if isinstance(outputs, str) else outputs)]


def output_names(arguments: dict[str, Any]) -> list[str]:
    """In the order in which a function returns them."""
    names = ["y"]
    if arguments.get("residual") is not None and arguments.get("residual_out") is not False:
        names.append("residual_out")
    quant = arguments.get("quant")
    if isinstance(quant, dict) and str(quant.get("mode")).lower() != "static":
        names.append("scale")
    if arguments.get("k") is not None and (arguments.get("k_cache") is None or is_set(arguments.get("k_out"))):
        names.append("k_out")
    for name in requested_outputs(arguments):
        if name not in names and name not in CACHES:
            names.append(name)
    return names


def entry_of(kind: str, arguments: dict[str, Any], x_shape: Sequence[int]) -> dict[str, Any]:
    """The config entry of an op that computes what the call does.

    Symbolic scalars stay at their defaults. The entry then has no name, which would pass it off as the call.
    """
    entry = _shared_entry(kind, arguments, x_shape)
    numbers = {name: value for name, value in _given(arguments).items() if name in NUMBERS}
    for name, value in _known(numbers).items():
        if name in _QUANT_NUMBERS and isinstance(entry.get("quant"), dict):
            entry["quant"] = {**entry["quant"], name: value}
        elif (name, value) != ("gate_limit", math.inf):  # an entry says that by leaving the key out
            entry[name] = value
    scalars = _given(arguments.get("scalars") or {})
    if scalars and isinstance(epilogue := entry.get("epilogue"), dict):
        entry["epilogue"] = {**epilogue, "scalars": {**epilogue.get("scalars", {}), **_known(scalars)}}
    if not all(isinstance(value, Real) for value in (*numbers.values(), *scalars.values())):
        entry.pop("name", None)
    return entry


def _known(numbers: dict[str, Any]) -> dict[str, float]:
    return {name: float(value) for name, value in numbers.items() if isinstance(value, Real)}


def _shared_entry(kind: str, arguments: dict[str, Any], x_shape: Sequence[int]) -> dict[str, Any]:
    """The entry with its scalars at their defaults. Each launch brings the call's own."""
    for key in _DERIVED:
        if key in arguments:
            raise _native.ArgumentError(f"{key} is not an option of a function, which takes it from the tensors")
    given = _given(arguments)
    caches = [name for name in CACHES if name in given or name in requested_outputs(given)]
    fixed = _fixed_axes(kind, x_shape, arguments)
    shape = [-1] * len(x_shape)
    shape[fixed] = x_shape[fixed]
    entry = {
        name: value
        for name, value in given.items()
        if name not in TENSORS and name not in NUMBERS and name != "scalars"
    }
    entry.update(
        op=kind,
        dtype=given["x"].dtype,
        shape=shape,
        inputs=[name for name in INPUTS[1:] if name in given],
        outputs=output_names(given)[1:] + caches,
    )
    if kind == "qkv" and "kv_heads" not in entry:
        entry["kv_heads"] = _kv_heads(given)
    if _clamps_gate(given) and (given.get("gated") or "gate" in given):
        entry["up_offset"] = 0  # which lets a launch give both numbers
    _add_dtypes(entry, given)
    return entry


def _add_dtypes(entry: dict[str, Any], arguments: dict[str, Any]) -> None:
    """A dtype that its key cannot have is left for the launch to refuse, by the tensor's name."""
    for key, dtypes, names in (
        ("param_dtype", _FLOATS, PARAMETERS),
        ("input_bias_dtype", ("float32",), ("input_bias",)),
        ("residual_dtype", ("float32",), ("residual",)),
        ("cache_dtype", _FP8, CACHES),
    ):
        if dtype := _dtype_among(dtypes, names, arguments):
            entry.setdefault(key, dtype)
    if isinstance(entry.get("rope"), dict):
        entry["rope"] = _given(entry["rope"])
        if dtype := _dtype_among(("float32",), TABLES, arguments):
            entry["rope"].setdefault("table_dtype", dtype)


def _record(kind: str, arguments: dict[str, Any], device: int | None) -> None:
    """Tells FUSEJIT_RECORD of a call. A faulty one is left out, for the launch to refuse."""
    with contextlib.suppress(TypeError, ValueError):
        # A launch takes whatever float() does, such as a tensor of one value.
        numbers: dict[str, Any] = {name: float(value) for name, value in _given(arguments).items() if name in NUMBERS}
        numbers["scalars"] = {
            name: float(value) for name, value in _given(dict(arguments.get("scalars") or {})).items()
        }
        default_runtime().record_call(to_json(entry_of(kind, arguments | numbers, arguments["x"].shape)), device)


def launch(kind: str, arguments: dict[str, Any]) -> tuple[dict[str, Tensor], Op]:
    """The outputs, and the op that ran. `arguments` holds the tensors, the scalars and the other keys of an entry."""
    x = arguments["x"]
    framework = framework_of(x)
    framework.admit(arguments)
    fixed = _fixed_axes(kind, x.shape, arguments)
    key: list[Hashable] = [kind, x.ndim, x.shape[fixed], fixed.stop, _clamps_gate(arguments)]
    if kind == "qkv":
        key.append(_kv_heads(arguments))
    operands = {}
    for name, value in arguments.items():
        if value is None or (name == "name" and isinstance(value, str)):
            continue
        if name in TENSORS and value is not False:
            operands[name] = value
            key += (name, getattr(value, "dtype", None))
        elif name in NUMBERS or name == "scalars":
            operands[name] = value
        else:
            key += (name, repr(value))

    def create() -> Op:
        device = framework.gpu_of(x)
        return Op._wrap(default_runtime().create_shared(to_json(_shared_entry(kind, arguments, x.shape)), device))

    if default_runtime().is_recording:  # before the op is made, so that a miss under on_miss: fail is recorded too
        _record(kind, arguments, framework.gpu_of(x))
    if (op := _ops.get(frozen := tuple(key))) is None:
        if len(_ops) >= _MOST_OPS:
            _ops.clear()
        op = _ops.setdefault(frozen, create())
    try:
        outputs = op._launch(operands)
    except _native.ArgumentError:
        if op.name == (arguments.get("name") or ""):
            raise
        outputs = {}
    # Calls that differ only in their name share an op. Nothing was launched, so one of this name can refuse it again.
    return outputs or create()._launch(operands), op


def call(kind: str, arguments: dict[str, Any], shortcut: str | None = None) -> dict[str, Tensor]:
    """As launch(). The framework's shortcuts can then repeat it, as a call of the kind `shortcut`, or else `kind`."""
    outputs, op = launch(kind, arguments)
    framework = framework_of(arguments["x"])
    framework.shortcuts.remember(shortcut or kind, arguments, op._launcher, output_names(arguments))
    return outputs
