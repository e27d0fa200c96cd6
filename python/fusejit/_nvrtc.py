"""NVRTC in NVIDIA's wheels."""

import os
import sys
from pathlib import Path

from fusejit import _native

_BY_MAJOR_VERSION = {13: "nvidia/cu13/lib/libnvrtc.so.13", 12: "nvidia/cuda_nvrtc/lib/libnvrtc.so.12"}


def find_in_wheels() -> Path | None:
    """The newest whose code the driver runs, or else the oldest. Loads the driver only if there is a choice."""
    found: dict[int, Path] = {}
    for folder in sys.path:
        for major, name in _BY_MAJOR_VERSION.items():
            if os.path.isfile(path := Path(folder, name).absolute()):  # noqa: PTH113 - isfile() never raises
                found.setdefault(major, path)
    if not found:
        return None
    driver = _native.driver_major_version() if len(found) > 1 else None
    return found[max((major for major in found if driver is None or major <= driver), default=min(found))]
