"""Fused kernels for NVIDIA GPUs: norms, gates, quantizers and the ops of decode. Importing this touches no CUDA."""

from fusejit import _functions, _native
from fusejit._functions import *  # noqa: F403
from fusejit._native import ArgumentError, CacheError, CompileError, ConfigError, DriverError, Error
from fusejit._op import Op
from fusejit._runtime import Counters, Deployment, PrewarmReport, Runtime, counters, load, prewarm

__version__ = _native.version

__all__ = [
    "ArgumentError",
    "CacheError",
    "CompileError",
    "ConfigError",
    "Counters",
    "Deployment",
    "DriverError",
    "Error",
    "Op",
    "PrewarmReport",
    "Runtime",
    "counters",
    "load",
    "prewarm",
]
__all__ += _functions.__all__
