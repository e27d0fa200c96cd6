"""Gates, inner axes, rotations and caches against float64. Every call is repeated, since a repeated call takes a
shorter path."""

import json

import pytest
import torch
from torch.nn import functional

import fusejit

from support import tensor_kinds as kinds
from support.attention_cases import (
    BLOCKS,
    CACHE_ELEMENTS,
    CACHE_LAYOUTS,
    HEAD,
    HEADS,
    KV_HEADS,
    MAX_POSITION,
    PAGE,
    assert_accurate,
    each_dtype,
    paged_results,
    projection,
    rms,
    rms_rstd,
    rotated,
    silu_gated,
    split_heads,
    store,
    tables,
)

HALF = {"style": "half"}
PARTIAL = {"style": "interleaved", "dims": 8}
PAGED = {
    "op": "qkv",
    "dtype": "f32",
    "shape": [-1, HEADS, HEAD],
    "kv_heads": KV_HEADS,
    "rope": HALF,
    "inputs": ["cos", "sin", "positions", "slots"],
    "outputs": ["k_cache", "v_cache"],
}


@pytest.fixture
def no_copies(monkeypatch):
    def launch_once(launcher, framework, arguments):
        return launcher.launch(framework.native, arguments)

    monkeypatch.setattr(fusejit._op, "launch_on_copies", launch_once)


