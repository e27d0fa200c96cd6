"""Has Inductor's code call a site, and not the custom op, whose way through the dispatcher takes far longer.

Inductor allocates the outputs, and so can reuse their memory, and the launch counts as writing to them. Importing
this module registers the lowerings.
"""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import torch
from torch.fx import Node, map_arg

from fusejit import _calls
from fusejit._interop.torch_private import GraphLowering, PythonWrapperCodegen, V, inductor_config, ir, lowering
from fusejit._names import IN_PLACE, INPUTS
from fusejit.torch._compile.fuser.profit import storage_of
from fusejit.torch._compile.graph.aliases import readers_of
from fusejit.torch._compile.graph.effects import context_of
from fusejit.torch._compile.graph.nodes import call_of, fake, first, name_of, same, same_sizes
from fusejit.torch._ops.joined_op import parts_of
from fusejit.torch._ops.rules import TensorRule, rules_of
from fusejit.torch._ops.signature import decode, tensor_names
from fusejit.torch._ops.updating_op import run_updating
from fusejit.torch._strides import packed_strides, same_memory_layout

_MAKING_NEW_MEMORY = ("mm", "addmm", "bmm", "convolution", "fusejit::run")  # others may hand on their input


# What is only called as a graph is lowered. If one is missing this import fails, and the dispatcher is used.
attrgetter("MutationOutput", "NoneLayout", "FixedLayout", "FlexibleLayout", "ReinterpretView", "TensorBox.create")(ir)
attrgetter("unwrap_storage", "realize_input", "require_contiguous")(ir.ExternKernel)
attrgetter("register_buffer", "register_operation", "get_dtype")(GraphLowering)
attrgetter("codegen_shape_tuple", "codegen_sizevar")(PythonWrapperCodegen)
_to_inductor, _slice, _permute = ir.convert_shape_to_inductor, lowering.slice_, lowering.permute


class _Allocation(ir.ExternKernel):  # type: ignore[misc]
    """Inductor's own empty() counts as no work, and so gets the stream and the pool of the node before."""

    def __init__(self, layout: Any) -> None:
        super().__init__(None, layout, [])
        self.name = V.graph.register_buffer(self)
        V.graph.register_operation(self)

    def should_allocate(self) -> bool:
        return True

    def codegen(self, wrapper: Any) -> None:
        pass


class _Launch(ir.ExternKernel):  # type: ignore[misc]
    def __init__(self, site: str, read: Sequence[Any], written: Sequence[Any]) -> None:
        nothing = ir.NoneLayout(device=read[0].get_device())
        super().__init__(None, nothing, self.unwrap_storage([*read, *written]))
        self.site = site
        self.mutation_outputs = [ir.MutationOutput(nothing, each, self) for each in self.inputs[len(read) :]]
        self.name = V.graph.register_buffer(self)
        V.graph.register_operation(self)

    def should_allocate(self) -> bool:
        return False

    def codegen(self, wrapper: Any) -> None:
        launch = f"fusejit_{self.get_name()}"
        wrapper.add_import_once("import fusejit.torch._sites")
        wrapper.header.writeline(f"{launch} = {self.site}.launch_into")
        wrapper.writeline(f"{launch}({', '.join(_argument(wrapper, each) for each in self.inputs)})")


def _argument(wrapper: Any, tensor: Any) -> str:
    """A view goes as a tuple, which is quicker to make."""
    if not isinstance(tensor, ir.ReinterpretView) or tensor.get_dtype() != V.graph.get_dtype(tensor.get_name()):
        return str(tensor.codegen_reference())
    layout = tensor.get_layout()
    shape, strides = map(wrapper.codegen_shape_tuple, (layout.size, () if layout.is_contiguous() else layout.stride))
    return f"({tensor.get_name()}, {shape}, {strides}, {wrapper.codegen_sizevar(layout.offset)})"


def _readable(tensor: Any, rule: TensorRule) -> Any:
    """With strides that the kernels take. A site would copy any others at each call."""
    tensor = ir.ExternKernel.realize_input(tensor)
    layout = tensor.get_layout()
    if not isinstance(layout, ir.FlexibleLayout):
        size, stride = layout.size[rule.strided_axes :], layout.stride[rule.strided_axes :]
        if same_memory_layout(size, stride, packed_strides(size)) or layout.is_contiguous():
            return tensor
    return ir.ExternKernel.require_contiguous(tensor)


def _launch(
    fakes: Sequence[torch.Tensor], signature: str, tensors: Sequence[Any], numbers: Sequence[float], new: dict[str, Any]
) -> None:
    """`tensors` may end in outputs, and `new` has the other outputs. `fakes` are the graph's values of `tensors`."""
    rules, names = rules_of(*decode(signature, fakes, numbers)), tensor_names(signature)
    read = [_readable(each, rules[name]) for name, each in zip(names, tensors, strict=True) if name in INPUTS]
    written = [ir.ExternKernel.realize_input(each) for each in (*tensors[len(read) :], *new.values())]
    texts = ", ".join(f"float({str(number)!r})" for number in numbers)  # a bare inf would be no Python
    _Launch(f"fusejit.torch._sites.site({signature!r}, [{texts}], {list(new)!r})", read, written)


