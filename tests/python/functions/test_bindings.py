"""The bindings against the fake driver, whose kernels do nothing."""

import json
import sys

import pytest
import torch

import fusejit

from support import fake_cupy

pytestmark = pytest.mark.usefixtures("fake_driver")
NORM = {"op": "rms_norm", "dtype": "f16", "shape": [-1, 64], "inputs": ["weight"], "outputs": ["rstd"]}


@pytest.fixture(autouse=True)
def cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", fake_cupy)


def zeros(*shape, dtype="float16"):
    return fake_cupy.empty(shape, dtype)


def layouts(tensors):
    return [(tensor.shape, tensor.dtype.name) for tensor in tensors]


def test_an_op_allocates_the_outputs_that_are_not_given():
    op, x = fusejit.Op(NORM), zeros(5, 64)
    outputs = op(x=x, weight=zeros(64), bias=None, eps=0.5)
    assert list(outputs) == list(op.outputs(x.shape)) == ["y", "rstd"]
    assert layouts(outputs.values()) == [((5, 64), "float16"), ((5,), "float32")]
    assert op(x=x, weight=zeros(64), y=x)["y"] is x


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"x": None}, "x is missing"),
        ({"x": [1.0]}, "x is a builtins.list"),
        ({"x": torch.zeros(5, 64).half()}, "x is on the CPU"),
        ({"x": zeros(5, 63)}, r"x has shape \[5, 63\]"),
        ({"x": zeros(5, 64, dtype="int32")}, "x is int32"),
        ({"x": zeros(*[1] * 9)}, "x has 9 axes"),
        ({"weight": None}, "weight is missing"),
        ({"weight": zeros(64, dtype="float32")}, "weight is f32"),
        ({"weight": torch.zeros(64)}, "weight is a torch.Tensor"),
        ({"wieght": 1}, "wieght is not a tensor or a scalar"),
        ({"eps": "small"}, "eps is a str"),
        ({"eps": -1}, "eps"),
        ({"scalars": {"cap": 1}}, "no epilogue"),
    ],
)
def test_a_bad_argument_is_refused_by_name(changes, words):
    with pytest.raises(fusejit.ArgumentError, match=words):
        fusejit.Op(NORM)(**{"x": zeros(5, 64), "weight": zeros(64), **changes})


def test_strides_that_the_kernels_cannot_take_are_copied():
    y = zeros(64, 5).T
    assert fusejit.Op(NORM)(x=zeros(64, 5).T, weight=zeros(128)[::2], y=y)["y"] is y


def test_an_op_follows_its_tensors_to_another_gpu():
    op, arguments = fusejit.Op(NORM), {"x": zeros(5, 64), "weight": zeros(64), "y": zeros(5, 64)}
    arguments["rstd"] = zeros(5, dtype="float32")
    arguments["x"].gpu = 1
    with pytest.raises(fusejit.ArgumentError, match="weight is on GPU 0; it should be on GPU 1"):
        op(**arguments)
    for tensor in arguments.values():
        tensor.gpu = 1
    assert op(**arguments)["y"] is arguments["y"]


def test_functions_keep_their_ops_across_batch_sizes_and_scalars():
    def call(rows, multiplier):
        quant = {"dtype": "int8", "mode": "static", "multiplier": multiplier}
        return fusejit.layer_norm(
            zeros(rows, 96), zeros(96, dtype="float32"), eps=multiplier, residual=zeros(rows, 96), quant=quant
        )

    assert layouts(call(3, 1.0)) == [((3, 96), "int8"), ((3, 96), "float16")]
    before = fusejit.counters()
    call(700, 2.0)
    assert fusejit.counters() == before


def test_a_repeated_call_is_told_from_one_that_only_resembles_it():
    x, residual = zeros(4, 64), zeros(4, 64)
    for _ in range(2):
        assert fusejit.silu(x).shape == fusejit.silu(x, gated=False).shape == (4, 64)
        assert fusejit.silu(x, gated=True).shape == (4, 32)
        assert fusejit.silu(x[:3]).shape == (3, 64)
        assert fusejit.silu(zeros(64, 4).T, y=x) is x
        assert fusejit.silu(x, y=x) is x
        assert len(fusejit.rms_norm(x, residual=residual)) == 2
        assert fusejit.rms_norm(x, residual=residual, residual_out=False).shape == (4, 64)
        statistics = fusejit.l2_norm(x, quant={"dtype": "int8", "mode": "per_token"}, outputs=["y_unquantized", "norm"])
        assert layouts(statistics) == [
            ((4, 64), "int8"),
            ((4, 1), "float32"),
            ((4, 64), "float16"),
            ((4, 1), "float16"),
        ]
        assert fusejit.quantize(x, "int8", "per_group", group_size=32)[1].shape == (4, 2)
        assert fusejit.quantize(x, "int8", "per_group", group_size=64)[1].shape == (4, 1)
        with pytest.raises(fusejit.ArgumentError, match="eps"):
            fusejit.rms_norm(x, eps=-1, residual=residual)
        with pytest.raises(fusejit.ArgumentError, match="overlaps"):
            fusejit.rms_norm(x, residual=residual, y=residual)


