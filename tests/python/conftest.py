"""The tests run against an installed package. Without a GPU, the C++ tests' fake driver and emulator stand in."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from capsules import claim_gpu

import fusejit._pytorch
import fusejit.torch

CHECKOUT = Path(__file__).parents[2]
FAKES = CHECKOUT / "build" / "tests"
KEPT_VARIABLES = ("FUSEJIT_NVRTC", "FUSEJIT_RECORD")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs an NVIDIA GPU")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    for name in [name for name in os.environ if name.startswith("FUSEJIT_") and name not in KEPT_VARIABLES]:
        del os.environ[name]
    os.environ["FUSEJIT_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def fake_driver(monkeypatch):
    if torch.cuda.is_available():
        pytest.skip("the fake driver cannot stand beside a real one")
    ctypes.CDLL(str(FAKES / "fake_driver" / "libcuda.so.1"))
    monkeypatch.setenv("FUSEJIT_NVRTC", str(FAKES / "libfake_nvrtc.so"))


def forget_launches():
    fusejit._frameworks.pytorch.cache_clear()
    fusejit._frameworks.by_tensor_type.clear()
    fusejit.torch._eager.forget_plans()


@pytest.fixture
def through_capsules(monkeypatch):
    """PyTorch's tensors cross as they do in releases without DLPack's C interface."""
    monkeypatch.setattr(fusejit._pytorch.PyTorch, "exchange_api", lambda self: None)
    forget_launches()
    yield fusejit._pytorch.PyTorch
    forget_launches()


@pytest.fixture
def device(request, monkeypatch):
    """Where tensors reach the kernels: on the GPU, or else on the CPU, where the emulator runs emulated.json's ops."""
    torch.manual_seed(0)
    if torch.cuda.is_available():
        return "cuda"
    request.getfixturevalue("fake_driver")
    ctypes.CDLL(str(FAKES / "libpython_emulator.so"))
    adapter = request.getfixturevalue("through_capsules")
    to_capsule = adapter.to_capsule
    monkeypatch.setattr(
        adapter, "to_capsule", lambda self, x: claim_gpu(to_capsule(self, x)) if x.is_cpu else to_capsule(self, x)
    )
    monkeypatch.setattr(adapter, "stream", lambda self, gpu: 0)
    monkeypatch.setattr(fusejit._torch_state, "GPU", "cpu")
    return "cpu"


@pytest.fixture(scope="session")
def process_group():
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    yield torch.distributed.group.WORLD
    torch.distributed.destroy_process_group()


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
