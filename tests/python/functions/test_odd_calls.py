"""Odd calls of the functions and of Op: each is right, or refused by the tensor's name. Every call is repeated, since
a repeated call takes a shorter path."""

import itertools
import random

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn import functional

import fusejit
import fusejit.torch

from support import tensor_kinds as kinds
from support.norm_modules import WIDTH

pytestmark = pytest.mark.filterwarnings("ignore")
TOLERANCE = {"rtol": 1e-5, "atol": 1e-5}
STATIC_INT8 = {"dtype": "int8", "mode": "static"}


def as_function(x, weight):
    return fusejit.rms_norm(x, weight)


def as_op(x, weight):
    op = fusejit.Op({"op": "rms_norm", "dtype": "f32", "shape": [-1, -1, WIDTH], "inputs": ["weight"]})
    return op(x=x, weight=weight)["y"]


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, backend="aot_eager", fullgraph=True)


@pytest.fixture
def inputs(device, process_group):
    """Plain ones, for which a call is already remembered."""
    plain = {"x": torch.randn(2, 3, WIDTH, device=device), "weight": torch.randn(WIDTH, device=device)}
    as_function(**plain)
    return plain


@pytest.mark.parametrize("call", [as_function, as_op])
@pytest.mark.parametrize("name", ["x", "weight"])
@pytest.mark.parametrize("kind", [kinds.negated, kinds.imaginary, kinds.tagged, kinds.halved])
def test_a_tensor_that_only_looks_plain_gives_pytorchs_result(call, name, kind, inputs):
    want = functional.rms_norm(inputs["x"], (WIDTH,), inputs["weight"], 1e-6)
    for _ in range(3):
        y = call(**inputs | {name: kind(inputs[name])})
        assert type(y) is (kinds.Tagged if kind is kinds.tagged else torch.Tensor)
        torch.testing.assert_close(y.as_subclass(torch.Tensor), want, **TOLERANCE)


@pytest.mark.parametrize("call", [as_function, as_op, lambda x, weight: fusejit.group_norm(x, 1, residual=weight)])
@pytest.mark.parametrize("name", ["x", "weight"])
@pytest.mark.parametrize(
    "kind",
    [
        kinds.pending,
        kinds.distributed,
        kinds.nested,
        kinds.freed,
        lambda x: kinds.jagged(x.view(2, -1, 2)),
        torch.Tensor.to_sparse,
        lambda x: x.view(2, -1).to_sparse_csr(),
        lambda x: x.to("meta"),
        lambda x: FakeTensorMode().from_tensor(x),
        lambda x: torch._efficientzerotensor((2, *x.shape), device=x.device)[1],
    ],
)
def test_a_tensor_that_is_no_memory_is_refused_by_name(call, name, kind, inputs):
    odd = kind(inputs[name])
    for _ in range(2):
        with pytest.raises(fusejit.ArgumentError, match=r"\bx " if name == "x" else "(weight|residual) "):
            call(**inputs | {name: odd})


@pytest.mark.parametrize("call", [as_function, as_op])
@pytest.mark.parametrize("transform", [torch.vmap, torch.func.functionalize, torch.func.jacrev])
def test_a_transform_is_refused_by_name(call, transform, inputs):
    batch = inputs["x"].repeat(2, 2, 1, 1, 1)
    with pytest.raises(fusejit.ArgumentError, match=r"\bx (belongs to a transform|needs a gradient)"):
        transform(lambda x: call(x[1] if x.ndim == 4 else x[1, 1], inputs["weight"]))(batch)


def test_odd_outputs_are_written_with_their_meaning(inputs):
    x = inputs["x"]
    for kind in (kinds.negated, kinds.imaginary, kinds.tagged) * 2:
        y = kind(torch.zeros_like(x))
        assert fusejit.relu(x, y=y) is y
        assert torch.equal(y, x.relu())


def test_a_subclass_of_parameter_is_a_plain_tensor(inputs):
    class Sharded(torch.nn.Parameter):
        pass

    weight = Sharded(inputs["weight"], requires_grad=False)
    for _ in range(2):
        y = fusejit.rms_norm(inputs["x"], weight)
        assert type(y) is torch.Tensor
        assert torch.equal(y, as_function(**inputs))


def test_torch_compile_is_not_led_through_the_table_of_modules_which_it_adds_to_meanwhile(device):
    sources = []

    def backend(graph, _):
        sources.extend(guard.name for guard in torch._guards.TracingContext.get().guards_context.dynamo_guards)
        return graph

    torch.compiler.reset()
    torch.compile(lambda x: fusejit.relu(x), backend=backend, fullgraph=True)(torch.randn(2, WIDTH, device=device))
    assert [source for source in sources if "fusejit" in source]
    assert not [source for source in sources if "sys.modules" in source]


