"""One way in which a library computes a case, and the form by which a library lists the cases that it offers."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from benchmarks.kernels.case import Case
from torch_reference.pipeline import Tensors

Launch: TypeAlias = Callable[[Tensors], Tensors]

ON_THE_SLICE = "in place, on only the values that turn"
# Keys that any way heeds, or that do not change the result.
_COMMON_KEYS = {"name", "op", "dtype", "shape", "inputs", "outputs", "activation", "groups", "layout", "kv_heads"}
_ROPE_INPUTS = {"cos", "sin", "positions"}


class Way(NamedTuple):
    launch: Launch
    label: str = ""  # says what runs, where that is a chain of kernels or not the plain call
    in_place: bool = False  # whether the launch overwrites an input other than a cache
    extra_inputs: Launch = lambda inputs: {}  # untimed: what a model builds once for all layers, such as a table
    comparable: bool = True  # false if the launch leaves a part of the case's bytes alone


def form_of(case: Case) -> str:
    """The op, its activation, its further keys and its inputs, as in "rms_norm weight_offset residual weight".

    Every key that changes the result shows here, so a library that lists the forms it offers is asked for no other.
    """
    words = [case.entry["op"], case.entry.get("activation"), "channels_last" if case.channels_last else None]
    inputs = set(case.entry.get("inputs", ())) - _ROPE_INPUTS
    return " ".join([*filter(None, words), *sorted(case.entry.keys() - _COMMON_KEYS), *sorted(inputs)])
