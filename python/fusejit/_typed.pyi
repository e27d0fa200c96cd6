"""The functions' types. A result has the type of x.

Each function's last overload is for calls whose number of results a checker cannot know, such as one whose `quant` is
a variable. It still checks the arguments.
"""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, TypeVar, overload

from typing_extensions import Unpack

from fusejit import _keywords as keys
from fusejit._keywords import Array, DynamicQuant, Number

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

_T = TypeVar("_T", bound=Array)
_Optional: TypeAlias = Array | None
_Static: TypeAlias = keys.StaticQuant | None

@overload
def layer_norm(
    x: _T,
    weight: _Optional = None,
    bias: _Optional = None,
    eps: Number | None = 1e-5,
    *,
    quant: _Static = None,
    **more: Unpack[keys.LayerNorm],
) -> _T: ...
@overload
def layer_norm(
    x: _T,
    weight: _Optional = None,
    bias: _Optional = None,
    eps: Number | None = 1e-5,
    *,
    residual: Array,
    residual_out: _Optional = None,
    quant: _Static = None,
    **more: Unpack[keys.LayerNorm],
) -> tuple[_T, _T]: ...
@overload
def layer_norm(
    x: _T,
    weight: _Optional = None,
    bias: _Optional = None,
    eps: Number | None = 1e-5,
    *,
    quant: DynamicQuant,
    **more: Unpack[keys.LayerNorm],
) -> tuple[_T, _T]: ...
@overload
def layer_norm(
    x: _T,
    weight: _Optional = None,
    bias: _Optional = None,
    eps: Number | None = 1e-5,
    *,
    residual: Array,
    residual_out: _Optional = None,
    quant: DynamicQuant,
    **more: Unpack[keys.LayerNorm],
) -> tuple[_T, _T, _T]: ...
@overload
def layer_norm(
    x: _T,
    weight: _Optional = None,
    bias: _Optional = None,
    eps: Number | None = 1e-5,
    *,
    outputs: Sequence[str],
    **more: Unpack[keys.ListedLayerNorm],
) -> tuple[_T, ...]: ...
@overload
def layer_norm(
    x: Array,
    weight: _Optional = None,
    bias: _Optional = None,
    eps: Number | None = 1e-5,
    **more: Unpack[keys.AnyLayerNorm],
) -> Any: ...
@overload
def rms_norm(
    x: _T, weight: _Optional = None, eps: Number | None = 1e-6, *, quant: _Static = None, **more: Unpack[keys.RmsNorm]
) -> _T: ...
@overload
def rms_norm(
    x: _T,
    weight: _Optional = None,
    eps: Number | None = 1e-6,
    *,
    residual: Array,
    residual_out: _Optional = None,
    quant: _Static = None,
    **more: Unpack[keys.RmsNorm],
) -> tuple[_T, _T]: ...
@overload
def rms_norm(
    x: _T, weight: _Optional = None, eps: Number | None = 1e-6, *, quant: DynamicQuant, **more: Unpack[keys.RmsNorm]
) -> tuple[_T, _T]: ...
@overload
def rms_norm(
    x: _T,
    weight: _Optional = None,
    eps: Number | None = 1e-6,
    *,
    residual: Array,
    residual_out: _Optional = None,
    quant: DynamicQuant,
    **more: Unpack[keys.RmsNorm],
) -> tuple[_T, _T, _T]: ...
@overload
def rms_norm(
    x: _T,
    weight: _Optional = None,
    eps: Number | None = 1e-6,
    *,
    outputs: Sequence[str],
    **more: Unpack[keys.ListedRmsNorm],
) -> tuple[_T, ...]: ...
@overload
def rms_norm(x: Array, weight: _Optional = None, eps: Number | None = 1e-6, **more: Unpack[keys.AnyRmsNorm]) -> Any: ...
@overload
def group_norm(
    x: _T,
    groups: int,
    weight: _Optional = None,
    bias: _Optional = None,
    eps: Number | None = 1e-5,
    *,
    quant: _Static = None,
    **more: Unpack[keys.GroupNorm],
) -> _T: ...
@overload
def group_norm(
    x: _T,
    groups: int,
    weight: _Optional = None,
    bias: _Optional = None,
    eps: Number | None = 1e-5,
    *,
    residual: Array,
    residual_out: _Optional = None,
    quant: _Static = None,
    **more: Unpack[keys.GroupNorm],
) -> tuple[_T, _T]: ...
@overload
def group_norm(
    x: _T,
    groups: int,
    weight: _Optional = None,
    bias: _Optional = None,
    eps: Number | None = 1e-5,
    *,
    outputs: Sequence[str],
    **more: Unpack[keys.ListedGroupNorm],
) -> tuple[_T, ...]: ...
@overload
def group_norm(
    x: Array,
    groups: int,
    weight: _Optional = None,
    bias: _Optional = None,
    eps: Number | None = 1e-5,
    **more: Unpack[keys.AnyGroupNorm],
) -> Any: ...
@overload
def l2_norm(
    x: _T, axis: int = -1, eps: Number | None = 1e-10, *, quant: _Static = None, **more: Unpack[keys.L2Norm]
) -> _T: ...
@overload
def l2_norm(
    x: _T, axis: int = -1, eps: Number | None = 1e-10, *, quant: DynamicQuant, **more: Unpack[keys.L2Norm]
) -> tuple[_T, _T]: ...
@overload
def l2_norm(
    x: _T, axis: int = -1, eps: Number | None = 1e-10, *, outputs: Sequence[str], **more: Unpack[keys.ListedL2Norm]
) -> tuple[_T, ...]: ...
@overload
def l2_norm(x: Array, axis: int = -1, eps: Number | None = 1e-10, **more: Unpack[keys.AnyL2Norm]) -> Any: ...
@overload
def activation(x: _T, activation: str, *, quant: _Static = None, **more: Unpack[keys.Activation]) -> _T: ...
@overload
def activation(x: _T, activation: str, *, quant: DynamicQuant, **more: Unpack[keys.Activation]) -> tuple[_T, _T]: ...
@overload
def activation(x: Array, activation: str, **more: Unpack[keys.AnyActivation]) -> Any: ...
@overload
def gelu(x: _T, approximate: str = "none", *, quant: _Static = None, **more: Unpack[keys.Activation]) -> _T: ...
@overload
def gelu(
    x: _T, approximate: str = "none", *, quant: DynamicQuant, **more: Unpack[keys.Activation]
) -> tuple[_T, _T]: ...
@overload
def gelu(x: Array, approximate: str = "none", **more: Unpack[keys.AnyActivation]) -> Any: ...
@overload
def silu(x: _T, *, quant: _Static = None, **more: Unpack[keys.Activation]) -> _T: ...
@overload
def silu(x: _T, *, quant: DynamicQuant, **more: Unpack[keys.Activation]) -> tuple[_T, _T]: ...
@overload
def silu(x: Array, **more: Unpack[keys.AnyActivation]) -> Any: ...
@overload
def relu(x: _T, *, quant: _Static = None, **more: Unpack[keys.Activation]) -> _T: ...
@overload
def relu(x: _T, *, quant: DynamicQuant, **more: Unpack[keys.Activation]) -> tuple[_T, _T]: ...
@overload
def relu(x: Array, **more: Unpack[keys.AnyActivation]) -> Any: ...
@overload
def add(x: _T, residual: _Optional = None, *, quant: _Static = None, **more: Unpack[keys.Add]) -> _T: ...
@overload
def add(x: _T, residual: _Optional = None, *, quant: DynamicQuant, **more: Unpack[keys.Add]) -> tuple[_T, _T]: ...
@overload
def add(x: Array, residual: _Optional = None, **more: Unpack[keys.AnyAdd]) -> Any: ...
@overload
def rope(
    x: _T, cos: Array, sin: Array, style: keys.RopeStyle, *, quant: _Static = None, **more: Unpack[keys.Rope]
) -> _T: ...
@overload
def rope(
    x: _T, cos: Array, sin: Array, style: keys.RopeStyle, *, quant: DynamicQuant, **more: Unpack[keys.Rope]
) -> tuple[_T, _T]: ...
@overload
def rope(x: Array, cos: Array, sin: Array, style: keys.RopeStyle, **more: Unpack[keys.AnyRope]) -> Any: ...
@overload
def quantize(
    x: _T, dtype: keys.DType, mode: keys.DynamicMode = "per_token", **quant: Unpack[keys.Quantize]
) -> tuple[_T, _T]: ...
@overload
def quantize(x: _T, dtype: keys.DType, mode: Literal["static"], **quant: Unpack[keys.Quantize]) -> _T: ...
@overload
def quantize(x: Array, dtype: keys.DType, mode: str = "per_token", **quant: Unpack[keys.AnyQuantize]) -> Any: ...
@overload
def qkv(
    x: _T, k: Array, v: _Optional = None, *, k_cache: None = None, k_out: _Optional = None, **more: Unpack[keys.Qkv]
) -> tuple[_T, _T]: ...
@overload
def qkv(
    x: _T, k: Array, v: _Optional = None, *, k_cache: Array, k_out: None = None, **more: Unpack[keys.Qkv]
) -> _T: ...
@overload
def qkv(
    x: _T, k: Array, v: _Optional = None, *, k_cache: _Optional, k_out: Array, **more: Unpack[keys.Qkv]
) -> tuple[_T, _T]: ...
@overload
def qkv(
    x: Array,
    k: Array,
    v: _Optional = None,
    *,
    k_cache: _Optional = None,
    k_out: _Optional = None,
    outputs: Sequence[str] | None = None,
    **more: Unpack[keys.Qkv],
) -> Any: ...
