"""The functions under their public types, which are in _typed.pyi.

A stub beside _functions.py itself would keep type checkers from reading that file.
"""

from fusejit._functions import (
    activation,
    add,
    gelu,
    group_norm,
    l2_norm,
    layer_norm,
    qkv,
    quantize,
    relu,
    rms_norm,
    rope,
    silu,
)

__all__ = [
    "activation",
    "add",
    "gelu",
    "group_norm",
    "l2_norm",
    "layer_norm",
    "qkv",
    "quantize",
    "relu",
    "rms_norm",
    "rope",
    "silu",
]
