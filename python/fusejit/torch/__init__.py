"""PyTorch modules, and the custom op through which torch.compile sees fusejit's functions."""

from fusejit._typed import (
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
from fusejit.torch import _custom_op  # noqa: F401 - an exported program needs the op registered
from fusejit.torch._modules import GroupNorm, LayerNorm, RMSNorm
from fusejit.torch._patch import PatchReport, patch, unpatch
from fusejit.torch._report import FusedCall, FusionReport, NearMiss, fusion_report
from fusejit.torch._usage import Usage, usage

__all__ = [
    "FusedCall",
    "FusionReport",
    "GroupNorm",
    "LayerNorm",
    "NearMiss",
    "PatchReport",
    "RMSNorm",
    "Usage",
    "activation",
    "add",
    "fusion_report",
    "gelu",
    "group_norm",
    "l2_norm",
    "layer_norm",
    "patch",
    "qkv",
    "quantize",
    "relu",
    "rms_norm",
    "rope",
    "silu",
    "unpatch",
    "usage",
]