def test_functions_provide_scratch_memory_and_keep_channels_last():
    x = zeros(1, 256, 256, 32).transpose(0, 3, 1, 2)
    y, mean = fusejit.group_norm(x, 2, residual=zeros(1, 32), residual_out=False, outputs=["mean"])
    assert (y.shape, y.strides, mean.shape) == (x.shape, x.strides, (1, 2))


def test_a_deployment_gives_its_ops_by_name(tmp_path):
    config = tmp_path / "deploy.json"
    config.write_text(json.dumps({"version": 1, "ops": [{"name": "norm", **NORM}]}))
    strict = fusejit.Runtime(cache_dir=tmp_path / "cache", on_miss="fail")
    with pytest.raises(fusejit.CacheError, match='op "norm"'):
        strict.load(config)
    assert strict.prewarm(config, targets=["sm_90"]).compiled == 3
    model = strict.load(config)
    assert model["norm"].name == "norm"
    assert (list(model), strict.counters().disk_hits) == (["norm"], 3)


@pytest.mark.parametrize(
    "entry",
    [
        {"op": "layer_norm", "shape": [2, 3, 64], "begin_axis": 1, "outputs": ["mean", "rstd"]},
        {"op": "rms_norm", "shape": [64], "outputs": ["rstd"]},
        {"op": "group_norm", "shape": [2, 6, 5], "groups": 3, "layout": "channels_first", "outputs": ["variance"]},
        {"op": "l2_norm", "shape": [2, 6, 5], "axis": -2, "outputs": ["norm"]},
        {"op": "add", "shape": [3, 64], "quant": {"dtype": "int8", "mode": "per_token"}, "outputs": ["y_unquantized"]},
        {
            "op": "activation",
            "shape": [2, 3, 128],
            "activation": "silu",
            "gated": True,
            "quant": {"dtype": "fp8_e5m2", "mode": "per_group", "group_size": 32, "scale_layout": "column_major"},
        },
    ],
)
def test_tracing_predicts_the_outputs_that_an_op_has(entry):
    from fusejit.torch._ops import custom_op

    options = {key: value for key, value in entry.items() if key not in ("op", "shape")}
    traced = custom_op.call(entry["op"], {"x": torch.empty(entry["shape"], dtype=torch.half, device="meta"), **options})
    real = fusejit.Op({"dtype": "f16", **entry}).outputs(entry["shape"])
    assert traced.keys() == real.keys()
    for name, (shape, strides, dtype) in real.items():
        assert (traced[name].shape, str(traced[name].dtype)) == (shape, f"torch.{dtype}")
        assert traced[name].stride() == strides if strides else traced[name].is_contiguous()


def test_quantize_takes_any_spelling_of_a_dtype_and_any_other_key():
    for dtype in (fake_cupy.int8, zeros(1, dtype="int8").dtype, torch.int8, "INT8"):
        outputs = fusejit.quantize(zeros(4, 64), dtype, outputs=["y_unquantized"], name="quantizer")
        assert layouts(outputs) == [((4, 64), "int8"), ((4, 1), "float32"), ((4, 64), "float16")]


def test_bytes_stand_for_an_fp8_cache_only_where_the_op_has_one(tmp_path):
    entry = {
        "op": "qkv",
        "dtype": "f16",
        "shape": [-1, 4, 8],
        "kv_heads": 2,
        "inputs": ["slots"],
        "outputs": ["k_cache"],
    }
    ops = [{"name": "fp8", **entry, "cache_dtype": "fp8_e5m2"}, {"name": "plain", **entry}]
    (tmp_path / "deploy.json").write_text(json.dumps({"version": 1, "ops": ops}))
    deployment = fusejit.load(tmp_path / "deploy.json")
    arguments = {"x": zeros(3, 4, 8), "k": zeros(3, 2, 8), "slots": zeros(3, dtype="int32")}
    arguments["k_cache"] = zeros(5, 16, 2, 8, dtype="uint8")
    for _ in range(2):
        assert list(deployment["fp8"](**arguments)) == ["y"]
        assert fusejit.qkv(**arguments, cache_dtype="fp8_e5m2").shape == (3, 4, 8)
        for call in (deployment["plain"], fusejit.qkv):
            with pytest.raises(fusejit.ArgumentError, match=r"k_cache is uint8.*made for f16"):
                call(**arguments)


def test_qkv_takes_the_number_of_key_heads_from_each_call():
    for heads in (1, 2, 1):
        assert [y.shape for y in fusejit.qkv(zeros(3, 4, 8), zeros(3, heads, 8))] == [(3, 4, 8), (3, heads, 8)]


def test_an_array_with_no_axes_gives_one():
    assert fusejit.relu(zeros()).shape == ()


def test_reversed_arrays_that_overlap_are_refused():
    x, y = zeros(5, 64), zeros(5, 64)
    with pytest.raises(fusejit.ArgumentError, match="y overlaps residual_out"):
        fusejit.rms_norm(x, residual=x, y=y[::-1], residual_out=y)


def test_the_functions_keep_a_limited_number_of_ops(monkeypatch):
    monkeypatch.setattr(fusejit._calls, "_MOST_OPS", 3)
    for width in range(8, 80, 8):
        assert fusejit.rms_norm(zeros(2, width)).shape == (2, width)
        assert len(fusejit._calls._ops) <= 3
