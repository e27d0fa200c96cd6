"""Merges the calls around a linear call into it: the gate after it, its siblings, and the norm before it.

Each of those calls has passed the fuser's checks, and linear computes and rounds each step as that call does.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fusejit import _calls
from fusejit._names import TENSORS
from fusejit.torch._compile.fuser.decode import narrow_weights
from fusejit.torch._compile.fuser.editor import MADE_FOR, Editor, takes_any_strides
from fusejit.torch._compile.graph.aliases import memory_of, readers_of, show_the_same
from fusejit.torch._compile.graph.nodes import NotFusable, call_of, fake, first, kind_of, name_of, same
from fusejit.torch._ops.signature import with_options

_Arguments = dict[str, Any]

_OF_PRODUCTS = {"x", "bias", "experts", *narrow_weights.TENSORS, *narrow_weights.KEYS}
_OF_GATES = {"activation", "gated", "gate_layout", "gate_limit", "up_offset", "y_dtype"}
# By their names in a norm, with those in linear.
_OF_NORMS = {"weight": "norm_weight", "bias": "norm_bias"} | {
    name: name
    for name in (
        *("x", "residual", "residual_out", "residual_alpha", "input_norm_weight"),
        *("eps", "weight_offset", "round_before_weight"),
    )
}
_NORM_KINDS = {"rms_norm": "rms", "layer_norm": "layer"}
_MOST_WEIGHTS = 3
# Codes take so long to widen that, with more rows, a norm in every block takes longer than a launch of its own.
_MOST_ROWS_WITH_CODES = 4
_ALIGNMENT = 16  # bytes, which PyTorch's kernels expect of a product's result


def is_linear(node: Node) -> bool:
    """Calls that the model makes itself stay as they are."""
    return MADE_FOR in node.meta and kind_of(node) == "linear"


def _result(call: Node, place: int = 0) -> Node | None:
    return next((item for item in call.users if item.args[1] == place), None)


def shows_rows_of(view: Node, result: Node) -> bool:
    """Whether the view has all of the result's rows, in their order."""
    a, b = fake(view), fake(result)
    is_packed = a.ndim > 0 and a.is_contiguous() and b.is_contiguous()
    return memory_of(view) is result and is_packed and same(a.numel(), b.numel()) and same(a.shape[-1], b.shape[-1])


def plain_product_for(node: Node, reader: Node) -> Node | None:
    """The linear call, with no step after its bias, whose result is `node` and has no other reader."""
    result = memory_of(node)
    if name_of(result) != "getitem" or not is_linear(call := first(result)) or not shows_rows_of(node, result):
        return None
    return call if call_of(call)[1].keys() <= _OF_PRODUCTS and set(readers_of(result)) == {reader} else None


def _share_an_input(a: _Arguments, b: _Arguments) -> bool:
    names = {"x", "experts"} & (a.keys() | b.keys())
    are_the_same = all(name in a and name in b and show_the_same(a[name], b[name]) for name in names)
    return are_the_same and _format_of(a) == _format_of(b)


def _format_of(arguments: _Arguments) -> list[Any]:
    dtypes = [fake(arguments[name]).dtype if name in arguments else None for name in narrow_weights.TENSORS]
    return dtypes + [arguments.get(key) for key in narrow_weights.KEYS]


def _numbered(name: str, number: int | str) -> str:
    """Such as bias2 or weight2_scale."""
    return f"{name}{number}" if "_" not in name else name.replace("_", f"{number}_", 1)


def _side_by_side(calls: Iterable[Node]) -> _Arguments:
    head, *others = (call_of(call)[1] for call in calls)
    return head | {
        _numbered(name, number): other[name]
        for number, other in enumerate(others, 2)
        for name in ("bias", *narrow_weights.TENSORS)
        if name in other
    }


def place_for_merged(
    editor: Editor, calls: list[Node], arguments: Mapping[str, Any], results: list[Node], gone: list[Node] | None = None
) -> Node:
    """`gone` are those of the calls that the merged one leaves unused, by default all."""
    operands = [editor.hoisted(each) for name, each in arguments.items() if name in TENSORS and each is not False]
    return editor.effects.place_for(calls, operands, results, gone or calls)


def take_activation(editor: Editor, call: Node) -> None:
    """For an activation whose input, and any gate, come from products of one tensor."""
    arguments, y = call_of(call)[1], _result(call)
    sources = [plain_product_for(arguments[name], call) for name in ("gate", "x") if name in arguments]
    products = [each for each in dict.fromkeys(sources) if each]
    if y is None or len(products) < len(sources) or not arguments.keys() <= {"x", "gate", *_OF_GATES}:
        return
    if not _share_an_input(call_of(products[0])[1], call_of(products[-1])[1]):
        return
    if editor.executor.keeps_rounding_to(fake(arguments["x"]).dtype):
        raise NotFusable("emulate_precision_casts asks for the rounding of its product")
    merged = _side_by_side(products) | {key: arguments[key] for key in _OF_GATES & arguments.keys()}
    merged |= {"gated": True} if "gate" in arguments else {}
    with editor.working_at(place_for_merged(editor, [*products, call], merged, [y]), like=products[-1]):
        editor.replace({y: editor.reshaped(editor.run("linear", merged)[0], fake(y).shape)})


