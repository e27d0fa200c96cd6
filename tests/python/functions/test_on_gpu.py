"""The functions on a GPU: values, strides, streams, CUDA graphs and CuPy."""

import threading

import pytest
import torch
from torch.nn import functional

import fusejit
import fusejit.torch

from support.attention_cases import TOLERANCES, assert_accurate, silu_gated

pytestmark = pytest.mark.gpu


def randn(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, dtype=dtype, device="cuda")


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_functions_agree_with_pytorch(dtype):
    x, weight, bias = randn(3, 64, 5, 64, dtype=dtype), randn(64, dtype=dtype), randn(64, dtype=dtype)
    wide = x.double(), weight.double(), bias.double()
    assert_accurate(fusejit.layer_norm(x, weight, bias), functional.layer_norm(wide[0], (64,), *wide[1:]))
    assert_accurate(fusejit.rms_norm(x, weight, eps=0.5), functional.rms_norm(wide[0], (64,), wide[1], 0.5))
    assert_accurate(fusejit.group_norm(x, 8, weight, bias), functional.group_norm(wide[0], 8, *wide[1:]))
    assert_accurate(fusejit.l2_norm(x, 1, eps_mode="clamp"), functional.normalize(wide[0]))
    assert_accurate(fusejit.gelu(x, "tanh"), functional.gelu(wide[0], approximate="tanh"))


def test_fusions_and_quantization():
    x, residual = randn(37, 512), randn(37, 512)
    quant = {"dtype": torch.float8_e4m3fn, "mode": "per_group", "group_size": 128, "scale_layout": "column_major"}
    y, total, scale = fusejit.rms_norm(x, residual=residual, quant=quant)
    assert torch.equal(total, x + residual)
    assert torch.equal(fusejit.add(x, residual), total)
    assert (y.dtype, scale.stride()) == (torch.float8_e4m3fn, (1, 40))
    torch.testing.assert_close(
        y.float() * scale.repeat_interleave(128, 1),
        functional.rms_norm(total.float(), (512,), eps=1e-6),
        rtol=2**-4,
        atol=1e-4,
    )
    assert torch.equal(fusejit.quantize(x, torch.int8, "static", multiplier=8), (x.float() * 8).round().to(torch.int8))
    assert_accurate(fusejit.silu(x, gated=True), silu_gated(x[:, 256:], x[:, :256]))
    assert_accurate(fusejit.relu(x, epilogue={"expression": "v * k", "scalars": {"k": 3}}), x.double().relu() * 3)


def test_a_repeated_call_gives_what_the_first_gave():
    x = randn(3, 7, 256)
    quant = {"dtype": "fp8_e4m3", "mode": "per_group", "group_size": 64, "scale_layout": "column_major"}
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            first, second = (fusejit.rms_norm(x, residual=x, quant=quant, outputs=["rstd"]) for _ in range(2))
        for a, b in zip(first, second, strict=True):
            assert (a.dtype, a.stride(), a.is_inference()) == (b.dtype, b.stride(), b.is_inference())
            assert a.data_ptr() != b.data_ptr()
            assert torch.equal(a.float(), b.float())


def test_channels_last_stays_so_and_gets_its_scratch_memory():
    x = randn(1, 128, 256, 256).contiguous(memory_format=torch.channels_last)
    embedding = randn(1, 128, 1, 1)
    y, total = fusejit.group_norm(x, 32, residual=embedding, activation="silu")
    assert y.stride() == total.stride() == x.stride()
    assert torch.equal(total, x + embedding)
    assert_accurate(y, functional.silu(functional.group_norm(total.double(), 32)))


def test_slices_run_in_place_and_other_strides_are_copied():
    qkv = randn(7, 3, 4, 128)
    want = functional.rms_norm(qkv[:, 1].double(), (128,), eps=1e-6)
    before, version = qkv.clone(), qkv._version
    fusejit.rms_norm(qkv[:, 1], y=qkv[:, 1])
    assert_accurate(qkv[:, 1], want)
    assert torch.equal(qkv[:, ::2], before[:, ::2])
    assert qkv._version > version

    x, y = randn(128, 9).t(), randn(128, 9).t()
    assert fusejit.rms_norm(x, y=y) is y
    assert torch.equal(y, fusejit.rms_norm(x.contiguous()))
    assert fusejit.rms_norm(x[:0]).shape == (0, 128)