@pytest.mark.parametrize("wrap", [lambda function: function, compiled])
def test_a_tensor_with_no_axes_is_one_value(wrap, device):
    x, y = torch.tensor(-1.5, device=device), torch.tensor(9.0, device=device)
    for _ in range(2):
        assert torch.equal(wrap(fusejit.relu)(-x), -x)
        assert torch.equal(wrap(fusejit.add)(x, x), x + x)
        assert wrap(lambda x: fusejit.relu(x, y=y))(x) is y
        assert y == 0
        assert torch.equal(wrap(lambda x: fusejit.quantize(x, "int8", "static", multiplier=2))(x), (x * 2).char())


@pytest.mark.parametrize(
    ("call", "values"),
    [
        (lambda x, groups: fusejit.group_norm(x, groups), (2, 4, 2)),
        (lambda x, axis: fusejit.l2_norm(x, axis), (2, 1, -1)),
        (lambda x, axis: fusejit.layer_norm(x, begin_axis=axis, outputs=["mean"])[1], (2, 1, -1)),
        (lambda x, size: fusejit.quantize(x, torch.int8, "per_group", group_size=size)[1], (32, 64)),
        (lambda x, size: fusejit.relu(x, launch={"block_size": size}), (64, 128)),
        (lambda x, limit: fusejit.silu(x, gated=x.shape[0] > limit), (5, 3, 1)),
        (lambda x, eps: fusejit.rms_norm(x, eps=eps), (0.5, 0.25, 2.0)),
    ],
)
def test_torch_compile_follows_an_option_that_changes(call, values, device):
    x, traced = torch.randn(2, WIDTH, 64, device=device), compiled(call)
    for value in values:
        assert torch.equal(traced(x, value), call(x, value))


@pytest.mark.parametrize("wrap", [lambda function: function, compiled])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_eps_of_none_is_pytorchs(wrap, dtype, device):
    x, weight = (torch.randn(3, WIDTH, device=device) / 1000).to(dtype), torch.ones(WIDTH, device=device, dtype=dtype)
    tolerance = TOLERANCE if dtype == torch.float32 else {}
    for _ in range(2):
        y = wrap(lambda x: fusejit.rms_norm(x, weight, None))(x)
        torch.testing.assert_close(y, functional.rms_norm(x, (WIDTH,), weight, None), **tolerance)


@pytest.mark.parametrize("wrap", [lambda function: function, compiled])
def test_none_stands_for_an_option_that_is_not_given(wrap, device):
    x, weight = torch.randn(2, WIDTH, WIDTH, device=device), torch.randn(WIDTH, WIDTH, device=device)
    nothing = dict.fromkeys(["outputs", "scalars", "quant", "epilogue", "name", "launch", "residual", "multiplier"])
    for _ in range(2):
        y = wrap(lambda x: fusejit.layer_norm(x, weight, eps=None, begin_axis=None, **nothing))(x)
        torch.testing.assert_close(y, functional.layer_norm(x, weight.shape, weight), **TOLERANCE)
        assert torch.equal(wrap(lambda x: fusejit.add(x, x, outputs=None))(x), x + x)
    with pytest.raises(fusejit.ArgumentError, match="axis is None"):
        fusejit.l2_norm(x, None)


@pytest.mark.parametrize("wrap", [lambda function: function, compiled])
def test_a_number_beside_a_dict_overrides_the_dicts(wrap, device):
    ones = torch.ones(4, device=device)
    epilogue = {"expression": "v * k + c", "scalars": {"k": 2, "c": 1}}
    for call, want in 2 * [
        (lambda x: fusejit.add(x, quant={**STATIC_INT8, "multiplier": 1}, multiplier=30), 30),
        (lambda x: fusejit.add(x, quant={**STATIC_INT8, "multiplier": 7}, multiplier=None), 7),
        (lambda x: fusejit.add(x, quant={**STATIC_INT8, "multiplier": 50, "max": 10, "min": None}, max=20), 20),
        (lambda x: fusejit.add(x, epilogue=epilogue, scalars=None), 3),
        (lambda x: fusejit.add(x, epilogue=epilogue, scalars={"k": 5, "c": None}), 6),
    ]:
        assert wrap(call)(ones).tolist() == [want] * 4


def test_outputs_that_overlap_are_refused_whatever_their_strides(device):
    x, square = torch.randn(WIDTH, WIDTH, device=device), torch.zeros(WIDTH + 1, WIDTH + 1, device=device)
    view, shifted = square[:-1, :-1].t(), square[1:, 1:].t()
    for arguments, words in 2 * [
        ({"y": view, "residual_out": view}, "y overlaps residual_out"),
        ({"y": view, "residual_out": shifted}, "y overlaps residual_out"),
        ({"y": square[:-1, :-1], "residual_out": view}, "y overlaps residual_out"),
        ({"x": shifted, "y": view}, "y overlaps x"),
        ({"y": square[0, :-1].expand(WIDTH, WIDTH)}, "y has strides"),
        ({"y": square.as_strided((WIDTH, WIDTH), (1, 2))}, "y has strides"),
    ]:
        with pytest.raises(fusejit.ArgumentError, match=words):
            fusejit.rms_norm(**{"x": x, "residual": x, **arguments})
        assert not square.any()
    with pytest.raises(Exception, match="y overlaps residual_out"):
        compiled(lambda out: fusejit.rms_norm(x, residual=x, y=out[:-1, :-1], residual_out=out[1:, 1:]))(square)


