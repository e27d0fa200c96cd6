"""Asks the library whether it would take a call, so that the fuser states none of its rules again."""

from collections.abc import Mapping
from typing import Any

from fusejit import _calls
from fusejit._native import ArgumentError, ConfigError, check_call
from fusejit.torch._compile.graph.nodes import NotFusable
from fusejit.torch._ops.rules import outlined


def check_with_library(kind: str, arguments: Mapping[str, Any]) -> None:
    """`arguments` are a function's, with fake tensors or outlines. Raises NotFusable for what a launch refuses."""
    arguments = outlined(arguments)
    try:
        check_call(_calls.entry_of(kind, arguments), _calls.outlines_of(arguments), _calls.numbers_of(arguments))
    except (ArgumentError, ConfigError) as error:
        raise NotFusable(f"no op takes it ({error})") from None
