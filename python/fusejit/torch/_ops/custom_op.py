"""torch.ops.fusejit.run and run_into, which stand for any function's call while PyTorch traces it."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from fusejit import _calls
from fusejit._interop.lookup import pytorch
from fusejit._interop.pytorch import new_empty
from fusejit._interop.torch_private import are_transforms_active
from fusejit._interop.torch_state import Result, refuse_gradients, size_seen
from fusejit._names import CACHES, INPUTS, NUMBERS, OUTPUTS
from fusejit._native import ArgumentError, refuse_overlaps
from fusejit.torch._ops.rules import rules_of
from fusejit.torch._ops.signature import EPILOGUE_SCALAR, decode, encode

_SCHEMA = "(str signature, Tensor[] tensors, float[] numbers) -> Tensor[]"
# A schema that mutates may return single tensors only, or torch.compile cannot take it.
_INTO_SCHEMA = "(str signature, Tensor[] tensors, float[] numbers, Tensor(a!)[] written) -> Tensor"
# Inside a nested_compile_region, PyTorch cannot follow a write into a list of tensors.
_WRITTEN = ", ".join(f"Tensor({chr(ord('a') + place)}!)? written{place}=None" for place in range(len(OUTPUTS)))
_WRITING_SCHEMA = f"(str signature, Tensor[] tensors, float[] numbers, {_WRITTEN}) -> Tensor"

_Tensors = dict[str, torch.Tensor]

trace_hooks: list[Callable[[], None]] = []  # each runs whenever PyTorch traces one of the ops


def _launch(kind: str, arguments: dict[str, Any]) -> list[torch.Tensor]:
    result = pytorch().shortcuts.launch(kind, arguments)
    if result is not None:
        return list(result) if isinstance(result, tuple) else [result]
    outputs = _calls.call(kind, arguments)
    return [outputs[name] for name in _calls.output_names(kind, arguments)]


@torch.library.custom_op("fusejit::run", mutates_args=(), schema=_SCHEMA)
def run(signature: str, tensors: Sequence[torch.Tensor], numbers: Sequence[float]) -> list[torch.Tensor]:
    return _launch(*decode(signature, tensors, numbers))


@torch.library.custom_op("fusejit::run_into", mutates_args=("written",), schema=_INTO_SCHEMA)
def run_into(
    signature: str, tensors: Sequence[torch.Tensor], numbers: Sequence[float], written: Sequence[torch.Tensor]
) -> torch.Tensor:
    """For a call that writes only a part of some output. The signature names `written` after `tensors`.

    `written` has every output, except that y may be left out. The result is then y, and otherwise empty.
    """
    return _launch_into(signature, tensors, numbers, written)


def _launch_into(
    signature: str, tensors: Sequence[torch.Tensor], numbers: Sequence[float], written: Sequence[torch.Tensor]
) -> torch.Tensor:
    kind, arguments = decode(signature, [*tensors, *written], numbers)
    y = with_inputs_apart(lambda arguments: _launch(kind, arguments), arguments)[0]
    return y.new_empty(0) if "y" in arguments else y


def with_inputs_apart(launch: Callable[[dict[str, Any]], Result], arguments: dict[str, Any]) -> Result:
    """A traced call reads its inputs before it writes, so a compiler may drop a copy that kept them from an output."""
    try:
        return launch(arguments)
    except ArgumentError:
        outputs = [each for name, each in arguments.items() if name in OUTPUTS and isinstance(each, torch.Tensor)]
        copies = {
            name: each.clone()
            for name, each in arguments.items()
            if name in INPUTS and any(each.untyped_storage() is output.untyped_storage() for output in outputs)
        }
        if not copies:
            raise
    return launch(arguments | copies)


def _with_separate_outputs(implementation: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    def call(signature: str, tensors: Sequence[torch.Tensor], numbers: Sequence[float], *written: Any) -> torch.Tensor:
        return implementation(signature, tensors, numbers, [each for each in written if each is not None])

    return call


# run_into for torch.compile, with an argument for each output. No stored program has run_writing. An output may be
# left out, which custom_op() does not allow for one that is written.
torch.library.define("fusejit::run_writing", _WRITING_SCHEMA)
torch.library.impl("fusejit::run_writing", "default", _with_separate_outputs(_launch_into))
run_writing = torch.ops.fusejit.run_writing.default


def _prepare_compilers() -> None:
    for hook in trace_hooks:
        hook()


@run.register_fake
def _fake_run(signature: str, tensors: Sequence[torch.Tensor], numbers: Sequence[float]) -> list[torch.Tensor]:
    _prepare_compilers()
    kind, arguments = decode(signature, tensors, numbers)
    rules = rules_of(kind, arguments)
    return [new_empty(arguments["x"], *rules[name][:3]) for name in _calls.output_names(kind, arguments)]


def _fake_run_into(
    signature: str, tensors: Sequence[torch.Tensor], numbers: Sequence[float], written: Sequence[torch.Tensor]
) -> torch.Tensor:
    _prepare_compilers()
    kind, arguments = decode(signature, [*tensors, *written], numbers)
    rule = rules_of(kind, arguments)["y"]
    return arguments["y"].new_empty(0) if "y" in arguments else new_empty(arguments["x"], *rule[:3])


run_into.register_fake(_fake_run_into)
torch.library.register_fake(run_writing, _with_separate_outputs(_fake_run_into))


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _new_outputs(names: tuple[str, ...], signature: str, *tensors: torch.Tensor) -> list[torch.Tensor]:
    """Only the allocations stay in a compiled or exported graph. The signature has no numbers."""
    kind, arguments = decode(signature, tensors, ())
    rules = rules_of(kind, arguments)
    return [new_empty(arguments["x"], *rules[name][:3]) for name in names]


def _refuse_backward(context: Any, gradients: Any) -> Any:
    raise ArgumentError("a gradient reached a fusejit op, whose kernels are forward only")


run.register_autograd(_refuse_backward)


def _as_constant(option: Any) -> Any:
    """The option as nested tuples of constants, each led by its kind, which every release of torch.compile can pass on.

    A number that has changed between calls is a symbol there. Reading the symbol ties the graph to this value.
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
    return encode(kind, tensor_names, number_names, _from_constant(options))


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _refuse_overlapping_outputs(kind: str, names: tuple[str, ...], *outputs: torch.Tensor) -> None:
    """torch.compile runs this on its fake tensors, which share storages as the real ones do."""
    by_storage: dict[int, dict[str, Any]] = {}
    for name, output in zip(names, outputs, strict=True):
        by_storage.setdefault(output.untyped_storage()._cdata, {})[name] = (
            size_seen(output.storage_offset()) * output.itemsize,
            output.itemsize,
            tuple(map(size_seen, output.shape)),
            tuple(map(size_seen, output.stride())),
        )
    for extents in by_storage.values():
        refuse_overlaps(kind, extents)


