"""NVRTC in NVIDIA's wheels."""

import os
import sys
from pathlib import Path

_NEWEST_FIRST = ("nvidia/cu13/lib/libnvrtc.so.13", "nvidia/cuda_nvrtc/lib/libnvrtc.so.12")


def find_in_wheels() -> Path | None:
    candidates = (Path(folder, name).absolute() for folder in sys.path for name in _NEWEST_FIRST)
    return next((path for path in candidates if os.path.isfile(path)), None)  # noqa: PTH113 - it never raises
