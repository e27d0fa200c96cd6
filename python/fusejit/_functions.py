"""The ops as functions, in PyTorch's manner.

Beside its named parameters, each takes any other tensor, scalar or key of a config entry by name, and returns y,
or a tuple of y, `residual_out` if there is a residual, `scale` if it quantizes dynamically, and the `outputs`.
The build writes a stub that spells these out for type checkers.
"""

import operator
from collections.abc import Sequence
from typing import Any

from fusejit import _calls
from fusejit._interop.framework import Tensor
from fusejit._interop.lookup import by_tensor_type, framework_of
from fusejit._interop.tracing import is_compiling, is_pytorchs, is_tracing
from fusejit._names import FULL_SIZE, MODULATIONS, TENSORS
from fusejit._native import ArgumentError, describe_kind
from fusejit._op import dtype_name

__all__ = ["group_norm", "l2_norm", "layer_norm", "rms_norm"]
__all__ += ["activation", "add", "attention", "gelu", "linear", "qkv", "quantize", "relu", "rope", "silu"]
__all__ += ["pointwise", "route", "sample"]

_WITH_AXES_OF_X = tuple(name for name in FULL_SIZE + MODULATIONS if name != "residual")  # which may be broadcast
_SETTINGS = ("temperature", "top_k", "top_p", "min_p")
_QUANT_KEYS, _ROPE_KEYS = (tuple(describe_kind("add")[1][key][0]) for key in ("quant", "rope"))
# These speak of x's last axes, so they would change their meaning if another axis were moved there.
_OF_LAST_AXES = (
    "begin_axis",
    "per_head_params",
    "rope",
    "row_counts",
    "input_norm_weight",
    "gate_before_norm",
    "after",
    "operand_kinds",
    *MODULATIONS,
)


def _run(kind: str, arguments: dict[str, Any]) -> Any:
    if "quant" in arguments or "epilogue" in arguments:
        _calls.split_scalars(arguments)
    # torch.compile must not read the table, or it would compile again when that changes.
    framework = None if is_compiling(arguments["x"]) else by_tensor_type.get(type(arguments["x"]))
    if framework and (result := framework.repeat(kind, arguments)) is not None:
        return result

    # A shortcut knows the weight's shape, so only a call that found none needs this.
    rank = getattr(arguments.get("weight"), "ndim", 1)
    if rank > 1 and kind in ("layer_norm", "rms_norm") and _weight_gives_axes(arguments):
        return _run(kind, {**arguments, "begin_axis": -rank})
    if getattr(arguments["x"], "ndim", None) == 0:
        return _run_on_one_value(kind, arguments)
    if is_tracing(arguments["x"]):
        from fusejit.torch._ops import custom_op

        outputs = custom_op.call(kind, arguments)
    else:
        outputs = _calls.call(kind, arguments)
    return outputs["y"] if len(outputs) == 1 else tuple(outputs[name] for name in _calls.output_names(kind, arguments))


def _weight_gives_axes(arguments: dict[str, Any]) -> bool:
    return (
        arguments.get("begin_axis") is None and arguments.get("axis") is None and not arguments.get("per_head_params")
    )


def _admit(arguments: dict[str, Any]) -> None:
    """Says what is wrong with a tensor that is not dense, and so may lack a shape, strides or views."""
    if not is_tracing(arguments["x"]):
        framework_of(arguments["x"]).admit(arguments)


def _run_on_one_value(kind: str, arguments: dict[str, Any]) -> Any:
    """The kernels take an x with no axes as a row of one value."""
    _admit(arguments)
    rows = {
        name: value[None] for name, value in arguments.items() if name in TENSORS and getattr(value, "ndim", 1) == 0
    }
    result = _run(kind, {**arguments, **rows})
    outputs = zip(_calls.output_names(kind, arguments), result if isinstance(result, tuple) else (result,), strict=True)
    values = tuple(arguments[name] if name in rows else value.reshape(()) for name, value in outputs)
    return values if isinstance(result, tuple) else values[0]


def layer_norm(
    x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5, **more: Any
) -> Any:
    """Over `axis`, or the axes from `begin_axis` on, or those that `weight` has, or else the last."""
    run = _run_over_axis if "axis" in more else _run
    return run("layer_norm", {"x": x, "weight": weight, "bias": bias, "eps": eps, **more})


