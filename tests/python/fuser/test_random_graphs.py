"""Random small graphs under both back ends, with static and dynamic shapes, against eager PyTorch."""

import pytest
import torch

from fusejit.torch import fusion_report

from support.eager_checks import Mismatch, assert_as_eager
from support.fuser_checks import compiled
from support.random_graphs import SIZES, RandomGraph

# Inductor's C++ takes seconds to compile, so without a GPU most of its graphs run op by op. See the fixtures.
THROUGH_INDUCTOR = 20  # one graph in so many
PLAIN = {"fusejit": "inductor", "fusejit_eager": "aot_eager"}


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        first = metafunc.config.getoption("first_graph")
        metafunc.parametrize("seed", range(first, first + metafunc.config.getoption("graphs")))


def check(graph, backend, device, *, dynamic, memory):
    """Returns the number of graphs that were compiled."""
    function, counters = graph.function(), torch._dynamo.utils.counters
    call = compiled(function, backend, dynamic=dynamic, fullgraph=False)
    counters.clear()
    for sizes in SIZES if dynamic else SIZES[:1]:
        assert_as_eager(call, function, graph.inputs(device, sizes), memory=memory)
    return counters["stats"]["unique_graphs"]


def test_a_random_graph_computes_what_eager_pytorch_does(seed, request, monkeypatch, record_property):
    backend, dynamic = ("fusejit_eager", "fusejit")[seed % 2], seed // 2 % 3 == 0
    is_real = backend == "fusejit_eager" or seed % THROUGH_INDUCTOR == 1
    device = request.getfixturevalue("inductor_device" if is_real else "fuser_device")
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # on some CPUs, its products copy their operands
    if seed % 4 == 1:  # so that calls also stand where Inductor's own kernels would be quicker
        monkeypatch.setattr("fusejit.torch._compile.fuser.passes.check_profit", lambda *_: None)
    graph, settings = RandomGraph(seed), {"dynamic": dynamic, "memory": is_real or device != "cpu"}
    print(f"{backend}, {settings}\n{graph}")
    try:
        with fusion_report() as report, torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            compiles = check(graph, backend, device, **settings)
    except Exception as ours:
        print(report)
        with pytest.raises(type(ours)) as theirs:  # or the fault is fusejit's
            check(graph, PLAIN[backend], device, **settings)
        is_excused = "fusejit" not in str(ours).replace(backend, "") and not (
            backend == "fusejit_eager" and getattr(ours, "aspect", "") == "memory"
        )
        if not is_excused or (isinstance(ours, Mismatch) and ours.aspect != theirs.value.aspect):
            raise
        pytest.xfail(f"{PLAIN[backend]} does so too: {str(theirs.value)[:100]}")
    record_property("fused", len(report.fused))
    if compiles > 1:
        assert compiles <= check(graph, PLAIN[backend], device, dynamic=dynamic, memory=False)


def test_the_random_graphs_have_something_to_fuse(fuser_device):
    with fusion_report() as report, torch.no_grad():
        for graph in map(RandomGraph, range(12)):
            compiled(graph.function(), "fusejit_eager")(*graph.inputs(fuser_device))
    assert len(report.fused) >= 12, report
