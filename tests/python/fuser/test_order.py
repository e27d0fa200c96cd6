"""A call keeps its place: between the same effects, on the same stream, and after the same copies."""

import contextlib
import warnings

import pytest
import torch
from functorch.compile import make_boxed_func
from torch.fx import traceback
from torch.nn import functional

import fusejit
from fusejit.torch import fusion_report

from support.eager_checks import assert_as_eager
from support.fuser_cases import W, rms
from support.fuser_checks import compiled, each_backend, into_caches, steps_in
from support.reference_sites import real_site_but_for_pointwise

needs_annotations = pytest.mark.skipif(torch.__version__ < "2.11", reason="this PyTorch notes no stream on a node")
filled_by_others = []


@torch.library.custom_op("fusejit_tests::wait", mutates_args=())
def wait() -> None:
    """As after a wait for another stream, tensors have changed in a way that the graph does not show."""
    for tensor, values in filled_by_others:
        tensor.data.copy_(values)


wait.register_fake(lambda: None)
torch.fx.node.has_side_effect(torch.ops.fusejit_tests.wait.default)


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield
    filled_by_others.clear()


def after_the_wait(x, w, m):
    wait()
    return rms(x, w) @ m


def from_a_snapshot(x, w, m):
    snapshot = x.clone()
    wait()
    return rms(snapshot, w) @ m, snapshot


def on_both_sides(x, w, m):
    before = functional.silu(x)
    wait()
    return (before * functional.silu(x)) @ m


@each_backend
@pytest.mark.parametrize("function", [after_the_wait, from_a_snapshot, on_both_sides])
def test_a_call_reads_its_inputs_on_the_same_side_of_a_wait(function, backend, fuser_device):
    if backend == "fusejit" and fuser_device != "cpu":
        pytest.skip("Inductor orders its kernels by real events alone; the test with one covers it")
    x, w, m, later = (torch.randn(shape, device=fuser_device) for shape in ((8, W), W, (W, W), (8, W)))
    results = []
    with fusion_report() as report:
        for call in (compiled(function, backend), function):
            filled_by_others[:] = [(own := x.clone(), later)]
            results.append(call(own, w, m))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
    assert report.fused or function is not after_the_wait


def busy(stream):
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)


@pytest.mark.gpu
@needs_annotations
@each_backend
def test_a_call_waits_for_an_event(backend):
    def model(x, w, m):
        event.wait()
        return rms(x, w) @ m

    event, other = torch.Event(), torch.cuda.Stream()
    x, w, m, later = (torch.randn(shape, device="cuda") for shape in ((20, W), W, (W, W), (20, W)))
    call = compiled(model, backend)
    event.record()
    with fusion_report() as report:
        call(x, w, m)
    torch.cuda.synchronize()
    busy(other)
    with torch.cuda.stream(other):
        x.copy_(later)
        event.record()
    torch.testing.assert_close(call(x, w, m), rms(later, w) @ m, rtol=1e-4, atol=1e-4)
    assert steps_in(report) == {"rms_norm": 1}


@pytest.mark.gpu
@needs_annotations
@each_backend
def test_a_call_runs_on_the_stream_of_its_ops(backend):
    if backend == "fusejit" and torch.__version__ < "2.12":
        pytest.skip("this Inductor runs everything on one stream")

    def model(x, m):
        with side:
            return rms(x @ m) @ m

    side = torch.Stream()
    x, m, later = (torch.randn(shape, device="cuda") for shape in ((20, W), (W, W), (20, W)))
    call = compiled(model, backend)
    with fusion_report() as report:
        call(x, m)
    torch.cuda.synchronize()
    with side:
        torch.cuda._sleep(200_000_000)
        x.copy_(later)
    got = call(x, m)
    torch.cuda.synchronize()
    torch.testing.assert_close(got, rms(later @ m) @ m, rtol=1e-3, atol=1e-3)
    assert steps_in(report) == {"rms_norm": 1}


