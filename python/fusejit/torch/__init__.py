"""PyTorch modules, patch(), generate(), narrow(), the back ends' report, and the custom ops of exported programs."""

from fusejit.torch import _stored_names  # noqa: F401
from fusejit.torch._compile.backends import meet_inductor
from fusejit.torch._compile.report import FusedCall, FusionReport, NearMiss, fusion_report
from fusejit.torch._generate.entry import generate
from fusejit.torch._narrow.layer import NarrowLinear
from fusejit.torch._narrow.models import narrow
from fusejit.torch._ops.custom_op import trace_hooks
from fusejit.torch._patch.models import PatchReport, patch, unpatch
from fusejit.torch._patch.modules import GroupNorm, LayerNorm, RMSNorm
from fusejit.torch._patch.usage import Usage, usage

trace_hooks.append(meet_inductor)  # Inductor traces each op before lowering it

__all__ = [
    "FusedCall",
    "FusionReport",
    "GroupNorm",
    "LayerNorm",
    "NarrowLinear",
    "NearMiss",
    "PatchReport",
    "RMSNorm",
    "Usage",
    "fusion_report",
    "generate",
    "narrow",
    "patch",
    "unpatch",
    "usage",
]
