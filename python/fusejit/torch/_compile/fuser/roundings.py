"""A call rounds only where the graph does, and skips only roundings to a dtype that one of its own tensors has."""

from collections.abc import Collection, Mapping

import torch
from torch.fx import Node

from fusejit._op import dtype_name
from fusejit.torch._compile.fuser.region import Region
from fusejit.torch._compile.graph.aliases import is_alias
from fusejit.torch._compile.graph.nodes import NotFusable, fake, is_exact_copy, is_tensor, name_of

_OF_KERNELS = {torch.float32, torch.complex64}  # in which the kernels compute, unless x is f64
_DOUBLES = {torch.float64, torch.complex128}
_MOVES = ("cat", "stack", "neg", "slice_scatter", "empty_like")


def _roundings_made(region: Region, dtypes: Mapping[str, torch.dtype]) -> set[Node]:
    """The graph's nodes that round just as the op does on its way."""
    made: set[Node] = set()
    for step, forms in region.rounded.items():
        dtype = dtypes["residual" if step == "residual" else "x"]
        alike = {node for node in forms if fake(node).dtype == dtype}
        if not alike and dtype.itemsize < 4:
            raise NotFusable(f"the op would round its {step} to {dtype_name(dtype)}, and the graph does not")
        made |= alike
    return made


def check_roundings(
    region: Region, replaced: Collection[Node], dtypes: Mapping[str, torch.dtype], *, keeps_all: bool
) -> None:
    """`dtypes` are those in which the op reads its inputs. With `keeps_all`, the call may skip no rounding."""
    made = _roundings_made(region, dtypes)
    steps = [node for node in replaced if is_tensor(node) and node not in region.expressed]
    own = {fake(node).dtype for node in (*region.operands, *region.results)}
    allowed = own | _DOUBLES if dtypes["x"] == torch.float64 else (own | _OF_KERNELS) - _DOUBLES
    for node in steps:
        if fake(node).dtype not in allowed:
            raise NotFusable(f"it passes its values through {dtype_name(fake(node).dtype)}")
    if not keeps_all:
        return
    for output in region.outputs.values():
        made |= {form.node for form in output.earlier(exact=False) if fake(form.node).dtype == fake(output.node).dtype}
    for node in steps:
        is_exact = is_alias(node) or is_exact_copy(node) or name_of(node) in _MOVES or node in made
        if fake(node).dtype.itemsize < 4 and not is_exact:
            raise NotFusable(f"emulate_precision_casts asks for the rounding of its {name_of(node)}")