def test_a_gradient_is_never_lost_silently():
    x, weight = randn(2, 64), randn(64).requires_grad_()
    fusejit.rms_norm(x, weight.detach())  # leaves a shortcut, which the next call must not take
    with pytest.raises(fusejit.ArgumentError, match="weight needs a gradient"):
        fusejit.rms_norm(x, weight)
    with torch.inference_mode():
        y = x.clone()
        assert not fusejit.rms_norm(x, weight, y=y).requires_grad
    with pytest.raises(fusejit.ArgumentError, match="weight is on the CPU"):
        fusejit.rms_norm(x, weight.detach().cpu())


def test_launches_follow_the_current_stream_and_thread():
    x = torch.zeros(64, 64, dtype=torch.bfloat16, device="cuda")
    fusejit.relu(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        x.fill_(2)
        assert fusejit.relu(x).eq(2).all()
    results = []
    thread = threading.Thread(target=lambda: results.append(fusejit.relu(x)))
    thread.start()
    thread.join()
    assert results[0].eq(2).all()


def test_a_cuda_graph_replays_with_new_inputs():
    x, graph = randn(1, 96, 256, 256), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = fusejit.group_norm(x, 2)
    x.normal_()
    graph.replay()
    assert_accurate(y, functional.group_norm(x.double(), 2))


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_torch_compile_gives_the_eager_bits(mode):
    def block(x, weight, image):
        y, total, scale = fusejit.rms_norm(x * 2, weight, residual=x, quant={"dtype": "fp8_e4m3", "mode": "per_token"})
        return y.float(), total, scale, fusejit.group_norm(image, 8, weight) * 2

    compiled = torch.compile(block, fullgraph=True, mode=mode)
    for rows in (5, 5, 5, 9):
        inputs = randn(rows, 64), randn(64), randn(2, 64, rows, 8).contiguous(memory_format=torch.channels_last)
        for got, want in zip(compiled(*inputs), block(*inputs), strict=True):
            assert torch.equal(got, want)


def test_modules_match_pytorchs_under_autocast_and_jit_tracing():
    x = randn(4, 64, 64)
    for name, arguments in (("LayerNorm", [(64, 64)]), ("RMSNorm", [64]), ("GroupNorm", [8, 64])):
        ours, theirs = (getattr(library, name)(*arguments).cuda().bfloat16() for library in (fusejit.torch, torch.nn))
        with torch.no_grad():
            with torch.autocast("cuda", torch.bfloat16):
                got, want = ours(x), theirs(x)
            assert fusejit.torch.usage(ours).kernel_calls == 1
            rtol, atol = (1e-5, 1e-5) if want.dtype == torch.float32 else (8e-3, 1e-3)
            torch.testing.assert_close(got, want, rtol=rtol, atol=atol)
            torch.testing.assert_close(ours(x * 1e-3), theirs(x * 1e-3), rtol=2e-2, atol=1e-2)
    if hasattr(torch.jit, "trace"):
        traced = torch.jit.trace(lambda x: fusejit.relu(x), (x,), check_trace=False)
        assert torch.equal(traced(-x), (-x).relu())


def test_cupy_arrays_cross_on_their_stream():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.random.standard_normal((4096, 256), dtype="float32")
        want = x / cupy.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)
        cupy.testing.assert_allclose(fusejit.rms_norm(x), want, rtol=1e-5, atol=1e-5)
        cupy.testing.assert_allclose(fusejit.rms_norm(cupy.asfortranarray(x)), want, rtol=1e-5, atol=1e-5)
        codes, scale = fusejit.quantize(x[:5], "int8", "per_group", group_size=64, scale_layout="column_major")
        cupy.testing.assert_allclose(codes * scale.repeat(64, 1), x[:5], atol=float(scale.max()) * 0.501)
        assert fusejit.quantize(x, "fp8_e4m3")[0].dtype == "uint8"
        assert fusejit.quantize(x, cupy.int8)[0].dtype == "int8"
        assert fusejit.relu(cupy.array(-2.0)).item() == 0
        cupy.testing.assert_allclose(fusejit.rms_norm(x[::-1]), want[::-1], rtol=1e-5, atol=1e-5)