def _refuse_untraceable(tensors: dict[str, Any]) -> None:
    for name, tensor in tensors.items():
        if not isinstance(tensor, torch.Tensor):
            raise ArgumentError(f"{name} is a {type(tensor).__name__}; it should be a torch.Tensor, as x is")
        if hasattr(tensor, "placements") or tensor.is_nested or tensor.layout != torch.strided:
            raise ArgumentError(f"{name} is distributed, nested or sparse; it should be a plain, dense tensor")
    if are_transforms_active():
        raise ArgumentError("x belongs to a transform such as vmap; it should be a plain, dense tensor")


def call(kind: str, arguments: dict[str, Any]) -> dict[str, torch.Tensor]:
    """As fusejit._calls.call(), in steps that PyTorch can trace."""
    given = {name: value for name, value in arguments.items() if value is not None}
    tensors = {name: value for name, value in given.items() if name in INPUTS}
    targets = {name: value for name, value in given.items() if name in OUTPUTS and value is not False}
    _refuse_untraceable({**tensors, **targets})
    refuse_gradients(arguments)
    if len(targets) > 1:
        _refuse_overlapping_outputs(kind, tuple(targets), *targets.values())
    numbers = {name: float(value) for name, value in given.items() if name in NUMBERS}
    for name, value in given.get("scalars", {}).items():
        if value is not None:
            numbers[EPILOGUE_SCALAR + name] = float(value)
    options = {
        name: value
        for name, value in given.items()
        if name not in tensors and name not in numbers and name not in targets and name != "scalars"
    }

    writes_in_part = any([name in CACHES or "row_counts" in tensors for name in targets])
    record = _record_run_into if writes_in_part else _record_run
    return record(kind, _as_constant(options), tensors, numbers, targets, _calls.output_names(kind, given))


def _is_compiled_to_run() -> bool:
    """False while a program is exported, and in PyTorch 2.6, which cannot tell."""
    can_tell = hasattr(torch.compiler, "is_exporting")
    return can_tell and torch.compiler.is_dynamo_compiling() and not _is_exporting()


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_exporting() -> bool:
    """Some releases' Dynamo takes is_exporting() to be true wherever a traced function calls it."""
    return torch.compiler.is_exporting()


def _record_run_into(
    kind: str, options: Any, tensors: _Tensors, numbers: dict[str, float], targets: _Tensors, names: list[str]
) -> _Tensors:
    """The launch gets the outputs that are given, so the parts that a launch does not write keep their values."""
    written = {**targets}
    if missing := tuple([name for name in names if name != "y" and name not in targets]):
        signature = _signature(kind, (*tensors, *targets), (), options)
        new = _new_outputs(missing, signature, *tensors.values(), *targets.values())
        written.update({name: new[i] for i, name in enumerate(missing)})
    signature = _signature(kind, (*tensors, *written), tuple(numbers), options)
    if _is_compiled_to_run():
        y = run_writing(signature, list(tensors.values()), list(numbers.values()), *written.values())
    else:
        y = run_into(signature, list(tensors.values()), list(numbers.values()), list(written.values()))
    return {name: written.get(name, y) for name in names}


def _record_run(
    kind: str, options: Any, tensors: _Tensors, numbers: dict[str, float], targets: _Tensors, names: list[str]
) -> _Tensors:
    """An output that is given is copied into."""
    signature = _signature(kind, tuple(tensors), tuple(numbers), options)
    results = run(signature, list(tensors.values()), list(numbers.values()))
    outputs = {name: results[i] for i, name in enumerate(names)}
    for name, target in targets.items():
        if name not in outputs or target.shape != outputs[name].shape or target.dtype != outputs[name].dtype:
            raise ArgumentError(f"{name} is not an output of this call, or has another shape or dtype")
        outputs[name] = target.copy_(outputs[name])
    return outputs
