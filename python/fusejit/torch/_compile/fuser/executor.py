"""What runs the rest of the graph, and where tensors will then lie in memory."""

import dataclasses

import torch
from torch.fx import Node

from fusejit.torch._compile.graph.nodes import COPIES, fake, has_tag, is_tensor, name_of
from fusejit.torch._compile.graph.values import Index, Value
from fusejit.torch._strides import packed_strides

_KEEPING_THE_ORDER = (*COPIES, "cat", "_unsafe_index", "constant_pad_nd", "avg_pool2d", "getitem")


@dataclasses.dataclass
class Executor:
    fuses_the_rest: bool = False  # as Inductor does
    fuses_into_products: bool = False  # elementwise steps may join a matrix product's kernel
    writes_products: bool = False  # for one row, with the steps that make the weight
    convolves_channels_last: bool = False  # whatever strides the graph has for a convolution's result
    keeps_roundings: bool = False  # the user asks for every rounding of eager PyTorch
    calls_that_write: frozenset[str] = frozenset()  # the model's, by their names in Dynamo's graph
    _known: dict[Node, bool] = dataclasses.field(default_factory=dict, init=False)

    def keeps_rounding_to(self, dtype: torch.dtype) -> bool:
        """Whether a value that the graph stores as `dtype` may not stay in f32."""
        return self.keeps_roundings and dtype.itemsize < 4

    def strides(self, value: Value) -> dict[Index, int]:
        """A forecast, which is only used to choose the quickest call. Any strides give the right result."""
        if self.convolves_channels_last:
            for form in value.earlier():
                if self._follows_convolution(form.node):
                    return form.strides(packed_strides(fake(form.node).shape, (0, 2, 3, 1)))
        return value.strides()

    def _follows_convolution(self, node: Node, depth: int = 0) -> bool:
        if node not in self._known:
            name = name_of(node) if is_tensor(node) and fake(node).ndim == 4 else ""
            keeps_order = name in _KEEPING_THE_ORDER or (name and has_tag(node, torch.Tag.pointwise))
            self._known[node] = name == "convolution" or bool(
                keeps_order
                and depth < 64
                and any(self._follows_convolution(each, depth + 1) for each in node.all_input_nodes)
            )
        return self._known[node]
