"""The smallest regions, from which all others grow."""

import dataclasses
from collections.abc import Iterator

from torch.fx import Node

from fusejit.torch._compile.fuser import consumers, expressions, peaks, producers
from fusejit.torch._compile.fuser.editor import Editor
from fusejit.torch._compile.fuser.executor import Executor
from fusejit.torch._compile.fuser.region import Region
from fusejit.torch._compile.graph.nodes import NotFusable, both_ways, bounds_of, fake, is_tensor, operands_of, piece_of
from fusejit.torch._compile.graph.values import Run, Value, leaves, new_run
from fusejit.torch._compile.patterns.activations import activation_around
from fusejit.torch._compile.patterns.norms import norm_at
from fusejit.torch._compile.patterns.quantizers import gives_codes, quantizer_giving
from fusejit.torch._compile.patterns.rotations import rotation_of, source_of_rotation


def _start(kind: str, channels: Run, x: Value, y: Value) -> Region:
    return Region(kind, channels, {"x": x.uncopied()}, {"y": y}, {})


def _innermost(value: Value, executor: Executor) -> Run:
    """The axis whose values lie closest together, which an op without a norm takes as its channels."""
    strides = executor.strides(value.uncopied())
    return min(filter(None, value.axes), key=lambda run: strides.get(leaves(run)[-1]) or 1 << 62, default=())


def norm(editor: Editor, node: Node) -> Iterator[Region]:
    if (found := norm_at(node)) is None:
        return
    x = Value.of(found.source)
    reduced = tuple(x.axes[axis] for axis in found.axes)
    region = _start(found.kind, leaves(*reduced), x, Value(found.result, x.axes)).given(**found.options)
    region = dataclasses.replace(region, samples=x.axes[0] if found.kind == "group_norm" else (), factor=found.factor)
    if region.has("round_before_weight"):
        region = region.rounding("normalized value", [x])
    for name, parameter in found.parameters.items():
        shaped = editor.reshaped(parameter, [fake(found.source).shape[axis] for axis in found.axes])
        region = region.reading(**{name: Value(shaped, reduced)})
    region = region.reading(**{name: x.operand(node).unexpanded() for name, node in found.inner_parameters.items()})
    if "weight" in found.inner_parameters and not region.has("weight_offset"):
        region = consumers.with_weight(region, region.inputs["weight"])
    if region.factor != 1 and not region.has("weight"):
        yield from consumers.weight(editor, region)
        raise NotFusable("it scales by a constant, and has no weight to take that")
    yield region


def rotation_after(editor: Editor, source: Node) -> Iterator[Region]:
    if found := rotation_of(source):
        x = Value.of(source)
        yield consumers.rotated(editor, _start("add", x.axes[-1], x, x), x, found)


def rotation(editor: Editor, node: Node) -> Iterator[Region]:
    if source := source_of_rotation(node):
        yield from rotation_after(editor, source)


def _unclamped(gate: Value, up: Value) -> tuple[Value, Value, dict[str, float]]:
    """The gate and the value without the clamps and the offset that the op can apply, and the keys for those."""
    bare_up, offset = producers.less_offset(up)
    keys = {"up_offset": offset} if offset else {}
    made_gate, made_up = gate.made(exact=False), bare_up.made(exact=False)
    (gate_node, *gate_bounds), (up_node, low, limit) = bounds_of(made_gate.node), bounds_of(made_up.node)
    if limit is not None and low == -limit and gate_bounds == [None, limit]:
        return made_gate.operand(gate_node), made_up.operand(up_node), keys | {"gate_limit": limit}
    return gate, bare_up, keys


def _from_one_tensor(region: Region) -> Region | None:
    """The same, if the gates and the values are a tensor's two halves or its even and odd places."""
    gate, up = region.inputs["gate"].made(), region.x.made()
    gates, ups = piece_of(gate.node), piece_of(up.node)
    if not gates or not ups or gates.whole is not ups.whole or gates.drops_axis or gates.axis != ups.axis:
        return None
    axis, width, pairs = gates.axis, fake(gate.node).shape[gates.axis], new_run(2)
    layout = {(0, width, 1, 1): "halves", (0, 1, 2, 2): "interleaved"}.get(
        (gates.start, ups.start, gates.step, ups.step)
    )
    is_all = [*map(leaves, gate.axes)] == [*map(leaves, up.axes)] and fake(gates.whole).shape[axis] == 2 * width
    if layout is None or ups.drops_axis or not is_all or leaves(gate.axes[axis]) != leaves(region.channels):
        return None
    gated = dataclasses.replace(region, inputs={}, pairs=pairs).given(gated=True, gate_layout=layout)
    axes = list(gate.axes)
    axes[axis] = gated.x_channels
    return gated.reading(x=Value(gates.whole, tuple(axes)))


def activation(editor: Editor, node: Node) -> Iterator[Region]:
    """Offers `activation(gate) * up` if such a product follows, and then the activation alone."""
    if (found := activation_around(node)) is None:
        return
    source = Value.of(found.source)
    alone = _start("activation", _innermost(source, editor.executor), source, Value(found.result, source.axes))
    alone = alone.given(activation=found.name)
    *_, activated = alone.y.later()
    for user in activated.node.users:
        for own, other in both_ways(operands_of(user, "mul")):
            product = activated.result(user)
            if own is activated.node and is_tensor(other) and product.indices == activated.indices:
                gate, up, keys = _unclamped(source, product.operand(other))
                region = alone.reading(x=up, gate=gate).writing(y=product).given(**keys)
                if up.unexpanded().indices == product.indices:
                    yield from filter(None, (_from_one_tensor(region), region))
    yield alone


def quantizer(editor: Editor, node: Node) -> Iterator[Region]:
    if is_tensor(node) and gives_codes(node):
        found = quantizer_giving(Value.of(node))
        region = _start("add", found.run or _innermost(found.source, editor.executor), found.source, found.source)
        yield consumers.quantized(region, found)


def row_peak(editor: Editor, node: Node) -> Iterator[Region]:
    """The largest magnitude of each row, with the code that it scales."""
    if source := peaks.row_amax_of(node):
        x = Value.of(source)
        made = x.made()
        grown = expressions.after(editor, _start("add", x.axes[-1], made, made))
        yield from (each for each in grown if each.has("scale") and each.y.node is not made.node)
