"""A fused graph needs no more memory and no more copies than eager PyTorch, and no more compiles than Inductor."""

import pytest
import torch
from torch import nn
from torch._dynamo.utils import counters
from torch.nn import functional

import fusejit.torch
from fusejit.torch import fusion_report

from support.eager_checks import assert_as_eager
from support.fuser_cases import W, rms
from support.fuser_checks import Norm, compiled, each_backend, steps_in


@torch.library.custom_op("fusejit_tests::store", mutates_args=("cache",))
def store(cache: torch.Tensor, y: torch.Tensor) -> None:
    cache[:, 100:101] = y


def by_slice(cache, y):
    cache[:, 100:101] = y


def by_two_indices(cache, y):
    cache[1, 7] = y[0, 0]
    cache[2].transpose(0, 1)[:, 9].mul_(y[1, 0])


def by_places(cache, y):
    cache.view(-1, W)[torch.arange(4, device=y.device) * 5] = y[:, 0]


def by_a_part(cache, y):
    keys, values = cache.chunk(2, 1)
    keys.index_copy_(1, torch.full((1,), 3, device=y.device), y)
    values[:, :1].add_(y.double())


def all_over(cache, y):
    cache.mul_(0.5).add_(y)


def into_a_new_tensor(cache, y):
    new = torch.zeros_like(cache)
    for place in range(3):
        new[:, place] = y[:, 0]
    return new


def into_a_product(cache, y):
    product = cache.view(2, 2, 512, W) @ cache[0, :W].expand(2, 2, W, W)  # which is a view of a batch of products
    for row in range(1, 3):
        product[..., row, :row] = y.view(2, 2, W)[..., :row] + product[..., row - 1, :row]
    return product


def after_a_read(cache, y):
    gate = functional.silu(cache[:, :1])
    cache[:, :1] = y
    return gate * cache[:, 1:2]


