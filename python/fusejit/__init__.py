"""Fused norm, activation and quantization kernels for NVIDIA GPUs. Importing this does not touch CUDA."""

from fusejit import _native
from fusejit._native import ArgumentError, CacheError, CompileError, ConfigError, DriverError, Error
from fusejit._op import Op
from fusejit._runtime import Counters, Deployment, PrewarmReport, Runtime, counters, load, prewarm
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
    "activation",
    "add",
    "counters",
    "gelu",
    "group_norm",
    "l2_norm",
    "layer_norm",
    "load",
    "prewarm",
    "qkv",
    "quantize",
    "relu",
    "rms_norm",
    "rope",
    "silu",
]
