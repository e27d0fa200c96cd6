"""Each op that an expression takes, against eager PyTorch: in every mix of dtypes, on values that are not finite."""

import itertools
import math

import pytest
import torch
from torch.nn import functional

from fusejit.torch import fusion_report
from fusejit.torch._compile.fuser import passes
from fusejit.torch._compile.graph.aliases import is_alias
from fusejit.torch._compile.graph.nodes import FUSED_CALLS, name_of

from support.fuser_checks import compiled

F16, BF16, F32, F64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
I8, I32, I64, BOOL = torch.int8, torch.int32, torch.int64, torch.bool
REALS = [0.0, -0.0, 1, -1, 0.1, 0.5, -1.5, 2.5, 3, -7.3, 21, 300, -6e4, math.inf, -math.inf, math.nan]
WHOLES = [1, -1, 2, 3, -3, 5, -7, 11, 127, -128, 257, 2049, 2**24 + 1, -(2**31), 2**31 - 1, 2**40 + 1]
TOLERANCES = {F16: (1e-3, 1e-4), BF16: (8e-3, 1e-3), F32: (1e-5, 1e-5), F64: (1e-12, 1e-12)}  # those of docs/ops.md

OF_ONE = {
    **{name: getattr(torch, name) for name in ("neg", "abs", "sign", "sqrt", "rsqrt", "reciprocal", "relu", "sigmoid")},
    **{name: getattr(torch, name) for name in ("exp", "exp2", "expm1", "erf", "log", "log2", "log10", "log1p")},
    **{name: getattr(torch, name) for name in ("sin", "cos", "tanh", "atan", "floor", "ceil", "round", "trunc")},
    **{name: getattr(torch, name) for name in ("isnan", "isinf", "nan_to_num", "logical_not", "bitwise_not")},
    **{name: getattr(functional, name) for name in ("silu", "mish", "softplus", "elu", "selu", "relu6", "leaky_relu")},
    **{name: getattr(functional, name) for name in ("hardswish", "hardsigmoid", "hardtanh")},
    **{f"power {n}": (lambda x, n=n: x**n) for n in (2, 3, 0.5, -0.5, -1.0, -2.0, 1.7)},
    **{f"to {dtype}": (lambda x, dtype=dtype: x.to(dtype)) for dtype in (F16, BF16, F32, F64, BOOL)},
    **{f"clamped to {d}": (lambda x, d=d: x.clamp(-99, 99).nan_to_num().to(d)) for d in (I8, I32, I64)},
    "to fp8": lambda x: x.clamp(-99, 99).to(torch.float8_e4m3fn).float(),
    "a power of a number": lambda x: 2.5**x,
    "plus a real": lambda x: x + 0.1,
    "plus an integer": lambda x: x + 3,
    "from a number": lambda x: 1 - x,
    "by a number": lambda x: x / 3,
    "above a real": lambda x: x > 0.1,
    "equal to a real": lambda x: x == 0.1,
    "crossed bounds": lambda x: x.clamp(1, -1),
    "steep softplus": lambda x: functional.softplus(x, 2, 5),
    "beside ones": lambda x: torch.maximum(x, torch.ones_like(x)),
    "a rounded step decides": lambda x: (x * 0.1 + 1) > 1.01,
}
OF_TWO = {
    **{name: getattr(torch, name) for name in ("add", "sub", "mul", "div", "minimum", "maximum", "remainder", "fmod")},
    **{name: getattr(torch, name) for name in ("eq", "ne", "lt", "le", "gt", "ge", "pow", "floor_divide")},
    **{name: getattr(torch, name) for name in ("logical_and", "logical_or", "logical_xor")},
    **{name: getattr(torch, name) for name in ("bitwise_and", "bitwise_or", "bitwise_xor")},
    "add with alpha": lambda x, y: torch.add(x, y, alpha=-1),
    "div to zero": lambda x, y: torch.div(x, y, rounding_mode="trunc"),
    "with a tensor of no axes": lambda x, y: x * y[4],
    "where": lambda x, y: torch.where(y > 0, x, y),
    "where with a number": lambda x, y: torch.where(x < y, x, -2.3),
    "masked_fill": lambda x, y: x.masked_fill(x < y, 1),
    "clamp by a tensor": lambda x, y: x.clamp(min=y),
    "addcmul": lambda x, y: torch.addcmul(x, x, y, value=2),
    "addcdiv": lambda x, y: torch.addcdiv(x, x, y),
    "lerp": lambda x, y: torch.lerp(x, y, 0.75),
}
PAIRS = [(F16, F16), (BF16, BF16), (F32, F64), (F16, BF16), (BF16, F32), (I64, BF16), (F16, I32), (BOOL, F32)]
PAIRS += [(I8, I8), (I32, I64), (I8, BOOL), (BOOL, BOOL)]
# PyTorch floors a quotient of reals by steps of its own, and raises to an integer's power by repeated products.
LEFT_TO_PYTORCH = {"floor_divide": torch.is_floating_point, "div to zero": torch.is_floating_point}
LEFT_TO_PYTORCH["pow"] = lambda result: not result.is_floating_point()