def _default_rms_eps(x: Tensor) -> float:
    if is_tracing(x):
        from fusejit._interop.torch_state import default_rms_eps

        return default_rms_eps(x.dtype)
    return framework_of(x).default_rms_eps(x)


def rms_norm(x: Tensor, weight: Tensor | None = None, eps: float | None = 1e-6, **more: Any) -> Any:
    """Over `axis`, or the axes from `begin_axis` on, or those that `weight` has, or else the last.

    An eps of None is the machine epsilon, as in PyTorch.
    """
    if eps is None:
        eps = _default_rms_eps(x)
    run = _run_over_axis if "axis" in more else _run
    return run("rms_norm", {"x": x, "weight": weight, "eps": eps, **more})


def _move_axis(tensor: Tensor, source: int, destination: int) -> Tensor:
    if is_pytorchs(tensor):
        return tensor.movedim(source, destination)
    order = [axis for axis in range(tensor.ndim) if axis != source % tensor.ndim]
    order.insert(destination % tensor.ndim, source % tensor.ndim)
    return tensor.transpose(order)


def _strides_of(x: Tensor) -> Sequence[int]:
    strides: Sequence[int] = x.stride() if is_pytorchs(x) else [stride // x.itemsize for stride in x.strides]
    return strides


def _run_with_axis_last(kind: str, arguments: dict[str, Any], axis: int, full_size: tuple[str, ...]) -> Any:
    """Moves `axis` of the tensors named in `full_size` to the end, and that of such results back."""
    x = arguments["x"]
    try:
        moved = {
            name: _move_axis(arguments[name], axis, -1)
            for name in full_size
            if getattr(arguments.get(name), "ndim", 0) == x.ndim
        }
    except (AttributeError, RuntimeError):
        _admit(arguments)
        raise
    result = _run(kind, {**arguments, **moved})
    if not isinstance(result, tuple):
        return _move_axis(result, -1, axis)
    outputs = zip(_calls.output_names(kind, arguments), result, strict=True)
    return tuple(_move_axis(value, -1, axis) if name in full_size else value for name, value in outputs)


def _run_over_axis(kind: str, arguments: dict[str, Any]) -> Any:
    """An inner axis whose values are adjacent in memory runs as the last one, so that x needs no copy."""
    x, axis = arguments["x"], arguments["axis"]
    try:
        axis = -1 if axis is None else operator.index(axis)
    except TypeError:
        raise ArgumentError(f"axis is {axis!r}; it should be an int") from None
    try:
        is_inner = -x.ndim <= axis < -1 or 0 <= axis < x.ndim
        moves = is_inner and _strides_of(x)[axis] == 1 and any([size != 1 for size in x.shape[axis + 1 :]])
    except (AttributeError, RuntimeError):  # _run() says what is wrong with an x that has no strides
        moves = False
    if (
        not moves
        or any([_calls.is_set(arguments.get(name)) for name in _OF_LAST_AXES])
        or "scale" in _calls.output_names(kind, arguments)
    ):
        return _run(kind, arguments)
    return _run_with_axis_last(kind, {**arguments, "axis": -1}, axis, FULL_SIZE)


def has_channels_last(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether the channels, on axis 1, are adjacent in memory, and nothing after them is."""
    return len(shape) > 2 and strides[1] == 1 and strides[-1] != 1 and shape[1] > 1


def _broadcast_of(residual: Tensor, x: Tensor) -> str:
    samples, channels, ones = x.shape[0], x.shape[1], (1,) * (x.ndim - 2)
    shape = tuple(residual.shape)
    if shape == tuple(x.shape):
        return "none"
    if shape == (channels,) or shape == (1, channels) or shape == (1, channels, *ones):
        return "channel"
    return "sample_channel" if shape == (samples, channels) or shape == (samples, channels, *ones) else "none"


def _arrange_for_groups(arguments: dict[str, Any]) -> tuple[str, ...]:
    """Sets the layout and the broadcast. Returns the names of the tensors that have x's axes."""
    x = arguments["x"]
    full_size: tuple[str, ...] = _WITH_AXES_OF_X
    if getattr(arguments.get("residual"), "ndim", None) is not None and x.ndim > 1:
        arguments["residual_broadcast"] = _broadcast_of(arguments["residual"], x)
        if arguments["residual_broadcast"] == "none":
            full_size = (*full_size, "residual")
    if has_channels_last(x.shape, _strides_of(x)):
        arguments["layout"] = "channels_last"
    return full_size


def group_norm(
    x: Tensor, groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5, **more: Any
) -> Any:
    """The channels are axis 1. A channels-last x is not copied, and gives a channels-last y.

    A residual has x's shape, or [C], [N, C] or [N, C, 1, ...].
    """
    if more and (more.pop("layout", None) is not None or more.pop("residual_broadcast", None) is not None):
        raise ArgumentError(
            "group_norm() takes the layout from x's strides, and the broadcast from the residual's shape"
        )
    arguments = {
        "x": x,
        "groups": groups,
        "weight": weight,
        "bias": bias,
        "eps": eps,
        "layout": "channels_first",
        **more,
    }
    try:
        full_size = _arrange_for_groups(arguments)
    except (AttributeError, RuntimeError):
        _admit(arguments)
        raise
    if arguments["layout"] == "channels_first":
        return _run("group_norm", arguments)
    return _run_with_axis_last("group_norm", arguments, 1, full_size)


def l2_norm(x: Tensor, axis: int = -1, eps: float = 1e-10, **more: Any) -> Any:
    """With `eps_mode="clamp"`, it is PyTorch's normalize()."""
    if axis is None:  # PyTorch takes that for all axes together
        raise ArgumentError("axis is None; it should be one axis, so flatten x first")
    return _run("l2_norm", {"x": x, "axis": axis, "eps": eps, **more})


def activation(x: Tensor, activation: str, **more: Any) -> Any:
    """With `gated=True`: the activation of the first half of the last axis, times the second half.

    With `gate`: x times the activation of that tensor.
    """
    return _run("activation", {"x": x, "activation": activation, **more})


def gelu(x: Tensor, approximate: str = "none", **more: Any) -> Any:
    if approximate not in ("none", "tanh"):
        raise ArgumentError(f"approximate is {approximate!r}; it should be 'none' or 'tanh'")
    return _run("activation", {"x": x, "activation": "gelu_tanh" if approximate == "tanh" else "gelu", **more})


def silu(x: Tensor, **more: Any) -> Any:
    return _run("activation", {"x": x, "activation": "silu", **more})


def relu(x: Tensor, **more: Any) -> Any:
    return _run("activation", {"x": x, "activation": "relu", **more})


def add(x: Tensor, residual: Tensor | None = None, **more: Any) -> Any:
    """The sum is y, so it returns `residual_out` only if that is among the `outputs` or is given."""
    wanted = more.get("residual_out") is not None or (
        "outputs" in more and "residual_out" in _calls.requested_outputs(more)
    )
    return _run("add", {"x": x, "residual": residual, "residual_out": None if wanted else False, **more})


def quantize(x: Tensor, dtype: Any, mode: str = "per_token", **quant: Any) -> Any:
    """Returns the codes, with their scales unless the mode is static. Takes the keys of `quant` by name."""
    keys = {key: quant.pop(key) for key in _QUANT_KEYS if key in quant}
    if quant.pop("quant", None) is not None:
        raise ArgumentError("quantize() takes the keys of quant by name")
    return _run("add", {"x": x, "quant": {"dtype": dtype_name(dtype), "mode": mode, **keys}, **quant})


def rope(x: Tensor, cos: Tensor, sin: Tensor, style: str, **more: Any) -> Any:
    """A rotary embedding. Takes the keys of `rope` by name, and with `positions`, cos and sin are tables."""
    keys = {key: more.pop(key) for key in _ROPE_KEYS if key in more}
    if more.pop("rope", None) is not None:
        raise ArgumentError("rope() takes the keys of rope by name")
    return _run("add", {"x": x, "cos": cos, "sin": sin, "rope": {"style": style, **keys}, **more})


def qkv(x: Tensor, k: Tensor, v: Tensor | None = None, **more: Any) -> Any:
    """Normalizes and rotates the queries x and the keys, and writes keys and values into the caches that are given.

    Returns the queries. The keys follow if there is no `k_cache`, or `k_out` is given or among the `outputs`.
    """
    return _run("qkv", {"x": x, "k": k, "v": v, **more})


def _is_transposed_view(weight: Tensor) -> bool:
    try:
        if weight.ndim in (2, 3) and (strides := _strides_of(weight))[-2] == 1 and strides[-1] != 1:
            return True  # PyTorch 2.6 cannot trace bool() of a symbol
    except (AttributeError, RuntimeError):  # _run() says what is wrong with a weight that has no strides
        pass
    return False


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, **more: Any) -> Any:
    """x @ weight.T + bias, for a few rows. A weight may be a transposed view, and is not copied.

    `y_residual` is added to the result, and `residual` to x before a norm. With `experts`, the weight has a matrix for
    each expert. A weight may be the codes that quantize() gives, with its scales as `weight_scale`.
    """
    arguments = {"x": x, "weight": weight, "bias": bias, **more}
    if _is_transposed_view(weight):
        for name in ("weight", "weight2", "weight3"):
            if getattr(arguments.get(name), "ndim", None) == weight.ndim:
                arguments[name] = _move_axis(arguments[name], -2, -1)
        arguments["transposed"] = not arguments.get("transposed")
    return _run("linear", arguments)


def pointwise(x: Tensor, expression: str, **more: Any) -> Any:
    """The expression of x and of `in1`, `in2` and so on, which broadcast to x's shape."""
    return _run("pointwise", {"x": x, "expression": expression, **more})


def route(x: Tensor, top_k: int, **more: Any) -> Any:
    """The weights of each row's `top_k` experts and their int64 indices, the best first, from the logits x."""
    if more.pop("experts_per_token", None) is not None:
        raise ArgumentError("route() takes experts_per_token as top_k")
    return _run("route", {"x": x, "experts_per_token": top_k, **more})


def attention(x: Tensor, k: Tensor, v: Tensor, **more: Any) -> Any:
    """The queries x are [sequences, queries, heads, D], and k and v are [sequences or blocks, keys, kv_heads, D].

    A `mask` broadcasts to [sequences, heads, queries, keys], as in PyTorch.
    """
    if (rank := getattr(more.get("mask"), "ndim", 4)) < 4:
        more["mask"] = more["mask"][(None,) * (4 - rank)]
    return _run("attention", {"x": x, "k": k, "v": v, **more})


def _is_tensor(value: Any) -> bool:
    """NumPy's numbers have axes too, but no DLPack."""
    if value is None or isinstance(value, (int, float)):  # PyTorch 2.6 cannot trace the next line for these
        return False
    return is_pytorchs(value) or hasattr(value, "__dlpack_device__")


def sample(x: Tensor, uniform: Tensor | None = None, **more: Any) -> Any:
    """The int64 token of each row of the logits x, where the kept probabilities' running sum passes `uniform`.

    `temperature`, `top_k`, `top_p` and `min_p` are each a number, or a tensor with a value for each row. A temperature
    of 0 gives the argmax, which needs no `uniform`.
    """
    arguments = {"x": x, "uniform": uniform, **more}
    if uniform is None:
        temperature = more.get("temperature")
        if _is_tensor(temperature) or temperature != 0:
            raise ArgumentError("uniform is missing; it may be left out only if temperature is the number 0")
        arguments = {name: value for name, value in arguments.items() if name not in _SETTINGS}
    for name in _SETTINGS:
        if _is_tensor(arguments.get(name)):
            if arguments.get("row_" + name) is not None:
                raise ArgumentError(f"{name} and row_{name} were both given; they mean the same")
            arguments["row_" + name] = arguments.pop(name)
    if getattr(x, "ndim", None) == 0:
        raise ArgumentError("x has no axes; it should have shape [rows..., V]")
    if getattr(x, "ndim", None) != 1:
        return _run("sample", arguments)
    _admit(arguments)
    tokens = _run("sample", {name: each[None] if _is_tensor(each) else each for name, each in arguments.items()})
    return tokens[0] if more.get("y") is None else more["y"]
