"""Makes a route call of a router's choice."""

from torch.fx import Node

from fusejit._op import dtype_name
from fusejit.torch._compile.fuser.editor import Editor
from fusejit.torch._compile.fuser.mixtures.steps import is_on_gpu, place_for, steps_between
from fusejit.torch._compile.graph.nodes import NotFusable, fake, reachable
from fusejit.torch._compile.patterns.routing import routing_at


def call_route(editor: Editor, topk: Node) -> None:
    if (found := routing_at(topk)) is None or not is_on_gpu(found.logits, bias := found.arguments.get("choice_bias")):
        return
    x, weights = fake(found.logits), fake(found.weights)
    if not isinstance(x.shape[-1], int):
        raise NotFusable("the number of its experts is not fixed")
    results = [each for each in (found.weights, found.indices) if each]
    # PyTorch may order ties in another way, so none of its choice may stay.
    steps = steps_between([found.logits], results)
    if any(
        each.users or each.op == "output"
        for each in {*reachable(topk, lambda each: [] if each in results else [*each.users])} - steps
    ):
        raise NotFusable("its chosen scores are also used elsewhere")
    arguments = found.arguments | ({"y_dtype": dtype_name(weights.dtype)} if weights.dtype != x.dtype else {})
    with editor.working_at(place_for(editor, [found.logits, bias], results), like=topk):
        editor.replace(dict(zip(results, editor.run("route", {"x": found.logits, **arguments}), strict=False)))