def values_of(dtype, device):
    """No integer is 0, since PyTorch's quotient by that depends on the device."""
    if dtype == BOOL:
        return torch.arange(len(WHOLES), device=device) % 3 == 0
    if dtype.is_floating_point:
        return torch.tensor(REALS, dtype=F64, device=device).to(dtype)
    wrapped = torch.tensor(WHOLES, device=device).to(dtype)
    return wrapped.masked_fill(wrapped == 0, 9)


@pytest.fixture
def left(monkeypatch):
    """The ops that stay PyTorch's."""
    names, run = [], passes.Fuser.run

    def run_and_look(fuser):
        run(fuser)
        nodes = [node for node in fuser._editor.graph.nodes if not is_alias(node)]
        names[:] = [name for name in map(name_of, nodes) if name not in ("", "getitem", *FUSED_CALLS)]

    monkeypatch.setattr(passes.Fuser, "run", run_and_look)
    return names


def eager_result(function, inputs):
    """None if the op does not take these dtypes, or has nothing to do."""
    try:
        result = function(*inputs)
    except (RuntimeError, NotImplementedError, TypeError):
        return None
    return None if any(result is each for each in inputs) else result


@torch.no_grad()
def check_all(function, cases, name=""):
    """One graph holds all cases, since a compile takes longer than they do."""
    wanted = {place: result for place, case in enumerate(cases) if (result := eager_result(function, case)) is not None}
    taken = {
        place: result for place, result in wanted.items() if not LEFT_TO_PYTORCH.get(name, lambda _: False)(result)
    }
    with fusion_report() as report:
        got = compiled(lambda all_inputs: [function(*each) for each in all_inputs], "fusejit_eager")(
            [cases[place] for place in taken]
        )
    assert report.fused, report
    for ours, (place, eager) in zip(got, taken.items(), strict=True):
        rtol, atol = TOLERANCES.get(eager.dtype, (0, 0))
        dtypes = [each.dtype for each in cases[place]]
        torch.testing.assert_close(
            ours, eager, rtol=rtol, atol=atol, equal_nan=True, msg=lambda text, d=dtypes: f"{d}: {text}"
        )