def paged_arguments(device, dtype=torch.float32, index=torch.int64, layout="token major"):
    """Five tokens, of which the second is padding and the fourth has a slot past the end."""
    packed = projection(5, device=device, dtype=dtype)
    cos, sin = tables(MAX_POSITION, HEAD // 2, device=device, dtype=dtype)
    positions, slots = torch.tensor([[3, 0, 10, 7, 3], [11, -1, 0, BLOCKS * PAGE, 6]], device=device, dtype=index)
    buffer = torch.randn(CACHE_ELEMENTS, device=device, dtype=dtype)
    arguments = {"cos": cos, "sin": sin, "positions": positions, "slots": slots}
    want = paged_results(packed, **arguments, buffer=buffer, layout=layout)
    arguments.update(zip(("x", "k", "v"), split_heads(packed), strict=True))
    arguments.update(zip(("k_cache", "v_cache"), CACHE_LAYOUTS[layout](buffer), strict=True))
    return arguments, buffer, *want


@each_dtype
def test_a_gate_is_either_half_of_a_tensor_and_is_clamped_only_on_request(dtype, device, no_copies):
    up, gate = (torch.randn(3, 2 * HEAD, device=device, dtype=dtype) * 2).chunk(2, -1)
    for _ in range(2):
        assert_accurate(fusejit.silu(up, gate=gate), silu_gated(up, gate))
        assert_accurate(fusejit.silu(up, gate=gate, up_offset=1), silu_gated(up, gate, up_offset=1))
        for limit in (0.5, 1.5, float("inf")):
            want = silu_gated(up, gate, gate_limit=limit)
            assert_accurate(fusejit.silu(up, gate=gate, gate_limit=limit), want)


@each_dtype
def test_a_weight_with_two_axes_is_for_each_head_only_on_request(dtype, device):
    x, gate = torch.randn(2, 3, 16, HEAD, device=device, dtype=dtype)
    weight = torch.randn(16, HEAD, device=device, dtype=dtype)
    grouped = {"gate": gate, "activation": "silu", "gate_before_norm": True, "per_head_params": True}
    for _ in range(2):
        assert_accurate(fusejit.rms_norm(x, weight, **grouped), rms(silu_gated(x, gate)) * weight)
        want = functional.layer_norm(x.double(), weight.shape, weight.double())
        assert_accurate(fusejit.layer_norm(x, weight, per_head_params=False), want)


@each_dtype
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_a_norm_over_channels_keeps_their_place_in_memory(dtype, memory_format, device, no_copies):
    x = torch.randn(2, HEAD, 3, 5, device=device, dtype=dtype).contiguous(memory_format=memory_format)
    weight, bias = torch.randn(2, HEAD, device=device, dtype=dtype)
    want = functional.layer_norm(x.double().movedim(1, -1), (HEAD,), weight.double(), bias.double()).movedim(-1, 1)
    for axis, shape in 2 * [(1, (HEAD,)), (-3, (HEAD, 1, 1))]:
        y = fusejit.layer_norm(x, weight.view(shape), bias.view(shape), axis=axis)
        assert y.stride() == x.stride()
        assert_accurate(y, want)
    with pytest.raises(fusejit.ConfigError, match="per_token needs an op over the last axis"):
        fusejit.layer_norm(x, axis=1, quant={"dtype": "int8", "mode": "per_token"})
    fusejit.layer_norm(x, weight, bias, axis=1, y=x)
    assert_accurate(x, want)


def test_a_channels_last_norm_returns_statistics_without_the_axis(device, no_copies):
    x = torch.randn(2, 3, 5, HEAD, device=device).movedim(-1, 1)
    y, rstd = fusejit.rms_norm(x, axis=1, outputs=["rstd"])
    assert_accurate(y, rms(x.movedim(1, -1)).movedim(-1, 1))
    assert_accurate(rstd, rms_rstd(x, axis=1))


def test_parameters_and_y_have_types_of_their_own(device):
    x, weight = torch.randn(3, HEAD, device=device).bfloat16(), torch.randn(HEAD, device=device)
    for _ in range(2):
        y = fusejit.rms_norm(x, weight.half(), y_dtype=torch.float32)
        assert y.dtype == torch.float32
        assert_accurate(y, rms(x) * weight.half())
        y = fusejit.rms_norm(x, weight.bfloat16())
        assert y.dtype == torch.bfloat16
        assert_accurate(y, rms(x) * weight.bfloat16())


@each_dtype
@pytest.mark.parametrize("arrange", [lambda y: y, lambda y: y.mT.contiguous().mT], ids=["packed", "copied"])
def test_dead_rows_are_neither_read_nor_written(dtype, arrange, device):
    x = torch.randn(4, 3, HEAD, device=device, dtype=dtype)
    counts = torch.tensor([2, 0, 9, -1], device=device, dtype=torch.int32)
    live = torch.arange(3, device=device) < counts[:, None]
    x[~live] = torch.nan
    for _ in range(2):
        y = arrange(torch.full_like(x, 7))
        rstd = torch.full((4, 3), 7, device=device, dtype=torch.promote_types(dtype, torch.float32))
        assert fusejit.rms_norm(x, row_counts=counts, y=y, rstd=rstd, outputs=["rstd"])[0] is y
        assert_accurate(y, rms(x).where(live[..., None], 7))
        assert_accurate(rstd, rms_rstd(x).where(live, 7))


@each_dtype
def test_rope_takes_transposed_heads_and_strided_tables_as_they_are(dtype, device, no_copies):
    x = split_heads(projection(2, 5, device=device, dtype=dtype))[0].transpose(1, 2)
    cos, sin = (table[..., ::2] for table in tables(2, 1, 5, HEAD, device=device, dtype=dtype))
    want = rotated(x, cos, sin, "half")
    for _ in range(2):
        assert_accurate(fusejit.rope(x, cos, sin, "half", dims=None), want)
    assert fusejit.rope(x, cos, sin, style="half", y=x) is x
    assert_accurate(x, want)


@each_dtype
@pytest.mark.parametrize("index", [torch.int32, torch.int64])
def test_a_position_out_of_range_gives_a_row_of_nan(dtype, index, device, no_copies):
    x = torch.randn(5, HEADS, HEAD, device=device, dtype=dtype)
    cos, sin = tables(MAX_POSITION, 4, device=device, dtype=dtype)
    positions = torch.tensor([10, -1, 0, MAX_POSITION, torch.iinfo(index).min], device=device, dtype=index)
    inside = positions.clamp(0, MAX_POSITION - 1)
    want = rotated(x, cos[inside, None], sin[inside, None], "interleaved")
    want[positions != inside] = torch.nan
    for _ in range(2):
        assert_accurate(fusejit.rope(x, cos, sin, positions=positions, **PARTIAL), want)


def test_tables_that_no_kernel_follows_are_copied(device):
    x = torch.randn(2, 3, 2, 3, 2, HEAD, device=device)
    cos, sin = tables(2, 1, 2, 1, 2, HEAD // 2, device=device)
    table, positions = (
        tables(MAX_POSITION, 4, device=device),
        torch.randint(MAX_POSITION, (2, 1, 2, 1, 2), device=device),
    )
    for _ in range(2):
        assert_accurate(fusejit.rope(x, kinds.negated(cos), sin, "half"), rotated(x, cos, sin, "half"))
        want = rotated(x, table[0][positions], table[1][positions], "interleaved")
        assert_accurate(fusejit.rope(x, *table, positions=positions, **PARTIAL), want)


@each_dtype
@pytest.mark.parametrize(("layout", "index"), list(zip(CACHE_LAYOUTS, 2 * [torch.int32, torch.int64], strict=True)))
def test_qkv_writes_its_slots_and_nothing_else(dtype, layout, index, device, no_copies):
    for _ in range(2):
        arguments, buffer, want_y, want_buffer = paged_arguments(device, dtype, index, layout)
        version = buffer._version
        assert fusejit.qkv(**arguments, rope=HALF, y=arguments["x"]) is arguments["x"]
        assert_accurate(arguments["x"], want_y)
        assert_accurate(buffer, want_buffer)
        assert buffer._version > version


@pytest.mark.parametrize("with_stream", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_an_op_writes_caches_and_returns_the_other_outputs(with_stream, device, tmp_path):
    (tmp_path / "deploy.json").write_text(json.dumps({"version": 1, "ops": [{"name": "qkv", **PAGED}]}))
    for op in (fusejit.Op(PAGED), fusejit.load(tmp_path / "deploy.json")["qkv"]):
        arguments, buffer, want_y, want_buffer = paged_arguments(device)
        version = buffer._version
        outputs = op(**arguments, **{"stream": 0, "y": arguments["x"]} if with_stream else {})
        assert list(outputs) == list(op.outputs((5, HEADS, HEAD))) == ["y"]
        assert_accurate(outputs["y"], want_y)
        assert_accurate(buffer, want_buffer)
        assert buffer._version > version


@pytest.mark.parametrize(
    "change",
    [
        lambda arguments: {"k": arguments["k"].mT.contiguous().mT},
        lambda arguments: {"v": kinds.negated(arguments["v"])},
        lambda arguments: {"k_cache": kinds.tagged(arguments["k_cache"])},
        lambda arguments: {"outputs": ["k_cache", "v_cache"], "k_out": False},
    ],
)
def test_the_caches_are_written_when_a_call_takes_a_longer_way(change, device):
    for _ in range(2):
        arguments, buffer, want_y, want_buffer = paged_arguments(device, layout="pages interleaved")
        assert_accurate(fusejit.qkv(**arguments | change(arguments), rope=HALF).as_subclass(torch.Tensor), want_y)
        assert_accurate(buffer, want_buffer)


@pytest.mark.parametrize("index", [torch.int32, torch.int64])
@pytest.mark.parametrize("rows", [[[0, -1, 4], [-4, -5, 2]], [[3, -4, 2**31 - 1]]], ids=["own", "expanded"])
def test_places_index_a_static_cache_and_one_out_of_range_gives_nan(rows, index, device, no_copies):
    page = 4
    q, k, v = split_heads(projection(2, 3, device=device))
    cos, sin = tables(2, 3, 1, HEAD // 2, device=device)
    places = torch.tensor(rows, device=device, dtype=index).expand(2, 3)
    inside = (places >= -page) & (places < page)
    rotation = {"cos": cos, "sin": sin, "rope": HALF}
    for _ in range(2):
        caches = torch.randn(2, 2, KV_HEADS, page, HEAD, device=device).transpose(2, 3)
        want = caches.double()
        want[:, inside.nonzero()[:, 0], places[inside]] = torch.stack([rotated(k, cos, sin, "half"), v])[:, inside]
        y = fusejit.qkv(q, k, v, places=places, k_cache=caches[0], v_cache=caches[1], **rotation)
        assert_accurate(y[inside], rotated(q, cos, sin, "half")[inside])
        assert y[~inside].isnan().all()
        assert_accurate(caches, want)
    with pytest.raises(fusejit.ArgumentError, match=r"k_cache has shape \[1, .* should be \[2, -1"):
        fusejit.qkv(q, k, v, places=places, k_cache=caches[0, :1], v_cache=caches[1, :1], **rotation)


def test_fp8_caches_hold_scaled_and_saturated_values(device, no_copies):
    q, k, v = split_heads(projection(2, 3, device=device, dtype=torch.bfloat16))
    cos, sin = tables(2, 3, 1, HEAD // 2, device=device)
    weight, k_weight = torch.randn(2, HEAD, device=device).bfloat16()
    slots = torch.tensor([[4, 5, -1], [8, 9, 10]], device=device)
    k_scale, v_scale = torch.tensor([0.5], device=device), torch.tensor(2.0**-9, device=device)
    arguments = {"weight": weight, "k_weight": k_weight, "cos": cos, "sin": sin, "rope": HALF, "slots": slots}
    arguments.update(k_scale=k_scale, v_scale=v_scale, outputs=["k_out"], eps=0.25)
    want_k = rotated(rms(k, 0.25) * k_weight, cos, sin, "half")
    want = torch.zeros(2, BLOCKS, PAGE, KV_HEADS, HEAD, device=device, dtype=torch.float64)
    store(want[0], want_k / k_scale, slots)
    store(want[1], (v.double() / v_scale).clamp(-448, 448), slots)
    for dtype, named in 2 * [(torch.float8_e4m3fn, None), (torch.uint8, "fp8_e4m3")]:
        caches = torch.zeros(want.shape, device=device, dtype=torch.uint8).view(dtype)
        y, k_out = fusejit.qkv(q, k, v, k_cache=caches[0], v_cache=caches[1], cache_dtype=named, **arguments)
        assert_accurate(y, rotated(rms(q, 0.25) * weight, cos, sin, "half"))
        assert_accurate(k_out, want_k)
        torch.testing.assert_close(caches.view(torch.float8_e4m3fn).double(), want, rtol=2**-4, atol=2**-10)
    with pytest.raises(fusejit.ConfigError, match="fp8 cache_dtype"):
        fusejit.qkv(q, k, v, k_cache=caches[0], v_cache=caches[1], **arguments)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda a: {"k": None}, "k is missing"),
        (lambda a: {"v": None}, "v is missing"),
        (lambda a: {"v_cache": None}, "v needs the output v_cache"),
        (lambda a: {"slots": None}, "needs the input slots"),
        (lambda a: {"slots": a["slots"].float()}, "slots is f32"),
        (lambda a: {"slots": a["slots"].short()}, "slots is .*int16"),
        (lambda a: {"slots": a["slots"][:4]}, r"slots has shape \[4\]"),
        (lambda a: {"rope": None}, 'needs "rope"'),
        (lambda a: {"rope": {**HALF, "dims": 7}}, "dims"),
        (lambda a: {"cos": a["cos"].repeat(1, 2)}, "cos has shape"),
        (lambda a: {"sin": a["sin"].half()}, "sin is f16"),
        (lambda a: {"eps": 0.5}, "eps was given"),
        (lambda a: {"gate_limit": 7}, "gate_limit was given"),
        (lambda a: {"k_cache": a["k_cache"].mT.contiguous().mT}, "k_cache has shape .* strides"),
        (lambda a: {"k_cache": torch._neg_view(a["k_cache"])}, "k_cache is not a plain tensor"),
        (lambda a: {"k_cache": a["k_cache"].byte()}, "k_cache is uint8"),
        (lambda a: {"k_cache": a["v_cache"]}, "k_cache overlaps v_cache"),
        (lambda a: {"k_cache": a["k_cache"][:1].expand(BLOCKS, -1, -1, -1)}, "k_cache has .*overlap"),
        (lambda a: {"k": a["v_cache"].flatten(0, 1)[:5], "x": kinds.negated(a["x"])}, "v_cache overlaps k"),
    ],
)
def test_a_bad_qkv_call_is_refused_by_name_and_writes_nothing(change, words, device):
    arguments, buffer, *_ = paged_arguments(device)
    fusejit.qkv(**arguments, rope=HALF)
    before = buffer.normal_().clone()
    with pytest.raises((fusejit.ArgumentError, fusejit.ConfigError), match=words):
        fusejit.qkv(**{**arguments, "rope": HALF, **change(arguments)})
    assert torch.equal(buffer, before)


def test_rope_takes_its_keys_by_name_only(device):
    x = torch.ones(2, HEAD, device=device)
    with pytest.raises(fusejit.ArgumentError, match="by name"):
        fusejit.rope(x, x, x, "half", rope=HALF)


@pytest.mark.gpu
def test_a_graph_of_qkv_follows_new_indices():
    arguments, buffer, want_y, want_buffer = paged_arguments("cuda", torch.bfloat16)
    indices = {name: torch.full_like(arguments[name], -1) for name in ("positions", "slots")}
    fusejit.qkv(**arguments | indices, rope=HALF)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = fusejit.qkv(**arguments | indices, rope=HALF)
    for name, index in indices.items():
        index.copy_(arguments[name])
    graph.replay()
    assert_accurate(y, want_y)
    assert_accurate(buffer, want_buffer)


@pytest.mark.gpu
def test_cupy_arrays_are_rotated_and_cached():
    cupy = pytest.importorskip("cupy")
    arguments, buffer, want_y, want_buffer = paged_arguments("cuda", layout="head major")
    arrays = {name: cupy.from_dlpack(tensor) for name, tensor in arguments.items()}
    codes = {name: cupy.zeros(arrays[name].shape, "uint8") for name in ("k_cache", "v_cache")}
    for _ in range(2):
        assert_accurate(torch.from_dlpack(fusejit.qkv(**arrays, rope=HALF)), want_y)
        assert_accurate(buffer, want_buffer)
        fusejit.qkv(**arrays | codes, rope=HALF, cache_dtype="fp8_e5m2")
        got = torch.from_dlpack(codes["v_cache"]).view(torch.float8_e5m2)[2, 3]
        assert torch.equal(got.float(), arguments["v"][0].to(torch.float8_e5m2).float())
