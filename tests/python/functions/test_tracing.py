"""The functions under PyTorch's tracers. Tensors on the meta device are traced and never computed."""

import gc
import json

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import fusejit
import fusejit.torch


def meta(*shape):
    return torch.empty(shape, dtype=torch.bfloat16, device="meta")


def test_a_cpu_tensor_is_refused_by_name():
    with pytest.raises(fusejit.ArgumentError, match="x is on the CPU"):
        fusejit.rms_norm(torch.ones(2, 8))


@pytest.mark.parametrize("dynamic", [False, True])
def test_every_function_compiles_in_one_graph(dynamic):
    def everything(x, weight, image):
        y, total, scale = fusejit.rms_norm(x, weight, residual=x, quant={"dtype": "fp8_e4m3", "mode": "per_token"})
        fusejit.silu(fusejit.add(total, x), y=total, epilogue={"expression": "v * k", "scalars": {"k": 2.5}})
        codes, _ = fusejit.quantize(fusejit.gelu(fusejit.layer_norm(total, weight, weight), gated=True), torch.int8)
        return y, scale, codes, fusejit.l2_norm(x, 0), fusejit.group_norm(image, 4, activation="silu")

    image = meta(2, 8, 5, 7).contiguous(memory_format=torch.channels_last)
    compiled = torch.compile(everything, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    y, scale, codes, unit, normed = compiled(meta(3, 64), meta(64), image)
    assert (y.dtype, scale.shape, codes.dtype, codes.shape) == (torch.float8_e4m3fn, (3, 1), torch.int8, (3, 32))
    assert (unit.shape, normed.stride()) == ((3, 64), image.stride())


def test_results_follow_a_symbolic_width():
    def quantized(x):
        codes, scale = fusejit.silu(x, gated=True, quant={"dtype": "fp8_e4m3", "mode": "per_group", "group_size": 128})
        _, swizzled = fusejit.rms_norm(x, quant={"dtype": "fp8_e4m3", "mode": "mx", "scale_layout": "swizzled"})
        # Tensors that the graph itself makes from the traced sizes.
        return [x.new_empty(each.shape) for each in (codes, scale, swizzled)]

    compiled = torch.compile(quantized, fullgraph=True, dynamic=True, backend="aot_eager")
    assert [y.shape for y in compiled(meta(3, 512))] == [(3, 256), (3, 2), (128 * 16,)]
    assert [y.shape for y in compiled(meta(130, 1280))] == [(130, 640), (130, 5), (256 * 40,)]


def test_a_trace_survives_garbage_collection(monkeypatch):
    run_node = torch.fx.Interpreter.run_node

    def collect_then_run(interpreter, node):
        gc.collect()
        return run_node(interpreter, node)

    def uses_a_result_twice(x):
        y = fusejit.rms_norm(x)
        return fusejit.silu(y), fusejit.gelu(y)

    monkeypatch.setattr(torch.fx.Interpreter, "run_node", collect_then_run)
    gc.freeze()  # so that each collection looks only at what the trace has made
    try:
        results = torch.compile(uses_a_result_twice, fullgraph=True, backend="aot_eager")(meta(3, 64))
    finally:
        gc.unfreeze()
    assert [type(y) for y in results] == [torch.Tensor, torch.Tensor]


def test_other_tracers_record_the_call():
    graph = make_fx(lambda x: fusejit.rms_norm(x, eps=0.5))(meta(3, 8))
    (call,) = [node for node in graph.graph.nodes if node.target == torch.ops.fusejit.run.default]
    assert call.args[2] == [0.5]


def test_a_stored_signature_still_runs():
    signature = {"version": 1, "op": "rms_norm", "tensors": ["x"], "numbers": ["eps"], "options": {"outputs": ["rstd"]}}
    assert [y.shape for y in torch.ops.fusejit.run(json.dumps(signature), [meta(3, 8)], [0.5])] == [(3, 8), (3,)]
    y, _ = torch.ops.fusejit.run(json.dumps(signature), [meta(3, 8).requires_grad_()], [0.5])
    with pytest.raises(fusejit.ArgumentError, match="forward only"):
        y.sum().backward()
