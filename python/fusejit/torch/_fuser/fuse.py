"""The order of the fuser's passes."""

import contextlib
import copy
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias

import torch
from torch.fx import GraphModule, Node

from fusejit import _calls, _torch_state
from fusejit._op import Op, to_json
from fusejit.torch import _report, _signature
from fusejit.torch._custom_op import size_seen
from fusejit.torch._fuser import anchors, consumers, emitting, growth, joins, normalize
from fusejit.torch._fuser.editor import Editor
from fusejit.torch._fuser.joined_op import parts_of
from fusejit.torch._fuser.nodes import FUSED_CALLS, NotFusable, fake, is_tensor, module_of, mutates, name_of, sole_user
from fusejit.torch._fuser.pairing import pair_heads
from fusejit.torch._fuser.profit import check_profit
from fusejit.torch._fuser.region import Region
from fusejit.torch._fuser.target import Target

_Anchor: TypeAlias = Callable[[Editor, Target, Node], Iterator[Region]]


class _Fuser:
    def __init__(self, module: GraphModule, target: Target) -> None:
        self._editor, self._target = Editor(module.graph, for_inductor=target.fuses_the_rest), target
        self.misses: dict[Node, list[_report.NearMiss]] = {}

    def _nodes(self, *, backwards: bool = False) -> Iterator[Node]:
        """Those before the first write, less any that are erased on the way.

        AOTAutograd puts its writes to the inputs last, and no read may pass one.
        """
        nodes = list(itertools.takewhile(lambda node: not mutates(node), self._editor.graph.nodes))
        return (node for node in nodes[:: -1 if backwards else 1] if node.op == "call_function" and not node._erased)

    def run(self) -> None:
        normalize.compute_sizes(self._editor, self._nodes())
        normalize.remove_repeats(self._editor, self._nodes())
        biased = normalize.split_convolution_biases(self._editor, self._nodes())
        for cat in filter(joins.joins_norms, self._nodes()):
            self._rotate_parts(cat)
        # The first of two norms around an add waits, in case the second takes it.
        waiting = self._fuse_all("norm", anchors.norm, self._nodes(), waits=_is_added_to)
        self._fuse_all("norm", anchors.norm, (node for node in waiting if not node._erased))
        self._fuse_all("rotation", anchors.rotation, self._nodes(backwards=True))  # the outermost concatenation first
        self._fuse_all("activation", anchors.activation, self._nodes())
        self._fuse_all("quantizer", anchors.quantizer, self._nodes())
        if not self._target.fuses_the_rest:  # Inductor's kernels for these are as quick, and its repeats quicker
            self._fuse_all("", anchors.total, self._nodes(backwards=True))
            self._fuse_all("", anchors.repetition, self._nodes())
        for cat in (node for node in self._nodes() if name_of(node) == "cat"):
            with contextlib.suppress(NotFusable):
                joins.join_results(self._editor, cat)
        pair_heads(self._editor, self._nodes())
        normalize.rejoin_convolution_biases(self._editor, biased)
        self._editor.erase(self._nodes())

    def _rotate_parts(self, cat: Node) -> None:
        if call := next(growth.possible(anchors.rotation_after(self._editor, cat), self._target, []), None):
            with contextlib.suppress(NotFusable):
                stored = next(growth.possible(consumers.store(call.region), self._target, []), call)
                joins.rotate_before_joining(self._editor, cat, stored)

    def _fuse_all(
        self, what: str, anchor: _Anchor, nodes: Iterable[Node], waits: Callable[[Region], bool] | None = None
    ) -> list[Node]:
        """Returns the nodes whose regions wait. `what` names the anchor in the report. With no name it is left out."""
        waiting = []
        for node in nodes:
            reasons: list[str] = []
            refusals: list[tuple[str, str]] = []
            if call := next(growth.possible(anchor(self._editor, self._target, node), self._target, reasons), None):
                grown = growth.grown_forwards(self._editor, call, self._target)
                if waits and waits(grown.call.region):
                    waiting.append(node)
                    continue
                grown = growth.grown_backwards(grown, self._target)
                try:
                    check_profit(grown.call, self._target)
                    emitting.emit(self._editor, grown.call)
                    refusals = [(f"{step} with the {what}", reason) for step, reason in grown.refusals]
                except NotFusable as reason:
                    refusals = [(what, str(reason))]
            elif reasons:
                refusals = [(what, reasons[0])]
            if what and refusals:
                self.misses[node] = [_report.NearMiss(*each, module_of(node)) for each in refusals]
        return waiting


def _is_added_to(region: Region) -> bool:
    *_, y = region.y.later()
    return region.kind == "rms_norm" and name_of(sole_user(y.node)) == "add"


def calls_in(module: GraphModule) -> Iterator[tuple[Node, str, dict[str, object]]]:
    """Each call's node, op and arguments, with fake tensors."""
    for node in module.graph.nodes:
        if (name := name_of(node)) not in FUSED_CALLS:
            continue
        for signature, tensors, numbers in [node.args] if name == "fusejit::run" else parts_of(*node.args[:3]):
            yield node, *_signature.decode(signature, [fake(each) for each in tensors], numbers)


def _create_ops(module: GraphModule) -> None:
    """Compiles them side by side. The graph's first run would do that one by one."""
    entries = {}
    for _, kind, arguments in calls_in(module):
        x, k = arguments["x"], arguments.get("k")
        assert isinstance(x, torch.Tensor)
        if all(seen := [size_seen(size) for size in x.shape]):
            heads = {"kv_heads": size_seen(k.shape[-2])} if isinstance(k, torch.Tensor) else {}
            entry = _calls.entry_of(kind, heads | arguments, seen)
            entries[to_json(entry), x.device.index] = entry
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda key: Op(entries[key], device=key[1] or 0), entries))


def fuse(module: GraphModule, target: Target) -> bool:
    """Rewrites an inference graph in place. Returns whether it now calls fusejit."""
    values = [node.meta["val"] for node in module.graph.nodes if node.op == "placeholder" and is_tensor(node)]
    if not any(value.device.type == _torch_state.GPU for value in values):
        _report.note_unfused("none of its inputs is on an NVIDIA GPU")
        return False
    fuser, unchanged = _Fuser(module, target), copy.deepcopy(module.graph)
    try:
        fuser.run()
        module.graph.lint()
    except Exception as error:  # graphs are too varied for a fault here to stop a model that PyTorch can run
        module.graph, reason = unchanged, f"the fuser failed on it, which is a fault in fusejit: {error!r}"
        warnings.warn(f"a graph was left unfused, since {reason}", stacklevel=1)
        fuser.misses = {next(iter(unchanged.nodes)): [_report.NearMiss("graph", reason, "")]}
    module.recompile()
    _create_ops(module)
    fused = [_report.FusedCall.of(kind, arguments, module_of(node)) for node, kind, arguments in calls_in(module)]
    _report.note(fused, [miss for misses in fuser.misses.values() for miss in misses])
    return bool(fused)
