"""Every model class of transformers and diffusers that builds from a tiny config, with --model-classes."""

import pytest
import torch
from torch.utils._pytree import tree_map_only

from fusejit.torch import fusion_report

from support.eager_checks import Mismatch, compare_layouts, tensors_in
from support.fuser_checks import compiled
from support.model_classes import class_names, in_dtype, parametrize_by_class, tiny_model
from support.traffic import count_traffic

PLAIN = {"fusejit": "inductor", "fusejit_eager": "eager"}


def pytest_generate_tests(metafunc):
    parametrize_by_class(metafunc, class_names)


def results_of(model, inputs):
    torch.manual_seed(1)
    results = model(**tree_map_only(torch.Tensor, torch.clone, inputs))
    return [each for each in tensors_in(results) if each.is_floating_point()]


def distance(a, b):
    known = b.isfinite()
    return float((a.double() - b.double())[known].norm() / (b.double()[known].norm() + 1e-30))


def check(model, inputs, backend, wanted, allowed):
    got = results_of(compiled(model, backend, fullgraph=False), inputs)
    for place, (ours, eager, exact, most) in enumerate(zip(got, *wanted, allowed, strict=True)):
        compare_layouts(ours, eager, f"result {place}")
        if not distance(ours, exact) <= most:
            raise Mismatch("value", f"result {place} is off by {distance(ours, exact):.3g}, and may be by {most:.3g}")


@pytest.fixture
def tiny(name, fuser_device):
    """A model and its inputs in f32, with values that bf16 holds."""
    if (found := tiny_model(name, fuser_device)) is None:
        pytest.skip("no tiny config or input was found for it")
    model, inputs = found
    with (
        torch.no_grad(),
        torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
        torch._inductor.config.patch(fallback_random=True),
    ):
        for parameter in model.parameters():
            parameter.copy_(parameter.bfloat16() if parameter.is_floating_point() else parameter)
        yield model, in_dtype(in_dtype(inputs, torch.bfloat16), torch.float32)


def test_a_model_is_right_with_inductor(tiny):
    """In f32, where a small wrong term shows."""
    if excuse := compare(*tiny, "fusejit", results_of(*tiny)):
        pytest.xfail(excuse)


def test_a_model_is_right_without_inductor(tiny, monkeypatch, record_property):
    """In bf16, where dtypes mix."""
    (model, inputs), exact, traffic = tiny, results_of(*tiny), count_traffic(monkeypatch)
    try:
        model, inputs = model.bfloat16(), in_dtype(inputs, torch.bfloat16)
        results_of(model, inputs)
    except (RuntimeError, NotImplementedError):  # the model has an op with no 16-bit kernel
        model, inputs = model.float(), in_dtype(inputs, torch.float32)
        exact = results_of(model, inputs)
    try:
        excuse = compare(model, inputs, "fusejit_eager", exact)
    except Mismatch as mismatch:
        if mismatch.aspect != "value" or not makes_choices(model, inputs):
            raise
        model, inputs = model.float(), in_dtype(inputs, torch.float32)
        compare(model, inputs, "fusejit_eager", results_of(model, inputs))
        excuse = f"it is right in f32, and in bf16 may have chosen otherwise at a near tie: {mismatch}"
    record_property("fused share", traffic["fused"] / max(traffic.total(), 1))
    if excuse:
        pytest.xfail(excuse)


def makes_choices(model, inputs):
    """As of experts or of codes, which one rounding can change."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        results_of(model, inputs)
    return not {"aten::topk", "aten::argmax", "aten::argmin"}.isdisjoint(event.name for event in profile.events())


def compare(model, inputs, backend, exact):
    """Returns a fault that plain PyTorch shares, instead of raising."""
    eager = results_of(model, inputs)
    allowed = [2 * distance(*pair) + 1e-4 for pair in zip(eager, exact, strict=True)]
    try:
        with fusion_report() as report:
            check(model, inputs, backend, (eager, exact), allowed)
    except Exception as ours:
        print(f"{backend}: {report}")
        if "unfused" in str(ours):
            raise
        try:
            check(model, inputs, PLAIN[backend], (eager, exact), allowed)
        except type(ours) as theirs:
            if getattr(ours, "aspect", "") == getattr(theirs, "aspect", ""):
                return f"{PLAIN[backend]} does so too: {str(theirs).splitlines()[0][:100]}"
        raise
    return None
