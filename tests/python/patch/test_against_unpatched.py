"""Each norm in each situation: a patched module gives what the unpatched one gives, and counts the call."""

import contextlib
import copy
import io
import pickle

import pytest
import torch
from torch import fx, nn
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils.flop_counter import FlopCounterMode

import fusejit.torch

from support import tensor_kinds as kinds
from support.norm_modules import WIDTH, OffsetRMSNorm, RoundingRMSNorm, SwitchedLayerNorm, UnbiasedLayerNorm, randomized

pytestmark = pytest.mark.filterwarnings("ignore")

NORMS = {
    "layer": lambda: nn.LayerNorm(WIDTH),
    "layer over two axes": lambda: nn.LayerNorm((WIDTH, WIDTH), bias=False),
    "rms": lambda: nn.RMSNorm(WIDTH),
    "group": lambda: nn.GroupNorm(4, WIDTH),
    "rounding rms": RoundingRMSNorm,
    "offset rms": OffsetRMSNorm,
    "unbiased layer": UnbiasedLayerNorm,
    "layer subclass": SwitchedLayerNorm,
}
SHAPE = (2, WIDTH, WIDTH, WIDTH)
TOLERANCES = {torch.float32: {"rtol": 1e-5, "atol": 1e-5}, torch.bfloat16: {"rtol": 1.6e-2, "atol": 1e-3}}


@pytest.fixture(autouse=True)
def prove_each_class_once(monkeypatch):
    """patch() starts afresh in case a class has changed. These do not, and their proofs would take half the time."""
    monkeypatch.setattr(fusejit.torch._patch.models, "forget_formulas", lambda: None)


