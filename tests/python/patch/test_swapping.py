"""What patch() swaps and skips, unpatch(), and the count of calls."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrize

import fusejit
import fusejit.torch
from fusejit.torch import patch, unpatch, usage

from support.norm_modules import WIDTH, ClampingRMSNorm, RoundingRMSNorm, SwitchedLayerNorm, Weighted, randomized

TOLERANCE = {"rtol": 1e-5, "atol": 1e-5}


def rms(x, eps):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps)


def norm_with(forward, name="MyRMSNorm", **members):
    """A module with a weight, a parameter `shift` and an eps."""
    module = type(name, (Weighted,), {"forward": lambda self, x: forward(self, x), **members})()
    module.shift = nn.Parameter(torch.zeros(WIDTH))
    return randomized(module)


def by_moments(self, x):
    mean = x.mean(-1, keepdim=True)
    return (x - mean) * (x.square().mean(-1, keepdim=True) - mean * mean + self.eps) ** -0.5 * self.weight + self.shift


def by_var_mean(self, x):
    variance, mean = torch.var_mean(x, -1, correction=0, keepdim=True)
    return torch.addcmul(self.shift, self.weight, (x - mean) / (variance + self.eps).sqrt())


def in_place(self, x):
    return x.clone().mul_(x.pow(2).mean(-1, keepdim=True).add_(self.eps).rsqrt_()).mul_(self.weight)


def only_for_f16(self, x):
    return rms(x.clamp(max=60000) if x.dtype == torch.float16 else x, self.eps) * self.weight


def only_on_a_gpu(self, x):
    return rms(x.clamp(max=60000) if x.is_cuda else x, self.eps) * self.weight


def remembering(self, x):
    self.latest = x
    return rms(x, self.eps) * self.weight


def hiding_its_failure(self, x):
    try:
        x = x.clamp(max=60000)
    except Exception:
        x = x * 1
    return rms(x, self.eps) * self.weight


SPELLINGS = {
    "moments": by_moments,
    "var_mean": by_var_mean,
    "in place": in_place,
    "a sum": lambda self, x: x / ((x * x).sum(-1).unsqueeze(-1) / x.shape[-1] + self.eps).sqrt() * self.weight,
    "a view": lambda self, x: (rms(x.reshape(-1, x.size(-1)), self.eps) * self.weight).view(x.shape),
    "a fixed eps": lambda self, x: rms(x, 0.5) * (self.weight + 2),
    "the dtype's eps": lambda self, x: rms(x, torch.finfo(x.dtype).eps * 1e6) * self.weight,
    "F.rms_norm": lambda self, x: functional.rms_norm(x, x.shape[-1:], self.weight, self.eps),
    "F.layer_norm, then the weight": lambda self, x: functional.layer_norm(x, (WIDTH,)) * self.weight + self.shift,
}
LOOK_ALIKES = [  # (words of the reason for skipping, forward)
    ("calls clamp", lambda self, x: rms(x.clamp(-60000, 60000), self.eps) * self.weight),
    ("calls clamp", only_for_f16),
    ("calls clamp", hiding_its_failure),
    ("calls nan_to_num", lambda self, x: rms(x, self.eps).nan_to_num() * self.weight),
    ("no step", lambda self, x: functional.dropout(rms(x, self.eps), 0.1, self.training)),
    ("calls abs", lambda self, x: rms(x / 2 if x.abs().max() > 1e4 else x, self.eps)),
    ("square root", lambda self, x: x / (x.square().mean(-1, keepdim=True).sqrt() + self.eps) * self.weight),
    ("something else", lambda self, x: rms(x, self.eps) * 1.001),
    ("something else", lambda self, x: (x - x.mean(-1, keepdim=True)) / (x.var(-1, keepdim=True) + 1e-5).sqrt()),
    ("another axis", lambda self, x: x * (x.square().mean(0, keepdim=True) + self.eps).rsqrt() * self.weight),
    ("another axis", lambda self, x: x * (x.square().mean(-1) + self.eps).rsqrt()),
    ("sizes", lambda self, x: rms(x, self.eps) * (self.weight if x.shape[0] < 4096 else 1)),
    ("sizes", lambda self, x: rms(x, self.eps if x.numel() < 2**20 else 1e-3)),
    ("sizes", lambda self, x: rms(x.squeeze(), self.eps)),
    ("takes a slice", lambda self, x: rms(x[:4096], self.eps)),
    ("dtype or rank", lambda self, x: rms(x, self.eps) * (self.weight if x.ndim < 4 else 1)),
    ("is_contiguous", lambda self, x: rms(x, self.eps if x.is_contiguous() else 1)),
    ("tolist", lambda self, x: rms(x, self.eps) * self.weight if x.tolist() else x),
    ("move the model to the GPU", only_on_a_gpu),
    ("through torch.float16", lambda self, x: rms(x, self.eps).half().to(x.dtype)),
    ("shape and dtype", lambda self, x: rms(x.float(), self.eps)),
    ("writes into its input", lambda self, x: x.mul_((x.square().mean(-1, keepdim=True) + self.eps).rsqrt())),
    ("looks at self.shift", lambda self, x: (rms(x, self.eps) * self.weight).to(self.shift.dtype)),
    ("sets self.latest", remembering),
    ("raises ZeroDivisionError", lambda self, x: 1 / 0),
]


@pytest.mark.parametrize("forward", SPELLINGS.values(), ids=SPELLINGS)
def test_any_spelling_of_a_plain_norm_is_swapped(forward, device):
    module, x = norm_with(forward).to(device), torch.randn(3, 5, WIDTH, device=device)
    want = module(x)
    assert patch(module).swapped == {"": "MyRMSNorm"}
    torch.testing.assert_close(module(x), want, **TOLERANCE)
    assert usage(module).kernel_calls == 1


@pytest.mark.parametrize(("words", "forward"), LOOK_ALIKES)
def test_a_look_alike_is_left_as_it_was_with_the_reason(words, forward):
    module = norm_with(forward)
    before = type(module), dict(vars(module)), torch.get_rng_state().tolist()
    report = patch(module)
    assert not report.swapped
    assert words in report.skipped[""]
    assert (type(module), vars(module), torch.get_rng_state().tolist()) == before


def test_a_norm_without_parameters_is_swapped_for_the_widths_that_it_takes(device):
    class Rescale(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.width, self.eps = width, 1e-6

        def forward(self, x):
            return x * (x.square().sum(-1, keepdim=True) / (self.width or x.shape[-1]) + self.eps).rsqrt()

    for width, kernel_calls in ((None, 2), (WIDTH, 1), (24, 0)):
        module, inputs = Rescale(width), [torch.randn(3, size, device=device) for size in (WIDTH, 64)]
        wanted = [module(x) for x in inputs]
        assert patch(module).swapped
        torch.testing.assert_close([module(x) for x in inputs], wanted, **TOLERANCE)
        assert usage(module).kernel_calls == kernel_calls


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_everything_that_looks_like_a_norm_is_listed():
    class ModulatedRMSNorm(Weighted):
        def forward(self, x, scale, shift):
            return x

    class Plain(nn.GroupNorm):
        pass

    class Clipped(nn.GroupNorm):
        def forward(self, input):
            return super().forward(input).relu()

    class AdaLayerNorm(nn.Sequential):
        pass

    class NormalEstimator(nn.Identity):
        pass

    parametrized = nn.LayerNorm(WIDTH)
    parametrize.register_parametrization(parametrized, "weight", nn.Softplus())
    scripted = {"TorchScript": torch.jit.script(nn.LayerNorm(WIDTH))} if hasattr(torch.jit, "script") else {}
    skipped = {
        "leave it to PyTorch": nn.BatchNorm2d(4),
        "no layer, RMS or group norm": nn.InstanceNorm1d(4),
        "other arguments": ModulatedRMSNorm(),
        "another axis": norm_with(lambda self, x: rms(x.transpose(0, -1), self.eps).transpose(0, -1)),
        "group norm with a forward": Clipped(2, 4),
        "holds other norms": AdaLayerNorm(nn.LayerNorm(4)),
        "parametrization": parametrized,
        **scripted,
        "clamp": ClampingRMSNorm(),
    }
    report = patch(nn.ModuleDict({**skipped, "plain": Plain(2, 4), "head": NormalEstimator()}))
    assert list(report.swapped) == ["holds other norms.0", "plain"]
    assert list(report.skipped) == list(skipped)
    assert all(words in reason and "; " in reason for words, reason in report.skipped.items())


def refuse(*args, **kwargs):
    raise TypeError("not allowed")


@pytest.mark.parametrize(
    ("members", "is_swapped"),
    [
        ({"__copy__": refuse, "__deepcopy__": refuse}, True),
        ({"__getstate__": refuse}, True),
        ({"__reduce_ex__": refuse}, False),
        ({"__init_subclass__": refuse}, False),
    ],
)
def test_a_class_with_protocols_of_its_own_is_swapped_whole_or_not_at_all(members, is_swapped, device):
    odd = norm_with(lambda self, x: rms(x, self.eps) * self.weight, **members)
    model = randomized(nn.Sequential(nn.LayerNorm(WIDTH), odd, nn.LayerNorm(WIDTH))).to(device)
    x = torch.randn(3, WIDTH, device=device)
    want, report = model(x), patch(model)
    assert (list(report.swapped), list(report.skipped)) == (
        (["0", "1", "2"], []) if is_swapped else (["0", "2"], ["1"])
    )
    torch.testing.assert_close(model(x), want, **TOLERANCE)
    assert usage(model).kernel_calls == len(report.swapped)


def test_patching_works_under_any_mode_and_on_the_meta_device():
    with torch.device("meta"), torch.inference_mode(), torch.autocast("cpu"):
        assert patch(RoundingRMSNorm()).swapped


def test_a_module_that_changes_after_the_swap_runs_its_own_forward(device, monkeypatch):
    module, x = randomized(SwitchedLayerNorm()).to(device), torch.randn(2, WIDTH, WIDTH, device=device)
    patch(module)
    module(x)
    module.channels_first = True
    assert torch.equal(module(x), SwitchedLayerNorm.forward(module, x))
    module.channels_first = False
    monkeypatch.setattr(SwitchedLayerNorm, "forward", lambda self, x: x * 2)
    assert torch.equal(module(x), x * 2)
    assert [reason.split(";")[0] for reason in usage(module).reasons] == [
        "its channels_first has changed",
        "its class's forward() has been replaced",
    ]


def test_a_parametrization_after_the_swap_is_followed(device):
    module, x = randomized(RoundingRMSNorm()).to(device), torch.randn(2, WIDTH, device=device)
    patch(module)
    parametrize.register_parametrization(module, "weight", nn.Softplus())
    torch.testing.assert_close(module(x), RoundingRMSNorm.forward(module, x), **TOLERANCE)
    assert "undo that first" in unpatch(module).skipped[""]
    parametrize.remove_parametrizations(module, "weight")
    assert unpatch(module).swapped == {"": "RoundingRMSNorm"}


def test_f64_stays_with_a_module_that_works_in_f32(device):
    module = randomized(RoundingRMSNorm()).to(device, torch.float64)
    x = torch.randn(2, WIDTH, device=device, dtype=torch.float64)
    want = module(x)
    patch(module)
    assert torch.equal(module(x), want)


def test_the_filter_chooses_and_unpatch_undoes(device):
    layers = [nn.LayerNorm(WIDTH), RoundingRMSNorm(), nn.LayerNorm(WIDTH), fusejit.torch.LayerNorm(WIDTH)]
    model, x = randomized(nn.Sequential(*layers)).to(device), torch.randn(2, WIDTH, device=device)
    hooked = []
    model[1].register_forward_hook(lambda *call: hooked.append(call))
    before = [(type(module), set(vars(module))) for module in model]

    with pytest.raises(ZeroDivisionError):
        patch(model, lambda name, module: 1 / (2 - int(name)))
    assert [type(module) for module in model] == [kind for kind, _ in before]
    report = patch(model, filter=lambda name, module: name != "2")
    assert (list(report.swapped), list(report.skipped)) == (["0", "1"], ["2"])
    assert isinstance(model[0], fusejit.torch.LayerNorm)
    assert list(patch(model).swapped) == ["2"]

    kept_forward, want = model[1].forward, model(x)
    assert unpatch(model, lambda name, module: isinstance(module, nn.LayerNorm)).swapped == dict.fromkeys(
        "02", "LayerNorm"
    )
    assert unpatch(model).swapped == {"1": "RoundingRMSNorm"}
    assert [(type(module), set(vars(module))) for module in model][:3] == before[:3]
    assert type(model[3]) is type(copy.deepcopy(model)[3]) is fusejit.torch.LayerNorm
    assert not unpatch(copy.deepcopy(model)).swapped
    torch.testing.assert_close(model(x), want, **TOLERANCE)
    assert len(hooked) == 2
    assert torch.equal(kept_forward(x), model[1](x))


def test_a_module_that_refers_to_itself_is_copied_whole():
    module = RoundingRMSNorm()
    module.peers = [module]
    patch(module)
    for twin in (copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert twin.peers[0] is twin
        assert type(twin) is type(module)


def test_usage_says_how_many_calls_fell_back_and_why(device):
    model = randomized(nn.Sequential(nn.LayerNorm(WIDTH), RoundingRMSNorm())).to(device, torch.bfloat16)
    x = torch.randn(2, WIDTH, device=device, dtype=torch.bfloat16)
    patch(model)
    model(x)
    for _ in range(3):
        model[1](x[:0])
    found = usage(model)
    assert (found.kernel_calls, found.fallback_calls, found.modules["0"].fallback_calls) == (2, 3, 0)
    assert str(found).startswith("2 calls ran on fusejit's kernels, and 3 fell back\n3 because the input is empty")
    assert usage(copy.deepcopy(model)).kernel_calls == 0
    assert usage(model, reset=True) == found
    assert (usage(model).kernel_calls, usage(model).reasons) == (0, {})


def test_layers_share_compiled_code_and_their_calls_are_counted_once(device):
    torch.compiler.reset()
    graphs = []
    blocks = [randomized(nn.Sequential(RoundingRMSNorm(), nn.LayerNorm(WIDTH))).to(device) for _ in range(10)]
    step = torch.compile(
        lambda block, x: block(x), backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True
    )
    patch(model := nn.ModuleList(blocks))
    for block in blocks * 2:
        step(block, torch.randn(2, WIDTH, device=device))
    assert (len(graphs), usage(model).kernel_calls) == (1, 2)


WITHOUT_KERNELS = """
import torch, fusejit.torch
norm, x = torch.nn.LayerNorm(16, device="cuda").requires_grad_(False), torch.randn(2, 16, device="cuda")
want = norm(x)
fusejit.torch.patch(norm)
try:
    print(torch.equal(norm(x), want) and torch.equal(norm(x), want), fusejit.torch.usage(norm))
except fusejit.CacheError as error:
    print(error)
"""


@pytest.mark.gpu
def test_a_missing_compiler_leaves_calls_to_pytorch_unless_a_miss_should_fail(python, tmp_path):
    bare = {"FUSEJIT_NVRTC": "nothing", "FUSEJIT_CACHE_DIR": tmp_path}
    output = python("-c", WITHOUT_KERNELS, **bare)
    assert output.startswith("True 0 calls")
    assert "2 because the kernel is not available" in output
    assert "on_miss is fail" in python("-c", WITHOUT_KERNELS, **bare, FUSEJIT_ON_MISS="fail")


@pytest.mark.gpu
def test_a_norm_that_looks_at_the_device_is_proved_on_the_gpu():
    harmless = norm_with(lambda self, x: rms(x, self.eps) * self.weight.to(x.device))
    clamping = norm_with(only_on_a_gpu)
    report = patch(nn.Sequential(harmless, clamping).cuda())
    assert (list(report.swapped), "calls clamp" in report.skipped["1"]) == (["0"], True)
