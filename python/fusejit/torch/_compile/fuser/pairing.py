"""Makes one qkv call of those that normalize and rotate the queries and the keys."""

from collections.abc import Iterable, Iterator
from typing import Any

from torch.fx import Node

from fusejit._names import TENSORS
from fusejit.torch._compile.fuser.editor import Editor
from fusejit.torch._compile.graph.nodes import call_of, fake, name_of, same, same_sizes, sole_user

SHARED = {"cos", "sin", "rope", "eps", "weight_offset", "round_before_weight", "per_head_params"}
_MOST_HEADS = 1 << 16


def half_of(node: Node) -> dict[str, Any] | None:
    """The arguments of a call whose steps qkv could take for its queries or its keys."""
    if name_of(node) != "fusejit::run" or sole_user(node) is None:
        return None
    kind, arguments = call_of(node)
    own = {"add": {"x"}, "rms_norm": {"x", "weight"}}.get(kind)
    if arguments.keys() - SHARED != own or "rope" not in arguments or "head_dim" in arguments["rope"]:
        return None
    return arguments if fake(arguments["x"]).shape[-1] % 2 == 0 else None


def _has_heads(half: dict[str, Any]) -> bool:
    x = fake(half["x"])
    is_fixed = x.ndim > 2 and isinstance(x.shape[-2], int) and x.shape[-2] <= _MOST_HEADS
    return is_fixed and all(same(fake(half[name]).shape[-2], 1) for name in ("cos", "sin"))


def _are_alike(q: dict[str, Any], k: dict[str, Any]) -> bool:
    if q.keys() != k.keys() or any(q[name] != k[name] for name in SHARED & q.keys()):
        return False
    q_shape, k_shape = fake(q["x"]).shape, fake(k["x"]).shape
    return (
        same_sizes(q_shape[:-2], k_shape[:-2])
        and same(q_shape[-1], k_shape[-1])
        and all(fake(q[name]).dtype == fake(k[name]).dtype for name in TENSORS & q.keys())
    )


def merge(editor: Editor, *halves: Node) -> None:
    """The one with more heads counts as the queries, so that every layer asks for the same op."""
    halves = tuple(sorted(halves, key=lambda node: -fake(call_of(node)[1]["x"]).shape[-2]))
    q, k = (call_of(node)[1] for node in halves)
    olds = [result for node in halves for result in node.users]
    operands = {each for node in halves for each in node.all_input_nodes}
    keys = {"k": k["x"]} | ({"k_weight": k["weight"]} if "weight" in k else {})
    with editor.working_at(editor.effects.place_for(halves, operands, olds, halves), like=halves[0]):
        editor.replace(dict(zip(olds, editor.run("qkv", q | keys), strict=True)))


def pairs_of_heads(nodes: Iterable[Node]) -> Iterator[tuple[Node, Node]]:
    """The calls that merge() may take. A merged call is in no later pair."""
    waiting: tuple[Node, dict[str, Any]] | None = None
    for node in nodes:
        if (k := half_of(node)) is None or not _has_heads(k):
            continue
        if waiting and not waiting[0]._erased and _are_alike(waiting[1], k):
            yield waiting[0], node
        waiting = node, k
