"""The order of the fuser's passes."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import TypeAlias

from torch.fx import Graph, Node

from fusejit.torch._compile import report
from fusejit.torch._compile.fuser import (
    anchors,
    consumers,
    copies,
    emitting,
    growth,
    joins,
    normalize,
    pairing,
    peaks,
    pointwise,
    repeats,
)
from fusejit.torch._compile.fuser.decode import around_products, attention, cache_writes, products, small_steps
from fusejit.torch._compile.fuser.decode.products import PRODUCTS
from fusejit.torch._compile.fuser.editor import IS_SMALL, Editor
from fusejit.torch._compile.fuser.executor import Executor
from fusejit.torch._compile.fuser.mixtures import products as expert_products
from fusejit.torch._compile.fuser.mixtures import routing, sums
from fusejit.torch._compile.fuser.profit import check_profit
from fusejit.torch._compile.fuser.region import Region
from fusejit.torch._compile.graph.effects import drop_implied_dependencies
from fusejit.torch._compile.graph.nodes import COPIES, LEFT_OUT, NotFusable, kind_of, module_of, name_of, sole_user
from fusejit.torch._compile.patterns.attention import KERNELS

_Anchor: TypeAlias = Callable[[Editor, Node], Iterator[Region]]

SHARING = "the sharing of repeated steps"  # which can be left out as an anchor's call can
POINTWISE = "all calls of pointwise"  # likewise


class Fuser:
    """One attempt on one graph. `left_out` names anchors that get no call, and copies that no call reads past."""

    def __init__(self, graph: Graph, executor: Executor, left_out: Collection[str] = ()) -> None:
        normalize.name_integer_products(graph)
        self._editor, self._left_out = Editor(graph, executor, left_out), left_out
        for node in graph.nodes:
            node.meta |= {LEFT_OUT: True} if node.name in left_out and name_of(node) in COPIES else {}
        self._faulty: set[Node] = set()
        self.misses: dict[Node, list[report.NearMiss]] = {}

    def _nodes(self, *, backwards: bool = False) -> Iterator[Node]:
        """Less any that are erased on the way, and those that prepare a call's parameters."""
        nodes = list(self._editor.graph.nodes)[:: -1 if backwards else 1]
        return (
            node for node in nodes if node.op == "call_function" and not node._erased and not node.meta.get(IS_SMALL)
        )

    def run(self) -> None:
        editor = self._editor
        drop_implied_dependencies(editor.graph)
        normalize.compute_sizes(editor, self._nodes())
        repeats.drop_idle_steps(editor, self._nodes())
        self._try_all("", peaks.from_both_bounds, self._named("maximum"))
        if SHARING not in self._left_out:
            repeats.share_repeats(editor, self._nodes())
        repeats.share_views(editor, self._nodes())
        biased = normalize.split_convolution_biases(editor, self._nodes())
        rows = peaks.split_by_rows(editor, self._nodes())
        self._try_all("", copies.straighten_stream, self._nodes())
        self._try_all("attention", attention.call_attention, self._named("bmm", *KERNELS))
        self._call_mixtures()
        self._try_all("product", products.adopt_call, self._calls("linear"))
        self._try_all("product", products.call_linear, (each for each in self._nodes() if each.target in PRODUCTS))
        self._try_all("", copies.drop_for_attention, self._named("clone"))
        self._try_all("", copies.drop_repeated_heads, self._named(*KERNELS))
        for cat in self._named("cat"):
            with self._trying("", cat):
                self._rotate_parts(cat)
        # The first of two norms around an add waits, in case the second takes it.
        waiting = self._fuse_all("norm", anchors.norm, self._nodes(), waits=_is_added_to)
        self._fuse_all("norm", anchors.norm, (node for node in waiting if not node._erased))
        self._fuse_all("rotation", anchors.rotation, self._nodes(backwards=True))  # the outermost concatenation first
        refused = set(self.misses)
        self._fuse_all("activation", anchors.activation, self._nodes())
        self._fuse_all("quantizer", anchors.quantizer, self._nodes())
        refused = {node for node in self.misses.keys() - refused - self._faulty if not node._erased}
        self._fuse_all("", anchors.row_peak, self._named("amax"))
        peaks.rejoin_rows(editor, rows)
        self._try_all("weighted sum with the next call", sums.join_next, self._calls("add"))
        self._try_all("", joins.join_results, self._named("cat"))
        if any(self._calls("linear", "attention")):
            self._finish_decode_step()
        for first, second in pairing.pairs_of_heads(self._nodes()):
            with self._trying("", second):
                pairing.merge(editor, first, second)
        editor.erase(self._nodes())
        if not editor.executor.fuses_the_rest:  # Inductor does these itself
            repeats.drop_idle_steps(editor, self._nodes())
            copies.drop_for_convolutions(editor, self._nodes())
            self._try_all("", peaks.reduce_in_one_read, self._named("amax"))
            if POINTWISE not in self._left_out:
                self._call_pointwise()
        normalize.rejoin_convolution_biases(editor, biased)
        editor.erase(self._nodes())
        for anchor in [node for node in refused if node._erased]:  # an expression has taken it after all
            del self.misses[anchor]

    def _call_pointwise(self) -> None:
        editor = self._editor
        for node in self._nodes(backwards=True):
            with self._trying("", node):
                editor.anchor += " by pointwise"  # which may fit in memory where another call for this node did not
                if name_of(node) == "cat":
                    with contextlib.suppress(NotFusable):
                        joins.join_results(editor, node, takes_chains=True)
                if not node._erased:
                    pointwise.call_pointwise(editor, node)

    def _call_mixtures(self) -> None:
        self._try_all("router", routing.call_route, self._named("topk"))
        self._try_all("experts", expert_products.call_batched_experts, self._named("bmm"))
        self._try_all("experts", expert_products.unsort_experts, self._named("index", "index_put", "index_copy"))
        self._try_all("weighted sum", sums.call_combining, self._named("sum"))
        self._try_all("weighted sum with the product", sums.join_product, self._calls("add"))
        self._try_all("", sums.take_first_of_two_addends, self._calls("add"))

    def _finish_decode_step(self) -> None:
        editor = self._editor
        self._try_all("activation with the product", around_products.take_activation, self._calls("activation"))
        for calls in around_products.siblings(editor, self._calls("linear")):
            with self._trying("", calls[0]):
                around_products.join(editor, calls)
        self._try_all("norm with the product", around_products.take_norm, self._calls("rms_norm", "layer_norm"))
        with self._trying("", self._editor.graph.find_nodes(op="output")[0]):
            small_steps.count_together(editor)
        self._try_all("", small_steps.drop_identities, self._nodes())
        self._try_all("", small_steps.multiply_positions, self._nodes())
        self._try_all("write into a cache", cache_writes.take_writes, self._calls("attention"))
        if not editor.executor.fuses_the_rest:
            self._try_all("", small_steps.gather_rows, self._named("embedding"))
            self._try_all("", small_steps.halve_table, self._named("slice"))
            self._try_all("", small_steps.read_tables_unrounded, self._nodes())
        around_products.mark_constant_weights(editor, editor.graph.nodes)

    def _named(self, *names: str) -> Iterator[Node]:
        return (node for node in self._nodes() if name_of(node) in names)

    def _calls(self, *kinds: str) -> Iterator[Node]:
        return (node for node in self._nodes() if kind_of(node) in kinds)

    def _try_all(self, what: str, change: Callable[[Editor, Node], None], nodes: Iterable[Node]) -> None:
        for node in nodes:
            with self._trying(what, node):
                change(self._editor, node)

    @contextlib.contextmanager
    def _trying(self, what: str, anchor: Node) -> Iterator[None]:
        """A refusal or a fault costs this one call. A refusal is reported only under a name, which is `what`."""
        self._editor.anchor = anchor.name
        try:
            yield
        except NotFusable as reason:
            self._note(anchor, [(what, str(reason))] if what else [])
        except Exception as error:  # graphs are too varied for a fault here to stop a model that PyTorch can run
            self._faulty.add(anchor)
            self._note(anchor, [(what or "step", report.warn_of_fault("part of a graph", error))])
        self._editor.erase_leftovers()

    def _note(self, anchor: Node, refusals: list[tuple[str, str]]) -> None:
        steps: dict[str, str] = {}  # the first for each reason
        for step, reason in refusals:
            steps.setdefault(reason, step)
        if steps:
            self.misses[anchor] = [report.NearMiss(step, reason, module_of(anchor)) for reason, step in steps.items()]

    def _rotate_parts(self, cat: Node) -> None:
        editor = self._editor
        if joins.joins_norms(cat) and (
            call := next(growth.possible(anchors.rotation_after(editor, cat), editor, []), None)
        ):
            stored = next(growth.possible(consumers.store(call.region), editor, []), call)
            joins.rotate_before_joining(editor, cat, stored)

    def _fuse_all(
        self, what: str, anchor: _Anchor, nodes: Iterable[Node], waits: Callable[[Region], bool] | None = None
    ) -> list[Node]:
        """Returns the nodes whose regions wait."""
        editor, waiting = self._editor, []
        for node in nodes:
            with self._trying(what, node):
                reasons: list[str] = []
                if call := next(growth.possible(anchor(editor, node), editor, reasons), None):
                    grown = growth.with_steps_of_norm(editor, call)
                    if waits and waits(grown.call.region):
                        waiting.append(node)
                        continue
                    grown = growth.grown_fully(grown, editor)
                    check_profit(grown.call, editor.executor)
                    emitting.emit(editor, grown.call)
                    self._note(node, [(f"{step} with the {what}", reason) for step, reason in grown.refusals if what])
                elif reasons:
                    raise NotFusable(reasons[0])
        return waiting


def _is_added_to(region: Region) -> bool:
    *_, y = region.y.later()
    return region.kind == "rms_norm" and name_of(sole_user(y.node)) == "add"
