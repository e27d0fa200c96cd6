"""The formats that torchao's weight-only tensors serve. Its int8 groups subtract a zero point, so those are not."""

from typing import Any

import torch

from fusejit.torch._narrow.formats import FORMATS, FP8, WHOLE, Format, Narrowed


def serves(format: Format, inputs: int) -> bool:
    is_in_groups = format.codes in FP8 and format.outputs == 1 and inputs % (format.group or 1) == 0
    return format.scales == "f32" and (format.group == WHOLE or is_in_groups)


def config_for(format: Format) -> Any:
    try:
        from torchao import quantization
    except ImportError as error:
        raise ImportError("narrow() keeps int8 and fp8 weights in torchao's tensors: pip install torchao") from error

    if format.group != WHOLE:
        granularity = quantization.PerGroup(format.group)
    else:
        granularity = quantization.PerTensor() if format.outputs == WHOLE else quantization.PerRow()
    settings = {"granularity": granularity, "set_inductor_config": False}
    if format.codes == "int8":
        return quantization.Int8WeightOnlyConfig(**settings)
    return quantization.Float8WeightOnlyConfig(weight_dtype=FP8[format.codes], **settings)


def quantize(layer: torch.nn.Module, config: Any) -> None:
    from torchao import quantization

    quantization.quantize_(layer, config)
    vars(layer).pop("extra_repr", None)  # a bound partial, which cannot be pickled


def held_by(weight: Any) -> tuple[str, Narrowed] | None:
    """The format's name and the tensors, if the weight is one that quantize() could have made."""
    if type(weight).__name__ not in ("Int8Tensor", "Float8Tensor") or weight.act_quant_kwargs is not None:
        return None
    extras = (getattr(weight, name, None) for name in ("zero_point", "act_pre_scale"))
    if any(each is not None and bool(each.any()) for each in extras):
        return None
    codes = next((name for name, dtype in FP8.items() if dtype == weight.qdata.dtype), "int8")
    (outputs, inputs), (height, width) = weight.shape, weight.block_size
    format = Format(codes, WHOLE if width == inputs else width, WHOLE if height == outputs > 1 else height)
    name = next((name for name, each in FORMATS.items() if each == format), None)
    bytes_ = weight.qdata.view(torch.uint8) if codes in FP8 else weight.qdata
    return (name, Narrowed(bytes_, weight.scale.float().reshape(outputs // height, -1))) if name else None
