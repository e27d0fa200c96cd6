"""A fused graph for PyTorch's own kernels, in the form that aot_compile() can save and load."""

from typing import Any

from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from fusejit._interop.torch_private import FakeTensorMode, OutputCode, graph_pickler


class SavedGraph(OutputCode):  # type: ignore[misc]
    """AOTAutograd pickles a copy after its prepare_for_serialization(), and calls post_compile() on loading."""

    def __init__(self, module: GraphModule) -> None:
        super().__init__()
        self._module: Any = module  # or its pickle
        self._boxed_call = True

    def __call__(self, inputs: Any) -> Any:
        return self._module.forward(*inputs)

    def prepare_for_serialization(self) -> None:
        for module in self._module.modules():
            for node in module.graph.nodes:
                node.meta = {}
        self._module = graph_pickler.GraphPickler.dumps(self._module, graph_pickler.Options(ops_filter=None))

    def post_compile(self, *args: Any, **kwargs: Any) -> None:
        if isinstance(self._module, bytes):
            self._module = graph_pickler.GraphPickler.loads(self._module, FakeTensorMode(shape_env=ShapeEnv()))
            for module in self._module.modules():
                module.recompile()

    def set_triton_bundle(self, triton_bundle: Any) -> None:
        """The graph has no Triton kernels."""
