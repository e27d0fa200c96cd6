"""mode="reduce-overhead" without Inductor, on PyTorch's trees of CUDA graphs, which need no Triton."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule

from fusejit._interop import torch_private
from fusejit.torch._compile.graph.aliases import memory_of
from fusejit.torch._compile.graph.effects import context_of, is_higher_order
from fusejit.torch._compile.graph.nodes import fake, first, is_tensor, mutates

_REPLAYABLE = ("invoke_subgraph", "auto_functionalized", "auto_functionalized_v2", "triton_kernel_wrapper_functional")


def obstacle(module: GraphModule) -> str:
    """Why no CUDA graph can hold this graph of AOTAutograd's, or nothing."""
    graphs = [each for each in module.modules() if isinstance(each, GraphModule)]
    nodes = [node for each in graphs for node in each.graph.nodes]
    devices = {fake(node).device for node in nodes if is_tensor(node) and node.users}
    if len(devices) != 1 or devices.pop().type != "cuda":
        return "its tensors are not all on one GPU"
    if any(context_of(node) != (None, None) for node in nodes):
        return "it chooses streams or memory pools"
    unfit = [node for node in nodes if is_higher_order(node) and node.target.__name__ not in _REPLAYABLE]
    unfit += filter(None, map(torch_private.get_first_incompatible_cudagraph_node, graphs))
    return f"its {unfit[0].name} needs the host" if unfit else ""


class Recorder:
    """Made from the functional graph, which shows the inputs that it writes."""

    def __init__(self, module: GraphModule) -> None:
        inputs = module.graph.find_nodes(op="placeholder")
        results: Any = module.graph.find_nodes(op="output")[0].args[0]
        written = {memory_of(first(node)) for node in module.graph.nodes if mutates(node) and is_tensor(node.args[0])}
        self._static = list(torch_private.TracingContext.get().fw_metadata.static_input_indices)
        self._settings = {
            "device_index": next(
                fake(node).device.index for node in module.graph.nodes if is_tensor(node) and fake(node).is_cuda
            ),
            "is_backward": False,
            "is_inference": True,
            "placeholders": tuple(torch_private.get_placeholder_info(module.graph)),
            "stack_traces": [getattr(each, "stack_trace", None) for each in results],
            "mutated_input_idxs": tuple(place for place, node in enumerate(inputs) if node in written),
        }

    def replaying(self, forward: Callable[..., Any]) -> Callable[[list[Any]], Any]:
        """In AOTAutograd's boxed form."""
        trees: list[Callable[[list[Any]], Any]] = []

        def run(inputs: list[Any]) -> Any:
            arguments = inputs.copy()
            inputs.clear()  # the trees take what is still in the list to be alive
            return list(forward(*arguments))

        def replay(inputs: list[Any]) -> Any:
            if torch.cuda.is_current_stream_capturing():
                return run(inputs)
            if not trees:  # the real inputs show which are sizes
                trees.append(torch_private.cudagraphify_impl(run, inputs, self._static, **self._settings))
            return trees[0](inputs)

        replay._boxed_call = True  # type: ignore[attr-defined]
        return replay
