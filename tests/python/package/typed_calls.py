"""Calls that nothing runs. mypy must find a fault in each line that has an ignore, and in no other."""

from typing import Any

from typing_extensions import assert_type

import fusejit


class Tensor:
    """Reading PyTorch's own types would take mypy half a minute."""

    ndim = 2

    def __dlpack_device__(self) -> tuple[int, int]:
        return 2, 0


Two = tuple[Tensor, Tensor]


def right(x: Tensor, maybe: Tensor | None, name: str, more: dict[str, Any]) -> None:
    assert_type(fusejit.layer_norm(x, maybe, x, 1e-5, axis=1, y_dtype="f32"), Tensor)
    assert_type(fusejit.rms_norm(x, x, None, gate=x, activation=name, gate_before_norm=True), Tensor)
    assert_type(fusejit.rms_norm(x, x, residual=x, input_norm_weight=x, weight_offset=1), Two)
    assert_type(fusejit.rms_norm(x, quant={"dtype": "int8", "mode": "static", "multiplier": 2}), Tensor)
    assert_type(fusejit.rms_norm(x, quant={"dtype": "int8", "mode": "per_group", "group_size": 32}), Two)
    three = fusejit.rms_norm(x, residual=x, quant={"dtype": "int8", "mode": "per_token"})
    assert_type(three, tuple[Tensor, Tensor, Tensor])
    assert_type(fusejit.group_norm(x, 32, residual=x, outputs=["mean"]), tuple[Tensor, ...])
    assert_type(fusejit.l2_norm(x, 1, eps_mode="clamp"), Tensor)
    assert_type(fusejit.activation(x, name, gated=True, gate_layout="interleaved", gate_limit=7), Tensor)
    assert_type(fusejit.gelu(x, "tanh", epilogue={"expression": "v * k", "scalars": {"k": 2}}), Tensor)
    assert_type(fusejit.silu(x, gate=x, row_counts=x, quant={"dtype": "fp8_e4m3", "mode": "per_token"}), Two)
    assert_type(fusejit.add(x, maybe), Tensor)
    assert_type(fusejit.quantize(x, "int8"), Two)
    assert_type(fusejit.quantize(x, "int8", "static", multiplier=8), Tensor)
    assert_type(fusejit.rope(x, x, x, "half", dims=64, positions=maybe), Tensor)
    assert_type(fusejit.qkv(x, x, cos=x, sin=x, rope={"style": "half"}), Two)
    assert_type(fusejit.linear(x, x, maybe, weight2=x, norm_kind="rms", norm_weight=x, y_residual=x), Tensor)
    assert_type(fusejit.linear(x, x, norm_kind="layer", residual=x), Two)
    assert_type(fusejit.attention(x, x, x, lengths=x, block_table=maybe, window=4, softmax_scale=1), Tensor)
    assert_type(fusejit.sample(x, maybe, temperature=0.7, top_k=x, top_p=x, min_p=0, y=maybe), Tensor)
    assert_type(fusejit.qkv(x, x, x, slots=x, k_cache=x, v_cache=x), Tensor)
    assert_type(fusejit.qkv(x, x, slots=x, k_cache=x, k_out=x), Two)

    quant = {"dtype": "int8", "mode": name}
    assert_type(fusejit.relu(x, quant=quant), Any)
    assert_type(fusejit.rms_norm(x, residual=maybe), Two | Tensor)
    assert_type(fusejit.rms_norm(x, residual=x, residual_out=False), Any)
    assert_type(fusejit.quantize(x, "int8", name), Any)
    assert_type(fusejit.route(x, 8, renormalize=True), Two)
    fusejit.layer_norm(x, **more)


def wrong(x: Tensor) -> None:
    fusejit.rms_norm([1.0])  # type: ignore[call-overload]
    fusejit.rms_norm(x, 1e-6)  # type: ignore[call-overload]
    fusejit.rms_norm(x, eps="small")  # type: ignore[call-overload]
    fusejit.rms_norm(x, residul=x)  # type: ignore[call-overload]
    fusejit.rms_norm(x, gated=True)  # type: ignore[call-overload]
    fusejit.layer_norm(x, input_norm_weight=x)  # type: ignore[call-overload]
    fusejit.group_norm(x)  # type: ignore[call-overload]
    fusejit.silu(x, gate=True)  # type: ignore[call-overload]
    fusejit.rope(x, x, x)  # type: ignore[call-overload]
    fusejit.rope(x, x, x, "neox")  # type: ignore[call-overload]
    fusejit.qkv(x, x, bias=x)  # type: ignore[call-overload]
    _first, _second = fusejit.rms_norm(x)  # type: ignore[misc]
    _codes: Tensor = fusejit.quantize(x, "int8")  # type: ignore[assignment]