@pytest.mark.parametrize(
    "write",
    [by_slice, by_two_indices, by_places, by_a_part, all_over, into_a_new_tensor, into_a_product, after_a_read, store],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_without_inductor_a_write_copies_nothing_else(write, dynamic, fuser_device):
    def step(cache, x, w):
        assert cache.shape[1:] == (512, W)  # which leaves a dynamic graph one symbol
        return write(cache, rms(x, w.view(W)))

    inputs = [torch.randn(shape, device=fuser_device) for shape in ((4, 512, W), (4, 1, W), W)]
    with fusion_report() as report:
        assert_as_eager(compiled(step, "fusejit_eager", dynamic=dynamic), step, inputs)
    assert steps_in(report)["rms_norm"] == 1


def test_without_inductor_two_views_of_one_input_are_written_in_place(fuser_device):
    def step(keys, values, x):
        keys[:, 3:4], values[:, 3:4] = rms(x), functional.silu(x)

    cache, x = torch.randn(2, 4, 512, W, device=fuser_device), torch.randn(4, 1, W, device=fuser_device)
    assert_as_eager(compiled(step, "fusejit_eager"), step, [*cache, x])


@pytest.mark.parametrize("dynamic", [False, True])
def test_dequantized_weights_do_not_outlive_their_layer(dynamic, fuser_device):
    def twice(h, scale, *layers):
        scale = scale.view(256, 1)  # so that the width is no symbol
        for codes in layers * 2:
            h = functional.linear(rms(h), codes.to(h.dtype) * scale)
        return h

    layers = [torch.randint(-9, 9, (256, 256), device=fuser_device, dtype=torch.int8) for _ in range(4)]
    h, scale = torch.randn(20, 256, device=fuser_device), torch.rand(256, 1, device=fuser_device) / 80
    with fusion_report() as report:
        assert_as_eager(compiled(twice, "fusejit_eager", dynamic=dynamic), twice, [h, scale, *layers])
    assert steps_in(report) == {"rms_norm": 8}, report


def test_a_call_that_would_raise_the_peak_is_left_out(fuser_device, monkeypatch):
    def model(x, gate, small):
        x, gate = x[:, ::2], gate[:, ::2]  # a call would copy both, where PyTorch makes one tensor
        return torch.sigmoid(gate).mul_(gate).mul_(x), rms(small)

    for spared in ("check_profit", "Fuser._call_pointwise"):  # these would give the gate to pointwise
        monkeypatch.setattr(f"fusejit.torch._compile.fuser.passes.{spared}", lambda *_: None)
    inputs = [torch.randn(shape, device=fuser_device) for shape in ((256, 128), (256, 128), (2, W))]
    with fusion_report() as report:
        assert_as_eager(compiled(model, "fusejit_eager"), model, inputs)
    assert steps_in(report) == {"rms_norm": 1}
    assert "activation: it would need more memory" in str(report)


@pytest.mark.skipif(torch.__version__ < "2.11", reason="this PyTorch cannot trace such an index")
def test_a_write_that_cannot_be_followed_leaves_the_graph_to_pytorch(fuser_device):
    def step(cache, x, place):
        start = place.item()
        torch._check(start >= 0)
        torch._check(start < 511)
        cache[:, start : start + 1] = rms(x)

    inputs = [torch.randn(shape, device=fuser_device) for shape in ((4, 512, W), (4, 1, W))]
    with torch._dynamo.config.patch(capture_scalar_outputs=True), fusion_report() as report:
        assert_as_eager(compiled(step, "fusejit_eager"), step, [*inputs, torch.tensor(7)])
    assert "would become a copy" in str(report)


class WithLora(nn.Module):
    """As peft's layer, whose strength is a float in a dict."""

    def __init__(self):
        super().__init__()
        self.base, self.down, self.up = (
            nn.Linear(W, W, bias=False),
            nn.Linear(W, 8, bias=False),
            nn.Linear(8, W, bias=False),
        )
        self.before, self.after, self.scaling, self.alpha = Norm(), Norm(), {"default": 1.5}, 1.702

    def forward(self, x):
        h = self.before(x)
        h = self.after(self.base(h) + self.up(self.down(h)) * self.scaling["default"]) @ self.base.weight
        return (h * torch.sigmoid(self.alpha * h)) @ self.base.weight


def graphs_for(call, model, device, change):
    counters.clear()
    x = torch.randn(3, 5, W, device=device)
    for request in range(10):
        change(0.3 + request / 7)
        torch.testing.assert_close(call(x), model(x), rtol=1e-4, atol=1e-4)
    return counters["stats"]["unique_graphs"]


@pytest.mark.skipif(torch.__version__ < "2.7", reason="this PyTorch compiles again for each float")
@each_backend
@torch.no_grad()
def test_a_strength_that_changes_with_each_request_compiles_once(backend, fuser_device):
    model = WithLora().to(fuser_device)
    with fusion_report() as report:
        call = compiled(model, backend, dynamic=True)
        graphs_for(call, model, fuser_device, lambda strength: model.scaling.update(default=strength))
    assert report.graphs == 1
    assert {"rms_norm", "quick_gelu"} <= steps_in(report).keys(), report


@pytest.mark.skipif(torch.__version__ < "2.7", reason="this PyTorch compiles again for each float")
@each_backend
@torch.no_grad()
def test_an_eps_that_keeps_changing_becomes_a_symbol(backend, fuser_device):
    model = WithLora().to(fuser_device)
    with fusion_report() as report:
        graphs_for(
            compiled(model, backend, dynamic=True), model, fuser_device, lambda eps: setattr(model.before, "eps", eps)
        )
    assert report.graphs == 2


@torch.no_grad()
def test_a_cached_graph_with_a_symbolic_eps_does_not_stand_in_for_a_fused_one(inductor_device):
    def launches(dynamic, *each_eps):
        call, seen = compiled(model, "fusejit", dynamic=dynamic), []
        site = fusejit.torch._ops.sites.site
        torch._inductor.codecache.PyCodeCache.cache_clear()
        for length, model.eps in enumerate(each_eps, 5):
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(fusejit.torch._ops.sites, "site", lambda *arguments: seen.append(0) or site(*arguments))
                x = torch.randn(length, W, device=inductor_device)
                torch.testing.assert_close(call(x), model(x), rtol=1e-4, atol=1e-4)
        return len(seen)

    model = Norm().to(inductor_device)
    with torch._functorch.config.patch(enable_autograd_cache=True):
        launches(None, 0.5, 0.25)  # the second call's graph has symbols for the rows and for eps
        assert launches(True, 0.25) == 1
