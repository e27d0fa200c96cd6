"""The keywords that each function takes. docs/ops.md says what they mean.

Those that decide how many tensors a call returns are kept apart, so that overloads can name them. A class whose name
starts with Any has them all, and one with Listed all but `outputs`.

A name that has several spellings, such as a dtype's or an activation's, is any str.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol, SupportsFloat, TypeAlias

from typing_extensions import NotRequired, TypedDict

class Array(Protocol):
    """A PyTorch tensor or a CuPy array."""

    @property
    def ndim(self) -> int: ...
    def __dlpack_device__(self) -> Any: ...

DType: TypeAlias = object  # a name, or a framework's dtype or scalar type
Number: TypeAlias = SupportsFloat
Keys: TypeAlias = Mapping[str, Any]
DynamicMode: TypeAlias = Literal["per_token", "per_group", "mx", "nvfp4"]
RopeStyle: TypeAlias = Literal["half", "interleaved"]

class StaticQuant(TypedDict):
    dtype: DType
    mode: Literal["static"]
    multiplier: NotRequired[Number | None]
    min: NotRequired[Number | None]
    max: NotRequired[Number | None]
    round: NotRequired[str | None]

class QuantKeys(TypedDict, total=False):
    round: str | None
    group_size: int | None
    scale_layout: str | None
    power_of_two: bool | None
    scale_rounding: str | None

class DynamicQuant(QuantKeys):
    dtype: DType
    mode: DynamicMode

class RopeKeys(TypedDict, total=False):
    head_dim: int | None
    dims: int | None
    offset: int | None
    table_dtype: DType

class _ResidualOut(TypedDict, total=False):
    residual_out: Array | Literal[False] | None

class _Outputs(TypedDict, total=False):
    outputs: Sequence[str] | None

class _Results(_ResidualOut, total=False):
    residual: Array | None
    quant: Keys | None

class _AnyOp(TypedDict, total=False):
    name: str | None
    launch: Keys | None
    pdl: bool | None
    y: Array | None
    weight_offset: Number | None

class _Pipeline(_AnyOp, total=False):
    input_bias: Array | None
    x_gate: Array | None
    residual_alpha: Number | None
    mod_scale: Array | None
    mod_shift: Array | None
    epilogue: Keys | None
    scalars: Mapping[str, Number | None] | None
    y_dtype: DType
    y_unquantized: Array | None
    scale: Array | None
    static_scale: Array | None
    amax_limit: Array | None
    multiplier: Number | None
    min: Number | None
    max: Number | None

class _Weight(TypedDict, total=False):
    weight: Array | None

class _Bias(TypedDict, total=False):
    bias: Array | None

class _Rows(TypedDict, total=False):
    per_head_params: bool | None
    row_counts: Array | None

class _Gate(TypedDict, total=False):
    gate: Array | None
    gate_limit: Number | None
    up_offset: Number | None

class _Rotation(TypedDict, total=False):
    rope: Keys | None
    cos: Array | None
    sin: Array | None
    positions: Array | None

class _Norm(_Pipeline, _Gate, total=False):
    activation: str | None
    round_before_weight: bool | None

class _Centering(TypedDict, total=False):
    mean: Array | None
    variance: Array | None

class _Averaging(_Norm, total=False):
    round_stats: bool | None
    rstd: Array | None

class _RowNorm(_Averaging, _Rows, _Rotation, total=False):
    axis: int | None
    begin_axis: int | None
    gate_before_norm: bool | None

class LayerNorm(_RowNorm, _Centering): ...

class RmsNorm(_RowNorm, _Bias, total=False):
    input_norm_weight: Array | None

class GroupNorm(_Averaging, _Centering): ...

class L2Norm(_Norm, _Weight, _Bias, _Rows, total=False):
    eps_mode: str | None
    gate_before_norm: bool | None
    norm: Array | None

class Activation(_Pipeline, _Weight, _Bias, _Rows, _Gate, total=False):
    gated: bool | None
    gate_layout: Literal["halves", "interleaved"] | None

class Add(_Pipeline, _Weight, _Bias, _Rows, _Rotation): ...
class Quantize(Add, QuantKeys): ...

class Rope(_Pipeline, _Weight, _Bias, _Rows, RopeKeys, total=False):
    positions: Array | None

class Qkv(_AnyOp, _Weight, _Rotation, total=False):
    k_weight: Array | None
    eps: Number | None
    round_before_weight: bool | None
    per_head_params: bool | None
    kv_heads: int | None
    slots: Array | None
    v_cache: Array | None
    cache_dtype: DType
    k_scale: Array | None
    v_scale: Array | None

class ListedLayerNorm(LayerNorm, _Results): ...
class ListedRmsNorm(RmsNorm, _Results): ...
class ListedGroupNorm(GroupNorm, _Results): ...
class ListedL2Norm(L2Norm, _Results): ...
class AnyLayerNorm(LayerNorm, _Results, _Outputs): ...
class AnyRmsNorm(RmsNorm, _Results, _Outputs): ...
class AnyGroupNorm(GroupNorm, _Results, _Outputs): ...
class AnyL2Norm(L2Norm, _Results, _Outputs): ...
class AnyActivation(Activation, _Results, _Outputs): ...
class AnyRope(Rope, _Results, _Outputs): ...

class AnyAdd(Add, _ResidualOut, _Outputs, total=False):
    quant: Keys | None

class AnyQuantize(Quantize, _ResidualOut, _Outputs, total=False):
    residual: Array | None
