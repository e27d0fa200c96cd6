"""The bytes that a graph's ops read and write between its products, and how many of them fused calls move."""

import math
from collections import Counter

import torch
from torch.utils._pytree import tree_leaves

from fusejit._interop.torch_state import size_seen
from fusejit.torch._compile import compilers
from fusejit.torch._compile.fuser.fuse import with_regions
from fusejit.torch._compile.graph.aliases import is_alias
from fusejit.torch._compile.graph.nodes import FUSED_CALLS, kind_of, name_of

_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm", "convolution", "_grouped_mm", "_int_mm", "linear", "attention")
_LOOKUPS = ("embedding", "index", "gather", "index_select")


def _bytes_in(value):
    """Along a broadcast, each counts once."""
    tensors = [x for x in tree_leaves(value) if isinstance(x, torch.Tensor) and x.layout == torch.strided]
    sizes = ([size for size, step in zip(x.shape, x.stride(), strict=True) if size_seen(step)] for x in tensors)
    return sum(x.itemsize * math.prod(map(size_seen, own)) for x, own in zip(tensors, sizes, strict=True))


def _traffic_of(node):
    name = name_of(node)
    moves_nothing = name in ("", "getitem") or is_alias(node) or name.startswith(("empty", "_assert"))
    if moves_nothing or (kind_of(node) or name) in _PRODUCTS or name.startswith("_scaled"):
        return 0
    written, read = _bytes_in(node.meta.get("val")), [_bytes_in(each.meta.get("val")) for each in node.all_input_nodes]
    if name.endswith("_like") or name.startswith("new_"):
        return written
    if name in _LOOKUPS or "at(" in str(node.args[:1]):  # of a table, only what the result holds
        return written + sum(min(each, written) for each in read)
    return written + sum(read)


def count_traffic(monkeypatch):
    """A Counter by op, with all fused calls as "fused", to which each graph adds as it is compiled."""
    counts, fuse = Counter(), compilers.fuse

    def fuse_and_count(module, executor):
        has_changed = fuse(module, executor)
        for node in (node for each in with_regions(module) for node in each.graph.nodes):
            counts["fused" if name_of(node) in FUSED_CALLS else name_of(node)] += _traffic_of(node)
        return has_changed

    monkeypatch.setattr(compilers, "fuse", fuse_and_count)
    return counts
