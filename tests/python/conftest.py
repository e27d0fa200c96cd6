"""The tests run against an installed package. Without a GPU, the C++ tests' fake driver and emulator stand in."""

import contextlib
import gc
import os
import socket
import statistics
import subprocess
import sys

import pytest
import torch
from functorch.compile import make_boxed_func

import fusejit._interop.pytorch
import fusejit.torch
import fusejit.torch._compile.eager

from support import stand_ins
from support.green_contexts import green_context

KEPT_VARIABLES = ("FUSEJIT_NVRTC", "FUSEJIT_RECORD")


def pytest_addoption(parser):
    parser.addoption("--inductor", action="store_true", help="without a GPU, still have Inductor compile its kernels")
    parser.addoption("--graphs", type=int, default=60, help="how many random graphs to try")
    parser.addoption("--first-graph", type=int, default=0, help="the seed of the first random graph")
    parser.addoption("--model-classes", metavar="PATTERN", nargs="?", const="*", help="try every such model class")
    parser.addoption("--sms", type=int, help="run each test in a green context with so many SMs")
    parser.addoption(
        "--pretrained", metavar="FOLDER", nargs="?", const="", help="test models from a hub, or from FOLDER"
    )


def pytest_configure(config):
    gc.set_threshold(200_000)  # tracing makes so many objects that collecting them as usual takes a good part of a run
    config.addinivalue_line("markers", "gpu: needs an NVIDIA GPU")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")


def pytest_terminal_summary(terminalreporter):
    reports = [each for outcome in ("passed", "xfailed") for each in terminalreporter.stats.get(outcome, ())]
    if shares := [value for each in reports for key, value in each.user_properties if key == "fused share"]:
        median = statistics.median(shares)
        terminalreporter.write_line(f"of {len(shares)} models' bytes between products, a median {median:.1%} are fused")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    for name in [name for name in os.environ if name.startswith("FUSEJIT_") and name not in KEPT_VARIABLES]:
        del os.environ[name]
    os.environ["FUSEJIT_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(tmp_path_factory.mktemp("inductor"))


@pytest.fixture(autouse=True)
def part_of_gpu(request):
    sms = request.config.getoption("sms")
    with green_context(sms) if sms else contextlib.nullcontext():
        yield


@pytest.fixture
def fake_driver(monkeypatch):
    if torch.cuda.is_available():
        pytest.skip("the fake driver cannot stand beside a real one")
    stand_ins.use_fake_driver(monkeypatch)


def forget_launches():
    fusejit._interop.lookup.pytorch.cache_clear()
    fusejit._interop.lookup.by_tensor_type.clear()
    fusejit.torch._patch.eager.forget_setups()


@pytest.fixture
def through_capsules(monkeypatch):
    stand_ins.use_capsules(monkeypatch)
    forget_launches()
    yield fusejit._interop.pytorch.PyTorch
    forget_launches()


@pytest.fixture
def device(request, monkeypatch):
    """Where tensors reach the kernels: on the GPU, or else on the CPU, where the emulator runs emulated.json's ops."""
    torch.manual_seed(0)
    if torch.cuda.is_available():
        return "cuda"
    request.getfixturevalue("fake_driver")
    request.getfixturevalue("through_capsules")
    stand_ins.use_emulator(monkeypatch)
    return "cpu"


@pytest.fixture
def inductor_device(device, monkeypatch):
    """As `device`. Without a GPU, a compiled graph's calls get their values from the PyTorch reference."""
    if device == "cpu":
        stand_ins.use_reference_sites(monkeypatch)
    # Whether Inductor pads a matrix product follows from a timing, and changes what is worth fusing before it.
    # Its own kernels for the CPU compile several times faster without vector instructions.
    with torch._inductor.config.patch({"shape_padding": False, "cpp.vec_isa_ok": False}):
        yield device


@pytest.fixture
def fuser_device(inductor_device, monkeypatch, request):
    """As `inductor_device`. Without a GPU, Inductor's graph runs op by op, which saves seconds of compiling C++."""

    def run_as_it_is(graph, inputs, **_):
        from torch._inductor import decomposition, lowering

        undecomposed = decomposition.select_decomp_table().keys() - lowering.lowerings.keys()
        assert not [node for node in graph.graph.nodes if node.target in undecomposed], "Inductor would refuse these"
        fusejit.torch._compile.eager.call_sites(graph)
        graph.recompile()
        return make_boxed_func(graph.forward)

    if inductor_device != "cpu" or request.config.getoption("inductor"):
        yield inductor_device
        return
    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx_inner", run_as_it_is)
    with torch._inductor.config.patch(fx_graph_cache=False), torch._functorch.config.patch(enable_autograd_cache=False):
        yield inductor_device


@pytest.fixture
def any_vocabulary(inductor_device, monkeypatch):
    """For greedy search. The emulator has sample for one vocabulary, so without a GPU PyTorch's argmax stands in."""
    if inductor_device == "cpu":
        monkeypatch.setattr("fusejit._functions.sample", lambda x, _, y, temperature: torch.argmax(x, -1, out=y))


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


@pytest.fixture
def torchrun(python):
    """As `python`, in so many ranks, which meet on the loopback interface."""

    def run(ranks, *arguments, **variables):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        flags = (f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={port}")
        return python("-m", "torch.distributed.run", *flags, *arguments, GLOO_SOCKET_IFNAME="lo", **variables)

    return run