class DoubledNorms(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        doubles = function in (
            functional.layer_norm,
            functional.rms_norm,
            functional.group_norm,
            torch.rsqrt,
            torch.sqrt,
        )
        return function(*args, **(kwargs or {})) * 2 if doubles else function(*args, **(kwargs or {}))


def under(context):
    def call(model, x):
        with context(x):
            return model(x)

    return call


def on(kind):
    return lambda model, x: model(kind(x))


def moved(*to):
    return lambda model, x: model.to(*to)(x.to(*to))


def with_parameters(kind, of_input=lambda x: x):
    def call(model, x):
        for name, parameter in list(model[0].named_parameters()):
            model[0]._parameters[name] = kind(parameter.detach())
        return model(of_input(x))

    return call


def after_copy(copier):
    """The copy has weights of its own, and the first keeps working."""

    def call(model, x):
        twin = copier(model)
        assert type(twin[0]) is type(model[0])
        twin[0].weight.mul_(2)
        return model(x) + twin(x) * 4

    return call


def compiled_then(copier):
    def call(model, x):
        model[0].compile(backend="eager")
        return after_copy(copier)(model, x)

    return call


def saved(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def reloaded(script):
    torch.jit.save(script, file := io.BytesIO())
    assert "fusejit::" not in str(script.inlined_graph)
    return torch.jit.load(io.BytesIO(file.getvalue()))


def compiled(call, fullgraph=True, **options):
    return lambda model, x: torch.compile(call, backend="aot_eager", fullgraph=fullgraph, **options)(model, x)


def by_keyword(model, x):
    name = "hidden_states" if isinstance(model[0], RoundingRMSNorm | UnbiasedLayerNorm) else "input"
    return model[0](**{"x" if isinstance(model[0], nn.RMSNorm | OffsetRMSNorm | SwitchedLayerNorm) else name: x})


def with_eps(eps):
    def call(model, x):
        model[0].eps = eps
        return model(x)

    return call


def gradient(model, x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(model(x).pow(3).sum(), x)[0]


def tangent(model, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(model(forward_ad.make_dual(x, x.flip(0)))).tangent


def faked(model, x):
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        return model(mode.from_tensor(x))


def in_graph(model, x):
    model(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = model(x)
    graph.replay()
    return y


def with_listed_shape(model, x):
    if hasattr(model[0], "normalized_shape"):
        model[0].normalized_shape = list(model[0].normalized_shape)
    return model(x)


def with_replica(model, x):
    replica = model[0]._replicate_for_data_parallel()
    for name, parameter in model[0]._parameters.items():
        setattr(replica, name, None if parameter is None else parameter * 2)
    return replica(x)


def compiled_on_dtensors(model, x):
    with_parameters(kinds.distributed, kinds.distributed)(model, x)
    return compiled(on(lambda x: x))(model, kinds.distributed(x))


ON_THE_KERNEL = {
    "plain": on(lambda x: x),
    "bf16": moved(torch.bfloat16),
    "small bf16": lambda model, x: model.bfloat16()(x.bfloat16() / 1000),
    "a Parameter": on(lambda x: nn.Parameter(x, requires_grad=False)),
    "by keyword": by_keyword,
    "a list as normalized_shape": with_listed_shape,
    "a new eps": with_eps(0.5),
    "transposed heads": on(lambda x: x.transpose(1, 2)),
    "a slice": on(lambda x: torch.cat([x, x], -1)[..., WIDTH:]),
    "a slice with one sample": on(lambda x: x[::2]),
    "every other value": on(lambda x: torch.cat([x, x], -1)[..., ::2]),
    "a broadcast": on(lambda x: x[:1].expand(SHAPE)),
    "inference mode": under(lambda x: torch.inference_mode()),
    "a default device": under(lambda x: torch.device("meta")),
    "f32 under autocast": under(lambda x: torch.autocast(x.device.type, torch.bfloat16)),
    "bf16 under autocast": lambda model, x: under(lambda x: torch.autocast(x.device.type, x.dtype))(
        model.bfloat16(), x.bfloat16()
    ),
    "deepcopy": after_copy(copy.deepcopy),
    "pickle": after_copy(lambda model: pickle.loads(pickle.dumps(model))),
    "torch.save": after_copy(saved),
    "a shallow copy": lambda model, x: copy.copy(model[0])(x) + model(x),
    "a replica": with_replica,
    "functional_call": lambda model, x: torch.func.functional_call(model, {"0.weight": model[0].weight * 2}, x),
    "compile, then deepcopy": compiled_then(copy.deepcopy),
    "compile, then pickle": compiled_then(saved),
    "torch.compile": compiled(on(lambda x: x)),
    "torch.compile, transposed": compiled(on(lambda x: x.transpose(1, 2)), dynamic=True),
    "torch.export": lambda model, x: torch.export.export(model, (x,), strict=False).module()(x),
    "strict torch.export": lambda model, x: torch.export.export(model, (x,), strict=True).module()(x),
    "a CUDA graph": pytest.param(in_graph, marks=pytest.mark.gpu),
}
LEFT_TO_PYTORCH = {
    "the CPU": pytest.param(moved("cpu"), marks=pytest.mark.gpu),
    "meta": moved("meta"),
    "a weight elsewhere": with_parameters(lambda weight: weight.to("meta")),
    "integer parameters": with_parameters(torch.Tensor.int),
    "integers": on(torch.Tensor.long),
    "no rows": on(lambda x: x[:0]),
    "no axes": on(lambda x: x[0, 0, 0, 0]),
    "nine axes": on(lambda x: x.view(2, WIDTH, 1, 1, 1, 1, 1, WIDTH, WIDTH)),
    "another width": on(lambda x: x[:, :1, :, :1]),
    "no tensor": on(lambda x: [x]),
    "a negative eps": with_eps(-1e-3),
    "a subclass": on(kinds.tagged),
    "a subclass with other values": on(kinds.halved),
    "subclass parameters": with_parameters(kinds.halved),
    "a negated view": on(kinds.negated),
    "negated parameters": with_parameters(kinds.negated),
    "a pending collective": on(kinds.pending),
    "pending parameters": with_parameters(kinds.pending),
    "DTensors": with_parameters(kinds.distributed, kinds.distributed),
    "sparse": on(torch.Tensor.to_sparse),
    "nested": on(kinds.nested),
    "jagged": on(kinds.jagged),
    "fake tensors": faked,
    "a dispatch mode": under(lambda x: FlopCounterMode(display=False)),
    "a function mode": under(lambda x: DoubledNorms()),
    "a gradient": gradient,
    "a tangent": tangent,
    "vmap": lambda model, x: torch.vmap(model)(torch.stack([x, x * 2])),
    "vmap over weights": lambda model, x: torch.vmap(lambda w: torch.func.functional_call(model, {"0.weight": w}, x))(
        torch.stack([model[0].weight, model[0].weight * 2])
    ),
    "func.grad": lambda model, x: torch.func.grad(lambda x: model(x).pow(3).sum())(x),
    "functionalize": lambda model, x: torch.func.functionalize(model)(x),
    "jit.trace": lambda model, x: reloaded(torch.jit.trace(model, x, check_trace=False))(x * 2),
    "make_fx": lambda model, x: make_fx(model)(x)(x * 2),
    "torch.compile of vmap": compiled(lambda model, x: torch.vmap(model)(torch.stack([x, x * 2])), fullgraph=False),
    "torch.compile of DTensors": compiled_on_dtensors,
    "torch.compile on meta": lambda model, x: compiled(on(lambda x: x))(model.to("meta"), x.to("meta")),
}
# The kernel may take these for some norms. No call is counted where PyTorch compiles the original's source.
EITHER_WAY = {
    "scattered rows": on(lambda x: x.transpose(2, 3)),
    "reversed axes": on(lambda x: x.permute(0, 3, 2, 1).contiguous().permute(0, 3, 2, 1)[..., :WIDTH]),
    "three axes, transposed": on(lambda x: x[:, 0].transpose(1, 2)),
    "a transposed broadcast": on(lambda x: x[:1].expand(SHAPE).transpose(1, 2)),
    "torch.compile, scattered rows": compiled(on(lambda x: x[:, 0].transpose(1, 2))),
    "a conjugate's imaginary part": on(kinds.imaginary),
    "jit.script": lambda model, x: reloaded(torch.jit.script(model))(x),
    "fx": lambda model, x: fx.symbolic_trace(model)(x),
    "fx of the norm alone": lambda model, x: fx.symbolic_trace(model[0])(x),
}


def outcome(situation, model, x):
    torch.compiler.reset()
    try:
        return situation(model, x.clone())
    except AssertionError:
        raise
    except Exception as error:
        return error


def describe(y):
    parts = y.unbind() if y.is_nested else [y]
    return type(y), y.dtype, y.device, [(part.shape, part.layout == torch.strided and part.stride()) for part in parts]


def values(y):
    y = y.to_local() if hasattr(y, "to_local") else y
    return torch.stack(y.unbind()) if y.is_nested else (y.to_dense() + 0).as_subclass(torch.Tensor)


def in_f32(model):
    """The model's group norm then rounds only its result."""
    norm = model[0]
    norm.forward = lambda x: torch.group_norm(
        x.float(), norm.num_groups, norm.weight.float(), norm.bias.float(), norm.eps
    ).to(x.dtype)
    return model


def compare(norm, situation, device, *, exactly=False):
    """Returns the patched model's usage, or None where the situation makes the unpatched one raise."""
    original = randomized(nn.Sequential(NORMS[norm]())).to(device)
    model = copy.deepcopy(original)
    assert list(fusejit.torch.patch(model).swapped) == ["0"]
    x = torch.randn(SHAPE, device=device)
    model(x)  # so that the situation also meets what a call leaves behind
    fusejit.torch.usage(model, reset=True)

    want, got = outcome(situation, original, x), outcome(situation, model, x)
    if isinstance(want, Exception):
        assert type(got) is type(want)
        return None
    if isinstance(got, Exception):
        raise got
    assert describe(got) == describe(want)
    if not (want.is_meta or isinstance(want, FakeTensor)):
        if norm == "group" and want.dtype == torch.bfloat16 and not exactly:
            want = outcome(situation, in_f32(original), x)  # PyTorch's GPU kernel rounds its statistics to bf16
        tolerances = {"rtol": 0, "atol": 0} if exactly else TOLERANCES[want.dtype]
        torch.testing.assert_close(values(got), values(want), equal_nan=exactly, **tolerances)
    return fusejit.torch.usage(model)


def table(situations):
    def as_case(name, entry):
        return pytest.param(*getattr(entry, "values", [entry]), marks=getattr(entry, "marks", ()), id=name)

    def decorate(test):
        cases = [as_case(*item) for item in situations.items()]
        return pytest.mark.parametrize("norm", NORMS)(pytest.mark.parametrize("situation", cases)(test))

    return decorate


@table(ON_THE_KERNEL)
def test_the_kernel_gives_the_originals_result(norm, situation, device):
    usage = compare(norm, situation, device)
    assert usage.kernel_calls > 0
    if situation is ON_THE_KERNEL["strict torch.export"] and torch.__version__ < "2.11":
        # Strict export runs the module once more, on fake tensors, and throws the result away.
        usage.reasons.pop("FakeTensorMode expects PyTorch's own ops", None)
    assert usage.reasons == {}


@table(LEFT_TO_PYTORCH)
def test_the_original_runs_and_the_call_is_counted(norm, situation, device, process_group):
    if usage := compare(norm, situation, device, exactly=True):
        assert usage.kernel_calls == 0 < usage.fallback_calls


@table(EITHER_WAY)
def test_other_calls_give_the_originals_result(norm, situation, device):
    compare(norm, situation, device)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("tracer", [lambda model, x: fx.symbolic_trace(model), lambda model, x: make_fx(model)(x)])
def test_a_tracer_gets_the_unpatched_models_graph(norm, tracer, device):
    model, x = randomized(nn.Sequential(NORMS[norm]())).to(device), torch.randn(SHAPE, device=device)
    before = tracer(model, x).code
    fusejit.torch.patch(model)
    assert tracer(model, x).code == before


@pytest.mark.parametrize("norm", NORMS)
def test_a_model_on_the_cpu_gives_pytorchs_bits(norm):
    model, x = randomized(NORMS[norm]()), torch.randn(SHAPE)
    want = model(x)
    fusejit.torch.patch(model)
    assert torch.equal(model(x), want)
    assert "on the device cpu" in str(fusejit.torch.usage(model))


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_holds_the_op(strict, device):
    model = randomized(nn.Sequential(*(make() for make in NORMS.values()))).to(device)
    fusejit.torch.patch(model)
    batch = {"input": {0: torch.export.Dim("batch", max=100)}}
    program = torch.export.export(model, (torch.randn(SHAPE, device=device),), dynamic_shapes=batch, strict=strict)
    assert [node.target for node in program.graph.nodes].count(torch.ops.fusejit.run.default) == len(NORMS)
    x = torch.randn(3, *SHAPE[1:], device=device)
    assert torch.equal(program.module()(x), model(x))


@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx_gets_the_unpatched_models_graph(dynamo, device, tmp_path):
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnxscript")
    model = randomized(nn.Sequential(*(make() for name, make in NORMS.items() if name != "rms"))).to(device)

    def operators():
        with contextlib.redirect_stdout(None):
            torch.onnx.export(model, (torch.randn(SHAPE, device=device),), tmp_path / "model.onnx", dynamo=dynamo)
        return [node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node]

    before = operators()
    fusejit.torch.patch(model)
    assert operators() == before


@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize(
    ("shape", "memory_format"), [((2, WIDTH, 3, 5), torch.channels_last), ((2, WIDTH, 2, 3, 5), torch.channels_last_3d)]
)
def test_only_a_channels_last_format_is_kept_by_a_group_norm(shape, memory_format, compiles, device):
    norm = randomized(fusejit.torch.GroupNorm(4, WIDTH)).to(device)
    call = torch.compile(norm, backend="aot_eager", fullgraph=True) if compiles else norm
    x = torch.randn(shape, device=device).contiguous(memory_format=memory_format)
    for view, kept in ((x, memory_format), (x[..., :3], torch.contiguous_format)):
        y = call(view)
        assert y.stride() == torch.empty(view.shape, memory_format=kept).stride()
        torch.testing.assert_close(y, functional.group_norm(view, 4, norm.weight, norm.bias), **TOLERANCES[y.dtype])
    assert fusejit.torch.usage(norm).reasons == {}
