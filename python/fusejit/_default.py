"""The native runtime behind Op and the functions."""

import functools
import threading

from fusejit import _native, _nvrtc

_lock = threading.Lock()
_runtime: _native.Runtime | None = None


@functools.cache
def choose_nvrtc() -> None:
    """Comes before any runtime is made. May load the driver, which importing the package must not."""
    if library := _nvrtc.find_in_wheels():
        _native.prefer_nvrtc(library)


def default_runtime() -> _native.Runtime:
    """Reads the environment on first use."""
    global _runtime
    with _lock:
        if _runtime is None:
            choose_nvrtc()
            _runtime = _native.Runtime(None, None, None, None, None)
        return _runtime
