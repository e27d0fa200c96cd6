"""The native runtime behind Op and the functions."""

import threading

from fusejit import _native, _nvrtc

_lock = threading.Lock()
_runtime: _native.Runtime | None = None

if library := _nvrtc.find_in_wheels():
    _native.prefer_nvrtc(library)


def default_runtime() -> _native.Runtime:
    """It reads the environment on first use."""
    global _runtime
    with _lock:
        if _runtime is None:
            _runtime = _native.Runtime(None, None, None, None, None)
        return _runtime
