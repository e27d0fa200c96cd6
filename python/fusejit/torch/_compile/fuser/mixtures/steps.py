"""Where a call of a mixture goes, and what it takes the place of."""

from collections.abc import Collection

import torch
from torch.fx import Node

from fusejit._interop import torch_state
from fusejit._op import dtype_name
from fusejit.torch._compile.fuser.decode.products import DTYPES
from fusejit.torch._compile.fuser.editor import Editor
from fusejit.torch._compile.graph.aliases import is_alias, memory_of
from fusejit.torch._compile.graph.nodes import NotFusable, fake, is_tensor, name_of, reachable

# These only move values.
_EXACT = ("getitem", "index", "index_select", "index_put", "index_copy", "empty_like", "clone", "masked_fill", "where")


def is_on_gpu(x: Node, *others: Node | None) -> bool:
    """Whether x has a dtype that the ops take, and all are dense tensors of one GPU."""
    tensors = [fake(each) for each in (x, *others) if each]
    are_together = all(each.device == tensors[0].device and each.layout == torch.strided for each in tensors)
    return are_together and tensors[0].device.type == torch_state.GPU and tensors[0].dtype in DTYPES


def steps_between(operands: Collection[Node], results: Collection[Node]) -> set[Node]:
    """Less sizes and constants, which may stand anywhere."""
    read = set(map(memory_of, operands))

    def earlier(step: Node) -> list[Node]:
        tensors = (each for each in step.all_input_nodes if not isinstance(each.meta.get("val"), torch.SymInt))
        return [each for each in tensors if name_of(each) and each.all_input_nodes and memory_of(each) not in read]

    return {step for result in results for step in reachable(result, earlier)}


def place_for(editor: Editor, operands: Collection[Node | None], results: Collection[Node]) -> Node:
    """For a call that keeps all values in f32 up to its results."""
    inputs = [each for each in operands if each]
    steps = steps_between(inputs, results)
    own = {torch.float32, *(fake(each).dtype for each in (*inputs, *results))}
    for step in steps - set(map(memory_of, results)):
        if not is_tensor(step) or not fake(step).is_floating_point() or is_alias(step) or name_of(step) in _EXACT:
            continue
        if fake(step).dtype not in own:
            raise NotFusable(f"it passes its values through {dtype_name(fake(step).dtype)}")
        if editor.executor.keeps_rounding_to(fake(step).dtype):
            raise NotFusable(f"emulate_precision_casts asks for the rounding of its {name_of(step)}")
    return editor.effects.place_for(steps, inputs, results, results)
