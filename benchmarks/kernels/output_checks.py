"""Holds a library's outputs to the reference in float64."""

import torch

from benchmarks.kernels.case import Case
from torch_reference import block_formats, pipeline
from torch_reference.dtypes import DTYPES
from torch_reference.pipeline import CACHES, Tensors

# rtol and atol, as docs/ops.md promises them.
_TOLERANCES = {torch.float32: (1e-5, 1e-5), torch.float16: (1e-3, 1e-4), torch.bfloat16: (8e-3, 1e-3)}
_INEXACT_CODES = 0.001
_PEER_ERROR = 0.05


def _sum_after_first_norm(case: Case, wide: Tensors, got: torch.Tensor) -> torch.Tensor:
    """The first norm is rounded before the sum. Near a tie f32 may go either way, so `got` picks between the two."""
    exact, (error, _) = pipeline.before_residual(case.entry, wide), _TOLERANCES[torch.float32]
    down, up = (
        (exact * factor).to(DTYPES[case.entry["dtype"]]) + wide["residual"] for factor in (1 - error, 1 + error)
    )
    return torch.where((got - down).abs() <= (got - up).abs(), down, up)


def _reference(case: Case, inputs: Tensors, got: Tensors) -> Tensors:
    """A value that is rounded on the way is checked by itself, and the rest follows from the one in `got`."""
    wide = {name: tensor.double() if tensor.is_floating_point() else tensor for name, tensor in inputs.items()}
    if "input_norm_weight" in inputs:
        h = _sum_after_first_norm(case, wide, got["residual_out"])
    else:
        h = pipeline.added(case.entry, pipeline.before_residual(case.entry, wide), wide)
    want = {"residual_out": h, **pipeline.after_residual(case.entry, got.get("residual_out", h).double(), wide)}
    if case.caches:
        want |= pipeline.cache_rows(case.entry, want["k_out"], wide)
    if pipeline.has_block_format(case.entry):
        quant, static_scale = case.entry["quant"], wide.get("static_scale")
        scale = block_formats.scale_of(quant, want["y"], static_scale)
        want["y"] = block_formats.codes_of(
            quant, want["y"], block_formats.plain(quant, got["scale"], scale.shape), static_scale
        )
        want["scale"] = block_formats.laid_out(quant, scale)
    elif "quant" in case.entry:
        if "scale" in got:
            want["scale"] = pipeline.scale_of(case.entry, want["y"])
        want["y"] = pipeline.codes_of(case.entry, want["y"], got.get("scale", wide.get("static_scale")))
    return {name: want[name].reshape(tensor.shape) for name, tensor in got.items()}


def _ordinals(codes: torch.Tensor) -> torch.Tensor:
    if codes.dtype == torch.float4_e2m1fn_x2:
        nibbles = block_formats.nibbles_of(codes).short()
        return torch.where(nibbles > 7, 8 - nibbles, nibbles)
    if codes.dtype == torch.float8_e8m0fnu:
        return codes.view(torch.uint8).short()
    bits = codes.view(torch.int8).short()
    return bits if codes.dtype == torch.int8 else torch.where(bits < 0, -(bits & 127), bits)


def _keeps_promise(got: torch.Tensor, want: torch.Tensor) -> bool:
    if got.element_size() == 1:
        steps = (_ordinals(got) - _ordinals(want)).abs()
        return bool(steps.max() <= 1 and steps.count_nonzero() <= _INEXACT_CODES * steps.numel())
    return torch.allclose(got.double(), want, *_TOLERANCES[got.dtype])


def _is_near(got: torch.Tensor, want: torch.Tensor) -> bool:
    if got.dtype == torch.float4_e2m1fn_x2:
        got, want = _ordinals(got), _ordinals(want)
    return bool((got.double() - want.double()).norm() <= _PEER_ERROR * want.double().norm())


def wrong_outputs(case: Case, inputs: Tensors, got: Tensors, *, strict: bool) -> list[str]:
    """fusejit is held to its promises. A peer may round anywhere, and only has to compute the same op."""
    agrees = _keeps_promise if strict else _is_near
    got = {name: tensor.flatten(0, 1)[inputs["slots"]] if name in CACHES else tensor for name, tensor in got.items()}
    want = _reference(case, inputs, got)
    return [name for name in got if not agrees(got[name], want[name])]
