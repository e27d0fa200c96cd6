"""torch.ops.fusejit.run, which stands for any function's call while PyTorch traces it.

Exported programs store its `signature`: a JSON object with the op, its options, and the names of the tensors and
numbers that follow.
"""

import functools
import json
import math
import operator
from collections.abc import Sequence
from typing import Any

import torch

from fusejit import _calls
from fusejit._frameworks import pytorch
from fusejit._names import INPUTS, NUMBERS, OUTPUTS
from fusejit._native import ArgumentError, ConfigError
from fusejit._op import to_json
from fusejit._overlap import Extent, refuse_overlaps
from fusejit._torch_state import in_transform, refuse_gradients

_SCHEMA = "(str signature, Tensor[] tensors, float[] numbers) -> Tensor[]"
_SIGNATURE_VERSION = 1
_EPILOGUE_SCALAR = "scalars."


@functools.lru_cache(maxsize=4096)
def _parse(signature: str) -> tuple[str, list[str], list[str], dict[str, Any]]:
    fields = json.loads(signature)
    if (version := fields["version"]) != _SIGNATURE_VERSION:
        raise ConfigError(
            f"this program calls fusejit with signature version {version}; this release reads {_SIGNATURE_VERSION}"
        )
    return fields["op"], fields["tensors"], fields["numbers"], fields["options"]


def _arguments(signature: str, tensors: Sequence[torch.Tensor], numbers: Sequence[float]) -> tuple[str, dict[str, Any]]:
    kind, tensor_names, number_names, options = _parse(signature)
    arguments = {**options, **dict(zip(tensor_names, tensors, strict=True))}
    for name, number in zip(number_names, numbers, strict=True):
        if name.startswith(_EPILOGUE_SCALAR):
            arguments.setdefault("scalars", {})[name.removeprefix(_EPILOGUE_SCALAR)] = number
        else:
            arguments[name] = number
    return kind, arguments


@torch.library.custom_op("fusejit::run", mutates_args=(), schema=_SCHEMA)
def run(signature: str, tensors: Sequence[torch.Tensor], numbers: Sequence[float]) -> list[torch.Tensor]:
    kind, arguments = _arguments(signature, tensors, numbers)
    result = pytorch().shortcuts.launch(kind, arguments)
    if result is not None:
        return list(result) if isinstance(result, tuple) else [result]
    outputs = _calls.call(kind, arguments)
    return [outputs[name] for name in _calls.output_names(arguments)]


def _code_dtype(name: str) -> torch.dtype:
    name = name.lower()
    return torch.float8_e4m3fn if "e4m3" in name else torch.float8_e5m2 if "e5m2" in name else torch.int8