@pytest.mark.parametrize("wrap", [lambda function: function, compiled])
def test_outputs_that_interleave_or_replace_their_inputs_are_written(wrap, device):
    x, both = torch.randn(3, WIDTH, device=device), torch.zeros(3, WIDTH, 2, device=device)
    want = functional.rms_norm(x + x, (WIDTH,), eps=1e-6)
    wrap(lambda out: fusejit.rms_norm(x, residual=x, y=out[..., 0], residual_out=out[..., 1]))(both)
    torch.testing.assert_close(both, torch.stack([want, x + x], -1), **TOLERANCE)
    first, second = both.copy_(x[..., None]).unbind(-1)
    fusejit.rms_norm(first, residual=second, y=first, residual_out=second)
    torch.testing.assert_close(both, torch.stack([want, x + x], -1), **TOLERANCE)


def test_the_overlap_search_agrees_with_a_list_of_bytes():
    dice = random.Random(0)

    def draw():
        shape = tuple(dice.randint(1, 4) for _ in range(dice.randint(0, 3)))
        size = dice.choice([1, 2, 4])
        address, strides = dice.randint(0, 20) * size, tuple(dice.randint(-6, 12) for _ in shape)
        places = (sum(map(int.__mul__, index, strides)) for index in itertools.product(*map(range, shape)))
        taken = [address + place * size + byte for place in places for byte in range(size)]
        return (address, size, shape, strides), taken

    def is_refused(**tensors):
        try:
            fusejit._native.refuse_overlaps("add", tensors)
        except fusejit.ArgumentError:
            return True
        return False

    for _ in range(4000):
        (a, a_bytes), (b, b_bytes) = draw(), draw()
        overlaps_itself = len(set(a_bytes)) < len(a_bytes)
        assert is_refused(y=a) == overlaps_itself
        assert is_refused(y=a, weight=b) == (overlaps_itself or bool(set(a_bytes) & set(b_bytes)))


def test_a_modulation_broadcasts_over_any_pattern_of_axes(device):
    x = torch.randn(2, 3, 4, 2, 2, WIDTH, device=device)
    scale, shift = torch.randn(2, 1, 4, 1, 2, WIDTH, device=device), torch.randn(1, 3, 1, 2, 1, WIDTH, device=device)
    for _ in range(2):
        y = fusejit.layer_norm(x, mod_scale=scale, mod_shift=shift)
        torch.testing.assert_close(y, functional.layer_norm(x, (WIDTH,)) * (1 + scale) + shift, **TOLERANCE)
    with pytest.raises(fusejit.ArgumentError, match=r"mod_shift has shape \[1, 3, 1, 2, 1, 8\]"):
        fusejit.layer_norm(x, mod_scale=scale, mod_shift=shift[..., :8])


@pytest.mark.parametrize("path", ["through_capsules", "device"])
def test_fp8_outputs_cross_and_keep_their_format_apart(path, request, device):
    request.getfixturevalue(path)
    x = torch.tensor([448.0, -96, 3, 0], device=device)
    for scale in (2.0**-132, 1.0, 1.0, 2.0**119):
        static_scale = torch.tensor([scale], device=device)
        codes = fusejit.quantize(x * static_scale, torch.float8_e4m3fn, "static", static_scale=static_scale)
        assert (codes.dtype, codes.float().tolist()) == (torch.float8_e4m3fn, x.tolist())
    for dtype in (torch.float8_e4m3fn, torch.uint8):
        y = torch.zeros(4, device=device).to(dtype)
        assert fusejit.quantize(x, "fp8_e4m3", "static", y=y).view(torch.float8_e4m3fn).float().tolist() == x.tolist()
    with pytest.raises(fusejit.ArgumentError, match="y is fp8_e5m2"):
        fusejit.quantize(x, "fp8_e4m3", "static", y=y.view(torch.float8_e5m2))


def test_names_share_one_op_and_still_name_the_call_in_an_error(device):
    x = torch.randn(3, WIDTH, device=device)
    want = fusejit.rms_norm(x, name="first")
    before = fusejit.counters()
    for number in range(200):
        assert torch.equal(fusejit.rms_norm(x[: 1 + number % 3], name=f"norm.{number}"), want[: 1 + number % 3])
    assert fusejit.counters() == before
    for name, words in (("last", 'op "last": eps'), (None, "rms_norm: eps")):
        with pytest.raises(fusejit.ArgumentError, match=words):
            fusejit.rms_norm(x, eps=-1, name=name)
    with pytest.raises(fusejit.ConfigError, match="name"):
        fusejit.rms_norm(x, name=5)
