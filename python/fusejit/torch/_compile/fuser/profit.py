"""Whether a call is worth making.

Inductor cannot fuse anything with a call. An elementwise op next to the region would have been part of Inductor's own
kernel for it, and now needs a pass over memory of its own. Such a loose end has to be paid for by the call's lead.
"""

from torch.fx import Node

from fusejit._names import FULL_SIZE
from fusejit.torch._compile.fuser.calls import Call
from fusejit.torch._compile.fuser.executor import Executor
from fusejit.torch._compile.graph.aliases import readers_of
from fusejit.torch._compile.graph.nodes import NotFusable, first, is_view, kind_of, name_of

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
    return 1 if call.region.has("rope", "scale") else 0


def storage_of(node: Node) -> Node:
    """The node before any views that Inductor makes without a kernel."""
    while is_view(node):
        node = first(node)
    return node


def is_generated(node: Node) -> bool:
    """Whether Inductor writes the node's kernel, and does not call a library's."""
    name = name_of(node)
    return bool(name) and name not in _STORED and not name.startswith("_scaled_") and "::" not in name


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
    if readers and all(map(is_generated, readers)):
        ends.append(f"the {name_of(readers[0])} after it")
    return ends


def check_profit(call: Call, executor: Executor) -> None:
    absorbed = call.region.absorbed()
    if any(name_of(node) == "fusejit::run" for node in absorbed):
        return
    if call.region.kind in ("rms_norm", "layer_norm") and {*map(kind_of, readers_of(call.region.y.node))} == {"linear"}:
        return  # the products will take it, and then it needs no kernel
    if executor.fuses_the_rest:
        if len(ends := _loose_ends(call, executor, absorbed)) > _lead(call):
            raise NotFusable(f"Inductor is quicker, since it fuses {' and '.join(ends)} too")
        return
    kernels = len([node for node in absorbed if not is_view(node)])
    if kernels <= len(call.copied):
        raise NotFusable("its input would have to be copied first")
    inputs = call.region.inputs.values()
    if kernels == 1 and call.region.kind == "add" and [each.indices for each in inputs] == [call.region.x.indices] * 2:
        raise NotFusable("PyTorch adds two tensors of one shape as quickly")
