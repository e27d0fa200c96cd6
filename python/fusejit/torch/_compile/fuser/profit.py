"""Whether a call is worth making.

Inductor cannot fuse anything with a call. An op next to the region that the call's expressions could not take, such as
an embedding or a concatenation, would have been part of Inductor's own kernel for it, and now needs a pass over memory
of its own. Such a loose end has to be paid for by the call's lead.
"""

from torch.fx import Node

from fusejit._names import FULL_SIZE
from fusejit.torch._compile.fuser.calls import Call
from fusejit.torch._compile.fuser.executor import Executor
from fusejit.torch._compile.graph.aliases import readers_of
from fusejit.torch._compile.graph.nodes import COPIES, NotFusable, first, is_view, name_of
from fusejit.torch._compile.patterns.pointwise import pointwise_term

_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm")
# Inductor has no kernel of its own for these, or writes their results whatever reads them.
_STORED = (
    *_PRODUCTS,
    "convolution",
    "_int_mm",
    "_grouped_mm",
    "getitem",
    "index_put",
    "view_as_real",
    "view_as_complex",
)


def _lead(call: Call) -> int:
    """The passes over the tensor that Inductor's kernels take beyond ours, from docs/performance.md."""
    if call.region.kind == "group_norm":
        return 2
    is_only_a_peak = call.region.kind == "add" and not call.region.has("quant")
    return int(call.region.has("rope") or (call.region.has("scale") and not is_only_a_peak))


def storage_of(node: Node) -> Node:
    """The node before any views that Inductor makes without a kernel."""
    while is_view(node):
        node = first(node)
    return node


def is_generated(node: Node) -> bool:
    """Whether Inductor writes the node's kernel, and does not call a library's."""
    name = name_of(node)
    return bool(name) and name not in _STORED and not name.startswith("_scaled_") and "::" not in name


def is_stored(node: Node) -> bool:
    """Whether Inductor has to write the node's result, since no kernel of its own reads it."""
    return not any(map(is_generated, readers_of(node)))


def _loose_ends(call: Call, executor: Executor, absorbed: set[Node]) -> list[str]:
    region, start = call.region, min(absorbed)
    ends = [f"the copy of its {name}" for name in sorted({*call.copied, *call.cast})]
    for name, value in region.inputs.items():
        if name in FULL_SIZE and value.indices == region.x.indices and name not in call.copied:
            producer = storage_of(value.node)
            is_epilogue = (
                executor.fuses_into_products and region.kind == "activation" and name_of(producer) in _PRODUCTS
            )
            # For an earlier reader, Inductor has stored the producer's result already.
            if (is_epilogue or is_generated(producer)) and not any(each < start for each in readers_of(producer)):
                ends.append(f"the {name_of(producer)} before it")
    readers = list(readers_of(region.y.node))
    is_joined = [*map(name_of, readers)] == ["cat"] and is_stored(readers[0])  # the call will write into that
    if readers and all(map(is_generated, readers)) and not is_joined and not region.has("scale"):
        ends.append(f"the {name_of(readers[0])} after it")
    total = region.outputs.get("residual_out")
    if total and all(name_of(each) in COPIES for each in readers_of(total.node) if each not in absorbed):
        ends.append("the cast of its sum")
    return ends


def check_profit(call: Call, executor: Executor) -> None:
    absorbed = call.region.absorbed()
    if any(name_of(node) == "fusejit::run" for node in absorbed):
        return
    if call.region.is_norm_of_products():
        return
    if executor.fuses_the_rest:
        if len(ends := _loose_ends(call, executor, absorbed)) > _lead(call):
            raise NotFusable(f"Inductor is quicker, since it fuses {' and '.join(ends)} too")
        return
    if call.region.kind == "activation" and not call.region.has("gated", "quant", "scale"):
        gate = call.region.inputs.get("gate")
        if call.copied or call.cast or (gate and pointwise_term(gate.made())):
            raise NotFusable("the op pointwise takes more of the steps around it")
