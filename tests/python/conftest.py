"""The tests run against an installed package. Without a GPU, the C++ tests' fake driver and NVRTC stand in."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

CHECKOUT = Path(__file__).parents[2]
FAKES = CHECKOUT / "build" / "tests"


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs an NVIDIA GPU")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    for name in [name for name in os.environ if name.startswith("FUSEJIT_") and name != "FUSEJIT_NVRTC"]:
        del os.environ[name]
    os.environ["FUSEJIT_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def fake_driver(monkeypatch):
    if torch.cuda.is_available():
        pytest.skip("the fake driver cannot stand beside a real one")
    ctypes.CDLL(str(FAKES / "fake_driver" / "libcuda.so.1"))
    monkeypatch.setenv("FUSEJIT_NVRTC", str(FAKES / "libfake_nvrtc.so"))


@pytest.fixture
def python(tmp_path):
    """Runs Python in a new process, with these environment variables; None removes one. Returns its output."""

    def run(*arguments, **variables):
        environment = {name: str(value) for name, value in {**os.environ, **variables}.items() if value is not None}
        command = [sys.executable, *map(str, arguments)]
        result = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run
