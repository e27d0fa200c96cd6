"""From the arguments of a function to a prepared op, which is made once."""

from collections.abc import Hashable
from typing import Any

from fusejit import _native
from fusejit._frameworks import Tensor, framework_of
from fusejit._op import OUTPUTS, Op

INPUTS = (
    "x",
    "weight",
    "bias",
    "input_bias",
    "residual",
    "x_gate",
    "mod_scale",
    "mod_shift",
    "static_scale",
    "amax_limit",
)
TENSORS = frozenset(INPUTS + OUTPUTS)
NUMBERS = frozenset(("eps", "residual_alpha", "weight_offset", "multiplier", "min", "max"))
# What the tensors say, so that no option may.
_DERIVED = ("op", "dtype", "shape", "inputs", "param_dtype", "residual_dtype")
_DLPACK_GPUS = (2, 13)

_ops: dict[Hashable, Op] = {}


def split_scalars(arguments: dict[str, Any]) -> None:
    """Moves the numbers out of `quant` and `epilogue`, so that a change of them makes no new op."""
    if isinstance(quant := arguments.get("quant"), dict):
        arguments["quant"] = {key: value for key, value in quant.items() if key not in NUMBERS}
        arguments.update({key: value for key, value in quant.items() if key in NUMBERS})
    if isinstance(epilogue := arguments.get("epilogue"), dict) and isinstance(epilogue.get("scalars"), dict):
        arguments["scalars"] = {**epilogue["scalars"], **arguments.get("scalars", {})}
        arguments["epilogue"] = {**epilogue, "scalars": {name: 0 for name in epilogue["scalars"]}}


def fixed_axes(kind: str, x: Tensor, options: dict[str, Any]) -> slice:
    """The axes of x whose sizes the kernels are made for."""
    if kind == "layer_norm" or kind == "rms_norm":
        return slice(options.get("begin_axis", -1), None)
    if kind == "group_norm":
        return slice(-1, None) if options["layout"] == "channels_last" else slice(1, 2)
    if kind == "l2_norm":
        axis = options["axis"]
        is_last = axis == -1 or all(size == 1 for size in x.shape[axis + 1 :])
        return slice(axis, None if is_last else axis + 1)
    return slice(-1, None) if options.get("gated") or options.get("quant") else slice(0)


def output_names(arguments: dict[str, Any]) -> list[str]:
    """In the order in which a function returns them."""
    names = ["y"]
    if arguments.get("residual") is not None and arguments.get("residual_out") is not False:
        names.append("residual_out")
    quant = arguments.get("quant")
    if isinstance(quant, dict) and str(quant.get("mode")).lower() != "static":
        names.append("scale")
    return names + [name for name in arguments.get("outputs", ()) if name not in names]


def _entry(kind: str, arguments: dict[str, Any], fixed: slice) -> dict[str, Any]:
    for key in _DERIVED:
        if key in arguments:
            raise _native.ArgumentError(f"{key} is not an option of a function, which takes it from the tensors")
    given = {name: value for name, value in arguments.items() if value is not None}
    x = given["x"]
    shape = [-1] * x.ndim
    shape[fixed] = x.shape[fixed]
    entry = {
        name: value
        for name, value in given.items()
        if name not in TENSORS and name not in NUMBERS and name != "scalars"
    }
    entry.update(
        op=kind,
        dtype=x.dtype,
        shape=shape,
        inputs=[name for name in INPUTS[1:] if name in given],
        outputs=output_names(given)[1:],
    )
    # Any dtype but x's or f32 is left for the launch to refuse, by the tensor's name.
    for key, name in (("param_dtype", "weight"), ("param_dtype", "bias"), ("residual_dtype", "residual")):
        if str(getattr(given.get(name), "dtype", "")).endswith("float32"):
            entry.setdefault(key, "f32")
    return entry


def _create(kind: str, arguments: dict[str, Any], fixed: slice) -> Op:
    x = arguments["x"]
    device_type, device = x.__dlpack_device__()
    if device_type not in _DLPACK_GPUS:
        raise _native.ArgumentError(f"x is on the {str(x.device).upper()}; it should be on an NVIDIA GPU")
    return Op(_entry(kind, arguments, fixed), device=device)


def call(kind: str, arguments: dict[str, Any]) -> dict[str, Tensor]:
    """`arguments` holds the tensors, the scalars and the other keys of a config entry."""
    x = arguments["x"]
    framework = framework_of(x)
    fixed = fixed_axes(kind, x, arguments)
    key: list[Hashable] = [kind, x.ndim, x.shape[fixed], fixed.stop]
    launch = {}
    for name, value in arguments.items():
        if value is None:
            continue
        if name in TENSORS and value is not False:
            launch[name] = value
            key += (name, getattr(value, "dtype", None))
        elif name in NUMBERS or name == "scalars":
            launch[name] = value
        else:
            key += (name, repr(value))
    frozen = tuple(key)
    op = _ops.get(frozen) or _ops.setdefault(frozen, _create(kind, arguments, fixed))
    outputs = op._launch(launch)
    framework.shortcuts.remember(kind, arguments, op._launcher, output_names(arguments))
    return outputs