def _new_like(value: torch.Tensor) -> Any:
    shape, strides = map(_to_inductor, (value.shape, value.stride()))
    return ir.TensorBox.create(_Allocation(ir.FixedLayout(value.device, value.dtype, shape, strides)))


def _is_spent(node: Node, call: Node, output: torch.Tensor) -> bool:
    """Whether the call is all that reads this input, which could hold that output."""
    source = storage_of(node)
    maker = first(source) if name_of(source) == "getitem" else source
    return (
        name_of(maker) in _MAKING_NEW_MEMORY
        and context_of(maker) == context_of(call)
        and list(readers_of(source)) == [call]
        and [storage_of(each) for each in call.args[1]].count(source) == 1  # type: ignore[union-attr,arg-type]
        and fake(node).dtype == output.dtype
        and same_sizes(fake(node).shape, output.shape)
        and same(fake(source).numel(), output.numel())
    )


def _run(fakes: Any, signature: str, tensors: Sequence[Any], numbers: Sequence[float]) -> list[Any]:
    """An output takes the place of a spent input. That saves memory, and the input's way out of the L2 cache."""
    call, given = V.graph.current_node, dict(zip(tensor_names(signature), tensors, strict=True))
    (kind, nodes), outputs = call_of(call), {}
    for name, value in zip(_calls.output_names(kind, nodes), call.meta["val"], strict=True):
        if (source := IN_PLACE[kind].get(name, "")) in nodes and _is_spent(nodes[source], call, value):
            spent = given[source] = _readable(given[source], rules_of(*decode(signature, fakes, numbers))[source])
            if spent.get_layout().is_contiguous():
                outputs[name] = spent if isinstance(spent, ir.TensorBox) else ir.TensorBox(spent)
                continue
        outputs[name] = _new_like(value)
    _launch(fakes, signature, list(given.values()), numbers, outputs)
    return list(outputs.values())


def _run_into(
    fakes: Any, signature: str, tensors: Sequence[Any], numbers: Sequence[float], written: Sequence[Any]
) -> Any:
    result = _new_like(V.graph.current_node.meta["val"])
    _launch(fakes, signature, [*tensors, *written], numbers, {} if "y" in tensor_names(signature) else {"y": result})
    return result


def _run_writing(fakes: Any, signature: str, tensors: Sequence[Any], numbers: Sequence[float], *written: Any) -> Any:
    return _run_into(fakes, signature, tensors, numbers, [each for each in written if each is not None])


def _run_updating(
    fakes: Any, signature: str, tensors: Sequence[Any], numbers: Sequence[float], caches: Any, order: Sequence[int]
) -> list[Any]:
    """The graph then copies each cache onto itself, which Inductor drops."""
    views = [*fakes[: len(tensors)], *(each.permute(order) for each in fakes[len(tensors) :])]
    y = _new_like(V.graph.current_node.meta["val"][0])
    _launch(views, signature, [*tensors, *(_permute(each, order) for each in caches)], numbers, {"y": y})
    return [y, *caches]


def _run_joined(
    fakes: Any, signatures: Sequence[str], tensors: Sequence[Any], numbers: Sequence[float], axis: int
) -> Any:
    joined, start = _new_like(V.graph.current_node.meta["val"]), 0
    for signature, pairs, own_numbers in parts_of(signatures, list(zip(fakes, tensors, strict=True)), numbers):
        own_fakes, own_tensors = zip(*pairs, strict=True)
        end = start + own_tensors[0].get_size()[axis]
        _launch(own_fakes, signature, own_tensors, own_numbers, {"y": _slice(joined, axis, start, end, clamp=False)})
        start = end
    return joined


def _register(op: Any, lower: Any) -> None:
    through_dispatcher = lowering.fallback_handler(op, add_to_fallback_set=False)
    names = [parameter.name for parameter in op._schema.arguments]

    def lower_for_python(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(names, args, strict=False)) | kwargs
        is_python = not V.graph.cpp_wrapper and not getattr(inductor_config, "fx_wrapper", False)
        is_direct = is_python and all(isinstance(number, int | float) for number in given["numbers"])
        nodes = dict(zip(names, V.graph.current_node.args, strict=False)) | V.graph.current_node.kwargs
        fakes: list[torch.Tensor] = []
        map_arg([nodes.get(name) for name in names], lambda node: fakes.append(fake(node)))
        return lower(fakes, *map(given.get, names)) if is_direct else through_dispatcher(*args, **kwargs)

    lowering.register_lowering(op, type_promotion_kind=None)(lower_for_python)


_register(torch.ops.fusejit.run.default, _run)
_register(torch.ops.fusejit.run_into.default, _run_into)
_register(torch.ops.fusejit.run_writing.default, _run_writing)
_register(run_updating, _run_updating)
_register(torch.ops.fusejit.run_joined.default, _run_joined)
