"""The op pointwise as a function. test_random_ops.py checks its values on a GPU."""

import functools

import pytest
import torch
from torch.nn import functional

import fusejit


def test_pointwise_broadcasts_its_operands(device):
    x, alpha = torch.randn(3, 5, 24, device=device), torch.rand(1, 5, 1, device=device) + 0.5
    got = fusejit.pointwise(x, "add(x, mul(in1, 2.5))", in1=alpha, operand_kinds=["per_row"])
    torch.testing.assert_close(got, x + alpha * 2.5)


def test_a_faulty_expression_is_refused_with_its_cause(device):
    x = torch.randn(3, 5, 24, device=device)
    with pytest.raises(fusejit.Error, match="tan"):
        fusejit.pointwise(x, "tan(x)")
    with pytest.raises(fusejit.Error, match="in1"):
        fusejit.pointwise(x, "add(x, in1)")


@pytest.mark.gpu
@torch.no_grad()
def test_the_manuals_examples():
    x, a, b, skip = torch.randn(4, 6, 64, device="cuda").bfloat16().unbind()
    weight, alpha = torch.randn(64, device="cuda").bfloat16(), torch.rand(6, 1, device="cuda") + 0.5
    close = functools.partial(torch.testing.assert_close, check_dtype=False, rtol=8e-3, atol=1e-3)

    def rms(h):
        return functional.rms_norm(h.float(), (64,), weight.float(), 1e-6)

    snake = fusejit.pointwise(x, "s = sin(mul(x, in1)); bf16(add(x, div(mul(s, s), in1)))", in1=alpha)
    close(snake, x + torch.sin(x * alpha) ** 2 / alpha)
    y = fusejit.rms_norm(x, weight, before="add(add(x, in1), in2)", after="add(v, in3)", in1=a, in2=b, in3=skip)
    close(y, rms(x.float() + a + b) + skip)
    tokens = torch.tensor([[5], [0], [2], [2], [1], [3]], device="cuda")
    assert torch.equal(fusejit.pointwise(x, "bf16(at(in1, nan, in2))", in1=a[:, None], in2=tokens), a[tokens[:, 0]])
    quantizer = "scale = maximum(div(amax(v), 127.5), 1e-5); int8(div(v, scale))"
    codes, scale = fusejit.rms_norm(x, weight, after=quantizer)
    assert codes.dtype == torch.int8
    assert ((codes * scale - rms(x)).abs() <= 0.501 * scale).all()
