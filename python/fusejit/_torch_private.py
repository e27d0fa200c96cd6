"""Looks up PyTorch's private names, any of which a later release may drop."""

import pkgutil
import warnings
from typing import Any

import torch

lacking: list[str] = []  # if it has any, patched modules and the back ends leave their work to PyTorch


def note_lack(name: str) -> None:
    """Only the first gives a warning."""
    lacking.append(name)
    if len(lacking) == 1:
        warnings.warn(
            f"PyTorch {torch.__version__} lacks something that fusejit uses ({name}), so models run as they would "
            "without fusejit; upgrade fusejit, or use a PyTorch that its manual lists",
            stacklevel=1,
        )


def find(path: str, stand_in: Any = None) -> Any:
    """`path` is "module:name". `stand_in` takes the place of what is not there."""
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        note_lack(path.replace(":", "."))
        return stand_in
