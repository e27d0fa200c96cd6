"""Questions about one node of a graph. They cover the spellings of plain ATen and of Inductor's decompositions."""

import operator
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fusejit.torch._ops.signature import decode, op_name

Size: TypeAlias = Any  # an int or a torch.SymInt

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
RESHAPES = ("view", "_unsafe_view", "reshape", "unsqueeze", "squeeze", "alias", "detach")
PERMUTES = ("permute", "transpose", "t")
FUSED_CALLS = ("fusejit::run", "fusejit::run_joined", "fusejit::run_updating")
COPIES = ("_to_copy", "convert_element_type", "clone")
SPLITS = ("split", "split_with_sizes", "unbind")
VIEWS = (*RESHAPES, *PERMUTES, *SPLITS, "expand", "slice", "select")
LEFT_OUT = "fusejit_left_out"  # in the meta of a copy that no call may read past

# The ops that a region may hold, with the arguments beside their tensors and numbers that the recognizers read. Any
# other argument must have its default.
_REDUCING = ("dim", "keepdim", "dtype")
_ARGUMENTS_READ: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("add", "sub", "rsub", "mul", "div"), ("other",)),
    **dict.fromkeys(("neg", "abs", "reciprocal", "sqrt", "rsqrt", "exp", "tanh", "erf", "sigmoid", "silu", "relu"), ()),
    **dict.fromkeys(("view_as_real", "view_as_complex", "alias", "detach", "t"), ()),
    **dict.fromkeys(("clamp", "clamp_min", "clamp_max"), ("min", "max")),
    **dict.fromkeys(("mean", "sum", "amax", "max"), _REDUCING),
    **dict.fromkeys(("var", "std", "var_mean", "std_mean"), (*_REDUCING, "correction", "unbiased")),
    **dict.fromkeys(COPIES, ("dtype", "layout", "device", "memory_format", "non_blocking")),
    **dict.fromkeys(("view", "_unsafe_view", "reshape", "expand", "repeat"), ("size", "shape", "repeats")),
    **dict.fromkeys(("unsqueeze", "squeeze", "unbind", "cat", "stack"), ("dim",)),
    **dict.fromkeys(("slice", "slice_scatter"), ("src", "dim", "start", "end", "step")),
    **dict.fromkeys(("native_layer_norm", "_fused_rms_norm"), ("normalized_shape", "weight", "bias", "eps")),
    "native_group_norm": ("weight", "bias", "N", "C", "HxW", "group", "eps"),
    "linalg_vector_norm": (*_REDUCING, "ord"),
    "addcmul": ("tensor1", "tensor2", "value"),
    "pow": ("exponent",),
    "gelu": ("approximate",),
    "copy": ("src", "non_blocking"),
    "permute": ("dims",),
    "transpose": ("dim0", "dim1"),
    "select": ("dim", "index"),
    "split": ("split_size", "dim"),
    "split_with_sizes": ("split_sizes", "dim"),
    "fusejit::run": ("tensors", "numbers"),
}
# How Dynamo starts a module's path: with the compiled module, by one of its wrappers' names, or else with a scope.
_COMPILED_MODULE = re.compile(r"[LG](\['(self|fn)'\](\.__self__)?|\['args'\]\[0\]|(?=\[))")


class NotFusable(Exception):
    """The message is the reason, for the report."""


def name_of(node: object) -> str:
    """The op without its overload, as "add" or "fusejit::run". Empty for what is no op's result."""
    if not isinstance(node, Node) or node.op != "call_function":
        return ""
    if node.target is operator.getitem:
        return "getitem"
    schema = getattr(node.target, "_schema", None)
    return "" if schema is None else str(schema.name).removeprefix("aten::").removeprefix("prims::")


def has_tag(node: Node, tag: torch.Tag) -> bool:
    return tag in getattr(node.target, "tags", ())


def mutates(node: Node) -> bool:
    return bool(getattr(getattr(node.target, "_schema", None), "is_mutable", False))


def arguments_of(node: Node) -> dict[str, Any]:
    """By the names in the op's schema, with their defaults."""
    parameters = node.target._schema.arguments  # type: ignore[union-attr]
    defaults = {parameter.name: parameter.default_value for parameter in parameters}
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


