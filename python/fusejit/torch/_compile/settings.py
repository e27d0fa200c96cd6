"""Makes constants of the floats that a kernel needs to know, such as a module's eps.

With dynamic=True every float is a symbol from the start, and no op can take one. Any other float stays a symbol, since
a constant costs a compile each time that it changes. This works on Dynamo's graph, so that PyTorch's caches, which are
asked before the fuser runs, see the constants.
"""

import contextlib
import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator

import torch
from torch.fx import GraphModule, Node, map_arg

from fusejit._interop.torch_private import CompileContext, LocalSource, TensorifyState, dynamo_config
from fusejit.torch._compile.graph.nodes import reachable

_NEAR = 8  # nodes
_STATISTICS = ("mean", "sum", "var", "var_mean")
_ROOTS = ("sqrt", "rsqrt", "pow")
_CURVES = ("sigmoid", "tanh", "erf")
_OF_ACTIVATIONS = (1.702, 0.044715, math.sqrt(2 / math.pi), math.sqrt(2), math.sqrt(0.5))

_first_values: dict[Hashable, float] = {}  # by the compiled code and the float's source


def forget_values() -> None:
    _first_values.clear()


def _name_of(node: Node) -> str:
    """Of the function or the method."""
    return str(getattr(node.target, "__name__", node.target)).strip("_") if node.op.startswith("call") else ""


def _is_near(node: Node, names: Collection[str], neighbours: Callable[[Node], Iterable[Node]]) -> bool:
    return any(_name_of(each) in names for each in reachable(node, lambda each: list(neighbours(each)), _NEAR))


def _is_needed(value: float, use: Node) -> bool:
    """Whether the float is an eps, an activation's constant, or the factor after an L2 norm."""
    if _name_of(use) in ("add", "iadd"):
        follows_statistic = _is_near(use, _STATISTICS, lambda node: node.all_input_nodes)
        return follows_statistic and _is_near(use, _ROOTS, lambda node: node.users)
    if any(math.isclose(value, each, rel_tol=1e-6) for each in _OF_ACTIVATIONS):
        return _is_near(use, _CURVES, lambda node: node.users)
    return _name_of(use) == "mul" and any(_name_of(each) == "normalize" for each in use.all_input_nodes)


def _settings_in(module: GraphModule) -> Iterable[tuple[object, Node]]:
    """The source and the node of each symbolic float that is no argument of the call."""
    for node in module.graph.find_nodes(op="placeholder"):
        root = source = getattr(node.meta.get("grapharg"), "source", None)
        while type(root).__name__.endswith("GetItemSource"):  # as in *args
            root = root.base  # type: ignore[union-attr]
        if getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False) and not isinstance(root, LocalSource):
            yield from (
                (source, user) for user in node.users if isinstance(user.meta.get("example_value"), torch.SymFloat)
            )


@contextlib.contextmanager
def settings_fixed(module: GraphModule) -> Iterator[None]:
    """Around the compile of the graph. A float that has changed stays a symbol, as it does without dynamic=True."""
    if dynamo_config.assume_static_by_default:
        yield
        return
    _fix_settings(module)
    yield
    # AOTAutograd has had Dynamo trace again with these floats as constants. Dynamo would do so from now on.
    TensorifyState.clear()


def _replace_by_constant(node: Node, value: float) -> None:
    for use in list(node.users):
        use.args, use.kwargs = map_arg((use.args, use.kwargs), lambda each: value if each is node else each)


def _fix_settings(module: GraphModule) -> None:
    code = getattr(CompileContext.current_compile_id(), "frame_id", None)
    for source, node in list(_settings_in(module)):
        symbol = node.meta["example_value"]
        value = float(symbol.node.hint)
        if (
            any(_is_needed(value, use) for use in node.users)
            and _first_values.setdefault((code, source), value) == value
        ):
            float(symbol)  # which guards on its value
            _replace_by_constant(node, value)
    module.recompile()