def _may_be_a_slice(editor: Editor, call: Node) -> bool:
    """Whether the call's result may share a tensor with others."""
    if not is_linear(call) or not call_of(call)[1].keys() <= _OF_PRODUCTS or (y := _result(call)) is None:
        return False
    is_aligned = fake(y).shape[-1] * fake(y).itemsize % _ALIGNMENT == 0
    readers = (takes_any_strides(each) or name_of(each).startswith("_scaled_dot_product") for each in readers_of(y))
    return is_aligned and all(readers) and not editor.effects.is_written(y)


def siblings(editor: Editor, nodes: Iterable[Node]) -> Iterator[list[Node]]:
    """The groups of calls that join() may take."""
    families: dict[Node, list[list[Node]]] = {}
    for call in [node for node in nodes if _may_be_a_slice(editor, node)]:
        arguments = call_of(call)[1]
        groups = families.setdefault(memory_of(arguments["x"]), [])
        fitting = (
            each for each in groups if len(each) < _MOST_WEIGHTS and _share_an_input(call_of(each[0])[1], arguments)
        )
        if group := next(fitting, None):
            group.append(call)
        else:
            groups.append([call])
    return (group for groups in families.values() for group in groups if len(group) > 1)


def join(editor: Editor, calls: list[Node]) -> None:
    merged, results = _side_by_side(calls), [result for call in calls for result in call.users]
    with editor.working_at(place_for_merged(editor, calls, merged, results), like=calls[0]):
        (y,) = editor.run("linear", merged)
        widths = [fake(result).shape[-1] for result in results]
        parts = [editor.sliced(y, -1, sum(widths[:place]), width) for place, width in enumerate(widths)]
        editor.replace(dict(zip(results, parts, strict=True)))


def _takes_as_x(call: Node, y: Node) -> bool:
    if not is_linear(call) or (arguments := call_of(call)[1]).keys() & {"norm_kind", "expert_weights"}:
        return False
    is_narrow = fake(arguments["weight"]).dtype != fake(arguments["x"]).dtype
    if is_narrow and statically_known_true(math.prod(fake(y).shape[:-1]) > _MOST_ROWS_WITH_CODES):
        return False
    return shows_rows_of(arguments["x"], y) and [*map(memory_of, call.args[1])].count(y) == 1  # type: ignore[arg-type]


def take_norm(editor: Editor, norm: Node) -> None:
    """For a norm whose result only products read. Each of them then works it out, and the first keeps the sum."""
    (kind, arguments), y = call_of(norm), _result(norm)
    if kind not in _NORM_KINDS or y is None or not arguments.keys() <= _OF_NORMS.keys():
        return
    readers = sorted(set(readers_of(y)))
    if not all(_takes_as_x(reader, y) for reader in readers):
        return
    of_norm: _Arguments = {_OF_NORMS[name]: value for name, value in arguments.items()} | {
        "norm_kind": _NORM_KINDS[kind]
    }
    for reader in reversed(readers):
        own, olds = call_of(reader)[1], {"y": _result(reader)}
        olds |= {"residual_out": _result(norm, 1)} if reader is readers[0] else {}
        replaced = {name: old for name, old in olds.items() if old}
        merged: _Arguments = (
            own | of_norm | ({"residual_out": False} if "residual" in of_norm and len(replaced) == 1 else {})
        )
        gone = [norm, reader] if reader is readers[0] else [reader]
        place = place_for_merged(editor, [norm, reader], merged, list(replaced.values()), gone)
        with editor.working_at(place, like=reader):
            for name in {"x", "residual"} & merged.keys():
                merged[name] = editor.reshaped(merged[name], fake(own["x"]).shape)
            results = dict(zip(_calls.output_names("linear", merged), editor.run("linear", merged), strict=True))
            editor.replace({old: editor.reshaped(results[name], fake(old).shape) for name, old in replaced.items()})


def mark_constant_weights(editor: Editor, nodes: Iterable[Node]) -> None:
    """Sets `constant_weights` where no kernel that may still be running writes the weights or their scales.

    That holds for inputs of the graph which it never writes, once one of our launches without the key has begun: such
    a launch lets the next start only after all work before it has ended.
    """
    names = {_numbered(name, number) for name in narrow_weights.TENSORS for number in ("", 2, 3)}
    after_a_launch: set[Node] = set()
    for node in nodes:
        span = editor.effects.span_of(node)
        follows = any(each in after_a_launch and editor.effects.span_of(each) == span for each in node.all_input_nodes)
        if follows or (MADE_FOR in node.meta and kind_of(node)):
            after_a_launch.add(node)
        if follows and is_linear(node) and "experts" not in (arguments := call_of(node)[1]):
            weights = [memory_of(arguments[name]) for name in names & arguments.keys()]
            if all(each.op == "placeholder" and not editor.effects.is_ever_written(each) for each in weights):
                node.update_arg(0, with_options(node.args[0], constant_weights=True))  # type: ignore[arg-type]