def is_known(node: Node) -> bool:
    """Whether a region may hold the node's op."""
    return name_of(first(node) if name_of(node) == "getitem" else node) in _ARGUMENTS_READ


def is_read_whole(node: Node) -> bool:
    """Whether the op is known, and every argument that the recognizers do not read has its default."""
    if name_of(node) == "getitem" or not is_known(node):
        return is_known(node)
    read, given = _ARGUMENTS_READ[name_of(node)], arguments_of(node)
    _, *parameters = node.target._schema.arguments  # type: ignore[union-attr]
    return all(each.name in read or (given[each.name] or None) == (each.default_value or None) for each in parameters)


def call_of(node: Node) -> tuple[str, dict[str, Any]]:
    """The op and the arguments of a fusejit::run, or of a run_updating with its caches as the graph has them."""
    arguments: Any = node.args
    signature, tensors, numbers, *updating = arguments
    return decode(signature, [*tensors, *(updating[0] if updating else ())], numbers)


def kind_of(node: Node) -> str:
    """The op of a fusejit::run or a run_updating. Empty for any other node."""
    return op_name(node.args[0]) if name_of(node) in ("fusejit::run", "fusejit::run_updating") else ""  # type: ignore[arg-type]


def first(node: Node) -> Node:
    return node.args[0]  # type: ignore[return-value]


def fake(node: Node) -> torch.Tensor:
    """A tensor with the shape, strides, dtype and device of the node's result."""
    return node.meta["val"]  # type: ignore[no-any-return]


def is_tensor(node: object) -> bool:
    return isinstance(node, Node) and isinstance(node.meta.get("val"), torch.Tensor)


def is_number(value: object) -> bool:
    return isinstance(value, int | float)


def same(a: Size, b: Size) -> bool:
    """For every value of the symbols. Asking adds no guard to the compiled graph."""
    return bool(statically_known_true(a == b))


