"""From the arguments of a function to a prepared op, which is made once."""

import operator
from collections.abc import Hashable, Sequence
from typing import Any

from fusejit import _native
from fusejit._frameworks import Tensor, framework_of
from fusejit._names import DTYPE_KEYS, INPUTS, NUMBERS, TENSORS
from fusejit._op import Op

# What the tensors say, so that no option may.
_DERIVED = ("op", "dtype", "shape", "inputs", *DTYPE_KEYS)
_MOST_OPS = 2048  # past this many it starts afresh. The runtime keeps the kernels

_ops: dict[Hashable, Op] = {}


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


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


def _axis(options: dict[str, Any], key: str) -> int:
    value = options.get(key)
    try:
        return -1 if value is None else operator.index(value)
    except TypeError:
        raise _native.ArgumentError(f"{key} is {value!r}; it should be an int") from None


def _fixed_axes(kind: str, shape: Sequence[int], options: dict[str, Any]) -> slice:
    """The axes of x whose sizes the kernels are made for."""
    if kind == "layer_norm" or kind == "rms_norm":
        return slice(_axis(options, "begin_axis"), None)
    if kind == "group_norm":
        return slice(-1, None) if options["layout"] == "channels_last" else slice(1, 2)
    if kind == "l2_norm":
        axis = _axis(options, "axis")
        is_last = axis == -1 or all(size == 1 for size in shape[axis + 1 :])
        return slice(axis, None if is_last else axis + 1)
    return slice(-1, None) if options.get("gated") or options.get("quant") else slice(0)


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
    for name in requested_outputs(arguments):
        if name not in names:
            names.append(name)
    return names


def entry_of(kind: str, arguments: dict[str, Any], x_shape: Sequence[int]) -> dict[str, Any]:
    """The config entry of the op that serves a call."""
    for key in _DERIVED:
        if key in arguments:
            raise _native.ArgumentError(f"{key} is not an option of a function, which takes it from the tensors")
    given = _given(arguments)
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
        outputs=output_names(given)[1:],
    )
    # Any dtype but x's or f32 is left for the launch to refuse, by the tensor's name.
    for key, names in DTYPE_KEYS.items():
        if any(str(getattr(given.get(name), "dtype", "")).endswith("float32") for name in names):
            entry[key] = "f32"
    return entry


def call(kind: str, arguments: dict[str, Any], shortcut: str | None = None) -> dict[str, Tensor]:
    """`arguments` holds the tensors, the scalars and the other keys of a config entry.

    The framework's shortcuts can then repeat the call, as one of the kind `shortcut`, or else `kind`.
    """
    x = arguments["x"]
    framework = framework_of(x)
    framework.admit(arguments)
    fixed = _fixed_axes(kind, x.shape, arguments)
    key: list[Hashable] = [kind, x.ndim, x.shape[fixed], fixed.stop]
    launch = {}
    for name, value in arguments.items():
        if value is None or (name == "name" and isinstance(value, str)):
            continue
        if name in TENSORS and value is not False:
            launch[name] = value
            key += (name, getattr(value, "dtype", None))
        elif name in NUMBERS or name == "scalars":
            launch[name] = value
        else:
            key += (name, repr(value))

    def create() -> Op:
        device = framework.gpu_of(x)
        return Op(entry_of(kind, arguments, x.shape), device=device)

    if (op := _ops.get(frozen := tuple(key))) is None:
        if len(_ops) >= _MOST_OPS:
            _ops.clear()
        op = _ops.setdefault(frozen, create())
    try:
        outputs = op._launch(launch)
    except _native.ArgumentError:
        if op.name == (arguments.get("name") or ""):
            raise
        outputs = {}
    # Calls that differ only in their name share an op. Nothing was launched, so one of this name can refuse it again.
    outputs = outputs or create()._launch(launch)
    framework.shortcuts.remember(shortcut or kind, arguments, op._launcher, output_names(arguments))
    return outputs