@needs_annotations
@pytest.mark.parametrize("annotation", [{"stream": 1}, {"mempool": 1, "mempool_device": 0}])
def test_new_nodes_get_the_stream_and_the_pool_of_their_ops(annotation, fuser_device, monkeypatch):
    def model(x, w, m, shift):
        h = x @ m
        with traceback.annotate(annotation):
            inside = rms(h, w.bfloat16()) * 2 * w @ m
            left_to_inductor = functional.layer_norm(inside.cos(), (W,)).sin()
            gate = functional.silu(h)
        return inside, left_to_inductor, (gate * shift) @ m

    def keep_graph(graph, *_, **__):
        graphs.append(graph.graph)
        return make_boxed_func(lambda *inputs: [None] * 3)

    graphs = []
    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx_inner", keep_graph)
    with fusion_report() as report:
        compiled(model, "fusejit")(
            *(torch.randn(shape, device=fuser_device) for shape in ((20, W), W, (W, W), (20, W)))
        )
    working = [node for node in graphs[0].nodes if getattr(node.target, "is_view", True) is False]
    outside = [str(node.target) for node in working if not annotation.items() <= node.meta.get("custom", {}).items()]
    assert outside == ["aten.mm.default", "aten.mul.Tensor", "aten.mm.default"]
    assert "silu_gate" not in steps_in(report)
    assert "a change of stream or memory pool" in str(report) or "quicker" in str(report)


@pytest.mark.skipif(torch.__version__ < "2.12", reason="this Inductor runs everything on one stream")
def test_inductor_allocates_an_output_on_the_stream_of_its_call(inductor_device, monkeypatch):
    from torch._inductor import scheduler

    def model(x, g, m):
        with traceback.annotate({"stream": 1}):
            return fusejit.rms_norm(x, g) @ m

    def keep_nodes(self):
        # Inductor changes the stream before any node but one that does no work.
        nodes.extend((type(each).__name__, each.node.get_stream_idx()) for each in self.nodes)
        raise NotImplementedError("the code needs a GPU")

    nodes = []
    monkeypatch.setattr(scheduler.Scheduler, "codegen", keep_nodes)
    with pytest.raises(Exception, match="the code needs a GPU"):
        compiled(model, "inductor")(*(torch.randn(shape, device=inductor_device) for shape in ((8, W), W, (W, W))))
    assert nodes == [("ExternKernelSchedulerNode", 1)] * 3


@needs_annotations
def test_without_inductor_each_op_runs_on_its_stream(fuser_device, monkeypatch):
    class Stream:
        def __enter__(self):
            entered.append(self)

        def __exit__(self, *_):
            pass

    def model(x, m):
        h = x @ m
        with traceback.annotate({"stream": 1}):
            return rms(h) @ m

    entered = []
    monkeypatch.setattr("torch._dynamo.graph_bytecode_inputs.get_external_object_by_index", lambda index: Stream())
    x, m = torch.randn(20, W, device=fuser_device), torch.randn(W, W, device=fuser_device)
    torch.testing.assert_close(compiled(model, "fusejit_eager")(x, m), model(x, m), rtol=1e-4, atol=1e-4)
    assert len(entered) == 3  # the call, its result's getitem, and the product


@each_backend
@pytest.mark.parametrize("then", [rms, lambda y: y], ids=["a norm", "nothing to fuse"])
def test_a_copy_that_aligns_a_tensor_stays(then, backend, inductor_device):
    def model(buffer, k):
        q = buffer[1:].view(k.shape).clone()
        return then(functional.scaled_dot_product_attention(q, k, k))

    k = torch.randn(2, 4, 32, W, device=inductor_device).bfloat16()
    inputs = [torch.randn(k.numel() + 1, device=inductor_device).bfloat16(), k]
    call = compiled(model, backend)
    assert_as_eager(call, model, inputs, memory=False)
    if inductor_device == "cpu":  # where attention takes any address
        queries, attention = [], torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
        with torch.library._scoped_library("aten", "IMPL") as library, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            library.impl(
                attention, lambda q, *_, **__: queries.append(q.data_ptr()) or (q.clone(), q[..., 0].float()), "CPU"
            )
            with contextlib.suppress(AssertionError):  # Inductor checks the strides of the results
                call(*inputs)
        assert [address % 16 for address in queries] == [0]


def write_keys(q, keys, values, slots, table):
    k, v = keys[0].clone(), values[0].clone()
    return into_caches(q, k, v, keys, values, slots, table)


@pytest.mark.parametrize("backend", ["inductor", "fusejit", "fusejit_eager"])
def test_an_input_may_be_a_copy_of_a_part_of_a_cache(backend, device, monkeypatch):
    if device == "cpu":
        monkeypatch.setattr(fusejit.torch._ops.sites, "site", real_site_but_for_pointwise)
    q, keys, values = (torch.randn(shape, device=device) for shape in ((3, 4, 16), (2, 3, 2, 16), (2, 3, 2, 16)))
    slots, got = torch.tensor([1, 2, 4], device=device), (keys.clone(), values.clone())
    call, table = compiled(write_keys, backend), torch.randn(6, 8, device=device)
    for _ in range(2):
        torch.testing.assert_close(call(q, *got, slots, table), write_keys(q, keys, values, slots, table))
        torch.testing.assert_close(got, (keys, values))