def same_sizes(a: Sequence[Size], b: Sequence[Size]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def same_strides(a: torch.Tensor, b: torch.Tensor) -> bool:
    return all(same(size, 1) or same(*pair) for size, *pair in zip(a.shape, a.stride(), b.stride(), strict=True))


def is_view(node: Node) -> bool:
    """Whether the node shows memory of its first argument, as the same dtype."""
    if name_of(node) == "getitem":
        return name_of(first(node)) in SPLITS
    return name_of(node) in VIEWS and node.target is not torch.ops.aten.view.dtype


def holds(wide: torch.dtype, narrow: torch.dtype) -> bool:
    """Whether a cast to `wide` is exact. f64 does not count, since a kernel on narrower tensors computes in f32."""
    return wide == narrow or (wide == torch.float32 and narrow in (torch.float16, torch.bfloat16))


def is_copy(node: Node) -> bool:
    """A clone, or a cast among f16, bf16 and f32. A kernel may keep the value in f32 across it."""
    if name_of(node) not in COPIES or node.meta.get(LEFT_OUT):
        return False
    before, after = fake(first(node)), fake(node)
    in_f32 = holds(torch.float32, before.dtype) and holds(torch.float32, after.dtype)
    return before.device == after.device and (in_f32 or before.dtype == after.dtype)


def is_exact_copy(node: Node) -> bool:
    return is_copy(node) and holds(fake(node).dtype, fake(first(node)).dtype)


def original(node: Node) -> Node:
    """What the node is an exact copy of, or else itself."""
    while is_exact_copy(node):
        node = first(node)
    return node


def sole_user(node: Node) -> Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def operands_of(node: object, name: str) -> tuple[Any, Any] | None:
    """The two operands, if the node is that op with no `alpha` or `rounding_mode`."""
    if not isinstance(node, Node) or name_of(node) != name:
        return None
    return (node.args[0], node.args[1]) if is_read_whole(node) else None


def with_number(node: Node, name: str) -> tuple[Node, float] | None:
    """The tensor and the number of an "add" or a "mul" of the two."""
    for tensor, number in both_ways(operands_of(node, name)):
        if is_tensor(tensor) and is_number(number):
            return tensor, number
    return None


def constant_of(value: Any) -> Any:
    """A number, or the one that fills a tensor with no axes. None for all else."""
    if name_of(value) in ("scalar_tensor", "full") and fake(value).ndim == 0:
        value = value.args[-1]
    return value if is_number(value) else None


def fill_of(node: Node) -> tuple[Node, float, Node] | None:
    """The condition, the number and the tensor, if the node is that tensor but where the condition holds."""
    if name_of(node) not in ("where", "masked_fill") or len(node.args) != 3:
        return None
    arguments: Any = node.args
    condition, filled, kept = arguments if name_of(node) == "where" else (*arguments[1:], arguments[0])
    is_alike = (
        is_tensor(kept) and fake(kept).dtype == fake(node).dtype and same_sizes(fake(kept).shape, fake(node).shape)
    )
    return (condition, constant_of(filled), kept) if is_alike and constant_of(filled) is not None else None


def both_ways(pair: tuple[Any, Any] | None) -> list[tuple[Any, Any]]:
    return [] if pair is None else [pair, pair[::-1]]


def bounds_of(node: Node) -> tuple[Node, float | None, float | None]:
    """What lies before any clamps and copies that end in the node, and its lower and upper bound."""
    low: float | None = None
    high: float | None = None
    while name_of(node) in ("clamp", "clamp_min", "clamp_max") or is_exact_copy(node) or _rounds_a_clamp(node):
        arguments = arguments_of(node)
        below, above = arguments.get("min"), arguments.get("max")
        if any(
            new is not None and (old is not None or not is_number(new)) for old, new in ((low, below), (high, above))
        ):
            break
        node, low, high = first(node), low if below is None else below, high if above is None else above
    return node, low, high


def _rounds_a_clamp(node: Node) -> bool:
    """Inductor clamps a 16-bit tensor in f32, and casts it back."""
    return is_copy(node) and name_of(first(node)).startswith("clamp")


class Piece(NamedTuple):
    """A slice of `whole`. With `drops_axis`, it is one place on the axis."""

    whole: Node
    axis: int  # negative
    start: int
    step: int = 1
    drops_axis: bool = False


def piece_of(node: Node) -> Piece | None:
    """For any way to slice, split or select along an axis of a fixed size."""
    cut = first(node) if name_of(node) == "getitem" else node
    if (name := name_of(cut)) not in (SPLITS if cut is not node else ("slice", "select")):
        return None
    whole, arguments = first(cut), arguments_of(cut)
    place: Any = node.args[-1]  # of a getitem
    axis = arguments["dim"] % fake(whole).ndim - fake(whole).ndim
    size = fake(whole).shape[axis]
    if not isinstance(size, int) or len(cut.all_input_nodes) > 1:
        return None
    if name == "slice":
        start, _, step = slice(arguments["start"], arguments["end"], arguments["step"]).indices(size)
        return Piece(whole, axis, start, step)
    if name in ("select", "unbind"):
        return Piece(whole, axis, arguments.get("index", place) % size, drops_axis=True)
    lengths = arguments.get("split_sizes") or [arguments["split_size"]] * size
    return Piece(whole, axis, sum(lengths[:place]))


def reachable(start: Node, neighbours: Callable[[Node], Sequence[Node]], limit: int | None = None) -> list[Node]:
    """`start` and what follows from it, nearest first."""
    found, seen = [start], {start}
    for node in found:
        new = [each for each in dict.fromkeys(neighbours(node)) if each not in seen]
        seen.update(new)
        found += new
        if limit is not None and len(found) >= limit:
            break
    return found


def module_of(node: Node) -> str:
    """The innermost module of the model that ran the node, such as "layers.0.input_layernorm". Empty in a function."""
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values() if "__import_" not in path]
    names = re.findall(r"\w+", _COMPILED_MODULE.sub("", paths[-1])) if paths else []
    return ".".join(name for name in names if name not in ("_modules", "__dict__"))


def is_count(node: Any) -> bool:
    """Whether the node is 0, 1, 2 and so on."""
    if found := with_number(node, "add"):
        return found[1] == 0 and fake(node).dtype == fake(found[0]).dtype and is_count(found[0])
    if name_of(node) == "iota":
        return (arguments_of(node)["start"], arguments_of(node)["step"]) == (0, 1)
    return (
        name_of(node) == "arange"
        and node.target is torch.ops.aten.arange.default
        and not fake(node).is_floating_point()
    )