def _fake_scale(y: torch.Tensor, quant: dict[str, Any]) -> torch.Tensor:
    *leading, width = y.shape
    shape = (*leading, width // quant["group_size"] if quant.get("group_size") else 1)
    if str(quant.get("scale_layout")).lower() != "column_major":
        return y.new_empty(shape, dtype=torch.float32)
    strides = [math.prod(leading[axis + 1 :]) for axis in range(len(leading))]
    return y.new_empty_strided(shape, (*strides, (math.prod(leading) + 3) // 4 * 4), dtype=torch.float32)


def _fake_output(name: str, kind: str, arguments: dict[str, Any]) -> Any:
    x, quant = arguments["x"], arguments.get("quant")
    y_shape = (*x.shape[:-1], x.shape[-1] // 2) if arguments.get("gated") else x.shape
    if name == "y":
        return x.new_empty(y_shape, dtype=_code_dtype(quant["dtype"]) if quant else x.dtype)
    if name == "y_unquantized":
        return x.new_empty(y_shape)
    if name == "residual_out":
        return x.new_empty(x.shape, dtype=arguments["residual"].dtype)
    if name == "scale":
        return _fake_scale(x.new_empty(y_shape), arguments["quant"])
    if name == "norm":
        return x.new_empty([1 if axis == arguments["axis"] % x.ndim else size for axis, size in enumerate(x.shape)])
    rows = (x.shape[0], arguments["groups"]) if kind == "group_norm" else x.shape[: arguments.get("begin_axis", -1)]
    return x.new_empty(rows or (1,), dtype=torch.promote_types(x.dtype, torch.float32))


@run.register_fake
def _fake_run(signature: str, tensors: Sequence[torch.Tensor], numbers: Sequence[float]) -> list[torch.Tensor]:
    """Op.outputs() once more, for sizes that may be symbols.

    No reference cycle may hold the tensors: when Python collects one, PyTorch 2.6 forgets which node made them.
    """
    kind, arguments = _arguments(signature, tensors, numbers)
    return [_fake_output(name, kind, arguments) for name in _calls.output_names(arguments)]


def _refuse_backward(context: Any, gradients: Any) -> Any:
    raise ArgumentError("a gradient reached a fusejit op, whose kernels are forward only")


run.register_autograd(_refuse_backward)


def _as_constant(option: Any) -> Any:
    """The option as nested tuples of constants, each led by its kind, which every release of torch.compile can pass on.

    A number that has changed between calls is a symbol there. Reading it makes the graph hold for this value alone.
    """
    if isinstance(option, dict):
        return ("dict", *[(key, _as_constant(value)) for key, value in option.items()])
    if isinstance(option, (list, tuple)):
        return ("list", *[_as_constant(value) for value in option])
    if isinstance(option, (bool, torch.SymBool)):
        return ("value", True if option else False)  # noqa: SIM210 - bool() would stay a symbol
    return ("value", operator.index(option) if isinstance(option, (int, torch.SymInt)) else option)


def _from_constant(constant: Any) -> Any:
    kind, *items = constant
    if kind == "dict":
        return {key: _from_constant(value) for key, value in items}
    return [_from_constant(item) for item in items] if kind == "list" else items[0]


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _signature(kind: str, tensor_names: tuple[str, ...], number_names: tuple[str, ...], options: Any) -> str:
    return to_json(
        {
            "version": _SIGNATURE_VERSION,
            "op": kind,
            "tensors": tensor_names,
            "numbers": number_names,
            "options": _from_constant(options),
        }
    )


def _size_seen(size: int | torch.SymInt) -> int:
    """The value in the call that is being traced. Reading it so leaves it a symbol."""
    return int(size.node.hint or 0) if isinstance(size, torch.SymInt) else size


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _refuse_overlapping_outputs(names: tuple[str, ...], *outputs: torch.Tensor) -> None:
    """torch.compile runs this on its fake tensors, which share storages as the real ones do."""
    by_storage: dict[int, dict[str, Extent]] = {}
    for name, output in zip(names, outputs, strict=True):
        by_storage.setdefault(output.untyped_storage()._cdata, {})[name] = Extent(
            _size_seen(output.storage_offset()) * output.itemsize,
            output.itemsize,
            tuple(map(_size_seen, output.shape)),
            tuple(map(_size_seen, output.stride())),
        )
    for extents in by_storage.values():
        refuse_overlaps(extents, extents)


def _refuse_untraceable(tensors: dict[str, Any]) -> None:
    for name, tensor in tensors.items():
        if not isinstance(tensor, torch.Tensor):
            raise ArgumentError(f"{name} is a {type(tensor).__name__}; it should be a torch.Tensor, as x is")
        if hasattr(tensor, "placements") or tensor.is_nested or tensor.layout != torch.strided:
            raise ArgumentError(f"{name} is distributed, nested or sparse; it should be a plain, dense tensor")
    if in_transform():
        raise ArgumentError("x belongs to a transform such as vmap; it should be a plain, dense tensor")


def call(kind: str, arguments: dict[str, Any]) -> dict[str, torch.Tensor]:
    """As fusejit._calls.call(), in steps that PyTorch can trace. An output that is given is copied into."""
    given = {name: value for name, value in arguments.items() if value is not None}
    tensors = {name: value for name, value in given.items() if name in INPUTS}
    targets = {name: value for name, value in given.items() if name in OUTPUTS and value is not False}
    _refuse_untraceable({**tensors, **targets})
    refuse_gradients(arguments)
    if len(targets) > 1:
        _refuse_overlapping_outputs(tuple(targets), *targets.values())
    numbers = {name: float(value) for name, value in given.items() if name in NUMBERS}
    for name, value in given.get("scalars", {}).items():
        if value is not None:
            numbers[_EPILOGUE_SCALAR + name] = float(value)
    options = {
        name: value
        for name, value in given.items()
        if name not in tensors and name not in numbers and name not in targets and name != "scalars"
    }

    signature = _signature(kind, tuple(tensors), tuple(numbers), _as_constant(options))
    results = run(signature, list(tensors.values()), list(numbers.values()))
    names = _calls.output_names(given)
    outputs = {name: results[i] for i, name in enumerate(names)}
    for name, target in targets.items():
        if name not in outputs or target.shape != outputs[name].shape or target.dtype != outputs[name].dtype:
            raise ArgumentError(f"{name} is not an output of this call, or has another shape or dtype")
        outputs[name] = target.copy_(outputs[name])
    return outputs