@pytest.mark.parametrize("name", OF_ONE)
def test_an_op_of_one_tensor(name, fuser_device, left, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    dtypes = [F16, BF16, F32, F64, I8, I32, I64, BOOL]
    if fuser_device == "cpu" and name.endswith("0.5"):
        dtypes.remove(F16)  # only there does PyTorch take it for no root, which shows at -inf and -0
    if fuser_device != "cpu" and name in ("hardswish", "hardsigmoid"):
        dtypes.remove(F64)  # there PyTorch takes 1/6 in f32, and so is 3e-8 from its own result on the CPU
    check_all(OF_ONE[name], [[values_of(dtype, fuser_device)] for dtype in dtypes])
    assert not left


@pytest.mark.parametrize("name", OF_TWO)
def test_an_op_of_two_tensors(name, fuser_device, left):
    needs_numbers = name in ("remainder", "fmod", "floor_divide", "div to zero", "add with alpha")
    pairs = [(a, b) for a, b in PAIRS if not (needs_numbers and b == BOOL)]
    check_all(OF_TWO[name], [[values_of(a, fuser_device)[:, None], values_of(b, fuser_device)] for a, b in pairs], name)
    assert not left


def batch_norm(x, places):
    statistics = (x[0, :, 0, 0], x[0, :, 0, 1].abs(), x[0, :, 1, 0], x[0, :, 1, 1])
    return functional.batch_norm(x, *statistics) + x


MOVES = {
    "a transposed copy": lambda x, places: x.permute(0, 2, 3, 1).contiguous(),
    "windows": lambda x, places: x.unflatten(2, (-1, 2)).permute(0, 2, 1, 3, 4).flatten(0, 1) * 2,
    "its own transpose": lambda x, places: x[..., :6, :6] - x[..., :6, :6].mT,
    "a slice with steps": lambda x, places: x[:, 1::2, :, 1::3] * x[:, :1, :, :1],
    "cat of rows": lambda x, places: torch.cat([x, x[:, :3], x], 1) + 1,
    "cat of columns": lambda x, places: torch.cat([x[..., 3:], x[..., :5]], -1),
    "cat of results": lambda x, places: torch.cat([x.tanh(), x, functional.gelu(x)], -1),
    "cat of one place": lambda x, places: torch.cat([x[:, :1] * 2, x], 1),
    "cat with an empty tensor": lambda x, places: torch.cat([x.new_empty(0), x.transpose(1, 2)], -2),
    "cat, then other axes": lambda x, places: torch.cat([x, x], 1).unflatten(1, (4, 4)).transpose(1, 2).contiguous(),
    "stack": lambda x, places: torch.stack([-x, x, x * x], 2),
    "pad": lambda x, places: functional.pad(x, (1, 2, -1, 3, 0, 1), value=0.3),
    "roll": lambda x, places: x.roll((-2, 11), (2, 3)),
    "flip": lambda x, places: x.flip(1, -1),
    "repeat": lambda x, places: x[0].repeat(2, 1, 3, 2),
    "upsampling": lambda x, places: functional.interpolate(x + 1, scale_factor=2.0),
    "pixel shuffle": lambda x, places: functional.pixel_shuffle(x, 2),
    "pixel unshuffle": lambda x, places: functional.pixel_unshuffle(x, 2),
    "embedding": lambda x, places: functional.embedding(places, x[0, :, 0])
    + functional.embedding(places[:1], x[1, :, 0]),
    "index": lambda x, places: x[:, places - 4, places[:1] // 2],
    "index_select": lambda x, places: x.index_select(-1, places[0]),
    "gather": lambda x, places: x[0, :3, 0].gather(1, places),
    "arange": lambda x, places: x
    * (torch.arange(2, 34, 2, device=x.device) <= torch.arange(x.shape[2], device=x.device)[:, None] * 3),
    "batch norm": batch_norm,
    "prelu": lambda x, places: functional.prelu(x, x[0, :, 0, 0]),
}


@pytest.mark.parametrize(("name", "dynamic"), list(itertools.product(MOVES, [False, True])))
@torch.no_grad()
def test_an_op_that_moves_values(name, dynamic, fuser_device, left):
    call = compiled(MOVES[name], "fusejit_eager", dynamic=dynamic)
    layouts = [(2, 6, torch.contiguous_format), (5, 10, torch.contiguous_format), (2, 6, torch.channels_last)]
    for samples, height, layout in layouts:
        x = torch.randn(samples, 8, height, 16, device=fuser_device).contiguous(memory_format=layout)
        places = torch.randint(8, (3, 5), device=fuser_device)
        torch.testing.assert_close(call(x, places), MOVES[name](x, places), rtol=1e-5, atol=1e-5)
        assert dynamic or set(left) <= {"new_empty"}


@torch.no_grad()
def test_a_token_outside_its_table_gives_nan(fuser_device):
    table, tokens = torch.randn(5, 8, device=fuser_device), torch.tensor([4, 5, -1, 0], device=fuser_device)
    got = compiled(lambda table, tokens: functional.embedding(tokens, table) * 2, "fusejit_eager")(table, tokens)
    assert torch.equal(got[::3], table[[4, 0]] * 2)
    assert got[1:3].isnan().all()


@torch.no_grad()
def test_a_chain_past_the_limits_is_cut_into_calls(fuser_device, left):
    def long_sum(*terms):
        total = terms[0]
        for step in range(70):
            total = total * 0.9 + terms[step % len(terms)]
        return total

    terms = torch.randn(11, 4, 8, device=fuser_device).unbind()
    torch.testing.assert_close(compiled(long_sum, "fusejit_eager")(*terms), long_sum(*terms), rtol=1e-5, atol=1e-5)
    assert not left
