"""Op on other libraries' tensors, with stream= and every output given."""

import ctypes
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn import functional

import fusejit

from support import tensor_kinds as kinds
from support.capsules import CUDA, claim_gpu
from support.norm_modules import WIDTH

NORM = {"op": "rms_norm", "dtype": "f32", "shape": [-1, WIDTH], "inputs": ["weight"], "outputs": ["rstd"]}
# One sample this large takes scratch memory.
GROUPS = {"op": "group_norm", "dtype": "f32", "shape": [1, 512, 256, WIDTH], "layout": "NHWC", "groups": 4}
TOLERANCE = {"rtol": 1e-5, "atol": 1e-5}


class Foreign:
    """A tensor of a library that fusejit does not know."""

    def __init__(self, tensor):
        self.tensor, self.streams = tensor, []

    def __dlpack_device__(self):
        return CUDA, 0

    def __dlpack__(self, *, stream):
        self.streams.append(stream)
        return claim_gpu(torch.to_dlpack(self.tensor))


def arguments_for(device):
    shapes = {"x": (5, WIDTH), "weight": (WIDTH,), "y": (5, WIDTH), "rstd": (5,)}
    return {name: Foreign(torch.randn(shape, device=device)) for name, shape in shapes.items()}


def groups_of(x):
    return functional.group_norm(x.movedim(-1, 1).double(), 4).movedim(1, -1).float()


@pytest.mark.parametrize(
    "stream",
    [
        0,
        SimpleNamespace(__cuda_stream__=lambda: (0, 0)),
        SimpleNamespace(cuda_stream=0),
        SimpleNamespace(ptr=0),
        SimpleNamespace(handle=ctypes.c_void_p(0)),
    ],
)
def test_any_librarys_tensors_are_read_and_written(stream, device):
    arguments = arguments_for(device)
    outputs = fusejit.Op(NORM)(**arguments, eps=0.5, stream=stream)
    assert outputs == {"y": arguments["y"], "rstd": arguments["rstd"]}
    x, weight, y, _ = (argument.tensor for argument in arguments.values())
    torch.testing.assert_close(y, functional.rms_norm(x, (WIDTH,), weight, 0.5), **TOLERANCE)
    assert arguments["x"].streams == [1]  # DLPack's name for the default stream


def test_bare_capsules_get_their_scratch_memory(device):
    x, y = torch.randn(2, *GROUPS["shape"], device=device)
    fusejit.Op(GROUPS)(x=Foreign(x).__dlpack__(stream=1), y=Foreign(y).__dlpack__(stream=1), stream=0)
    torch.testing.assert_close(y, groups_of(x), **TOLERANCE)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x: {"rstd": None}, "rstd is missing; with stream="),
        (lambda x: {"x": None}, "x is missing"),
        (lambda x: {"weight": [1.0]}, "weight is a list"),
        (lambda x: {"weight": np.ones(WIDTH, "float32")}, "weight is on the CPU"),
        (lambda x: {"x": Foreign(x.short())}, "x is of another type"),
        (lambda x: {"x": Foreign(x.t().contiguous().t())}, "x has shape .* it should be contiguous"),
        (lambda x: {"x": Foreign(x.to_sparse())}, "x cannot be read through DLPack"),
        (lambda x: {"x": kinds.negated(x)}, "x is a negated view"),
        (lambda x: {"x": x.requires_grad_()}, "x needs a gradient"),
        (lambda x: {"stream": "main"}, "stream is 'main'"),
        (lambda x: {"stream": -1}, "stream is -1"),
        (lambda x: {"stream": None}, "Op takes it, with stream="),
    ],
)
def test_a_bad_argument_is_refused_by_name(change, words, device):
    arguments = arguments_for(device)
    with pytest.raises(fusejit.ArgumentError, match=words):
        fusejit.Op(NORM)(**{**arguments, "stream": 0, **change(arguments["x"].tensor)})


@pytest.mark.usefixtures("fake_driver")
def test_a_read_only_tensor_is_an_input_but_no_output(device):
    class ReadOnly(Foreign):
        def __dlpack__(self, *, stream, **options):
            array = self.tensor.numpy()
            array.flags.writeable = False
            return claim_gpu(array.__dlpack__(**options))

    op, arguments = fusejit.Op(NORM), arguments_for(device)
    x, weight, y, _ = (argument.tensor for argument in arguments.values())
    op(**arguments | {"x": ReadOnly(x)}, stream=0)
    torch.testing.assert_close(y, functional.rms_norm(x, (WIDTH,), weight, 1e-6), **TOLERANCE)
    with pytest.raises(fusejit.ArgumentError, match="y is read-only"):
        op(**arguments | {"y": ReadOnly(y)}, stream=0)


@pytest.mark.gpu
def test_the_launch_waits_for_its_inputs_and_can_be_captured():
    op, stream = fusejit.Op(GROUPS), torch.cuda.Stream()
    x, y = torch.zeros(2, *GROUPS["shape"], device="cuda").unbind()
    op(x=x, y=y, stream=stream)
    torch.cuda.synchronize()
    torch.cuda._sleep(100_000_000)
    version = y._version
    op(x=x.normal_(), y=y, stream=stream)
    stream.synchronize()
    assert y._version > version + 1
    torch.testing.assert_close(y, groups_of(x), **TOLERANCE)

    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        op(x=x, y=y, stream=stream)
    x.normal_()
    graph.replay()
    torch.testing.assert_close(y, groups_of(x), **TOLERANCE)


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "codes"), [("float32", None), ("bfloat16", None), ("float16", "float8_e4m3fn")])
def test_jax_arrays_on_numbas_stream(dtype, codes, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    quant = {"quant": {"dtype": codes, "mode": "static"}} if codes else {}
    x = jax.random.normal(jax.random.key(0), GROUPS["shape"], dtype)
    stream = pytest.importorskip("numba.cuda").stream()
    y = fusejit.Op(GROUPS | quant | {"dtype": dtype})(x=x, y=jax.numpy.zeros(x.shape, codes or dtype), stream=stream)[
        "y"
    ]
    stream.synchronize()
    got, given = (torch.from_numpy(np.array(array.astype("float32"))) for array in (y, x))
    rtol, atol = {"float32": (1e-5, 1e-5), "bfloat16": (8e-3, 1e-3), "float16": (2**-4 + 1e-3, 2**-10 + 1e-4)}[dtype]
    torch.testing.assert_close(got, groups_of(given), rtol=rtol, atol=atol)
