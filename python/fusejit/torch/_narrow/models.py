"""The public function."""

import collections
import sys
from collections.abc import Callable
from typing import Any

from torch import nn

from fusejit._native import ArgumentError
from fusejit.torch._narrow import torchao_weights
from fusejit.torch._narrow.formats import FORMATS
from fusejit.torch._narrow.layer import NarrowLinear, become_narrow, is_wide, matrix_of, narrow_layer


def _chosen(model: nn.Module, wanted: Callable[[str, nn.Module], bool] | None) -> dict[str, Any]:
    holders = collections.Counter(id(each) for module in model.modules() for each in module._parameters.values())
    return {
        name: layer
        for name, layer in model.named_modules()
        if is_wide(layer) and holders[id(layer.weight)] == 1 and (wanted is None or wanted(name, layer))
    }


def _take_over_from_torchao(model: nn.Module) -> None:
    """A checkpoint has one quantizer, so a model has either torchao's tensors or our module."""
    for layer in model.modules():
        if type(layer) is nn.Linear and (held := torchao_weights.held_by(layer.weight)):
            become_narrow(layer, *held, (layer.out_features, layer.in_features))


def narrow(model: nn.Module, format: str, filter: Callable[[str, nn.Module], bool] | None = None) -> list[str]:
    """Stores the weights of the model's linear layers as codes, in place, and returns those layers' names.

    `format` is one such as "int8", "fp8", "mxfp4" or "nvfp4". `filter(name, layer)` picks the layers. One whose weight
    is tied to another module's is left as it is.
    """
    if not isinstance(format, str) or format not in FORMATS:
        raise ArgumentError(f"format is {format!r}; it should be one of {', '.join(FORMATS)}")
    if (present := getattr(model, "hf_quantizer", None)) is not None:
        method = present.quantization_config.quant_method
        if method not in ("torchao", "fusejit"):
            raise ArgumentError(f"the model is quantized already, by {method}, and could not be saved with two methods")
    if not (layers := _chosen(model, filter)):
        raise ArgumentError("the model has no linear layer with a wide weight of its own that the filter takes")
    wanted = FORMATS[format]
    for name, layer in layers.items():
        if wanted.codes == "fp4_e2m1" and (inputs := matrix_of(layer).shape[1]) % 2:
            raise ArgumentError(f"{name} has {inputs} inputs, and {format} needs an even number")

    config = None
    is_served = all(
        type(each) is nn.Linear and torchao_weights.serves(wanted, each.in_features) for each in layers.values()
    )
    if is_served and not any(isinstance(module, NarrowLinear) for module in model.modules()):
        config = torchao_weights.config_for(wanted)
        for layer in layers.values():
            torchao_weights.quantize(layer, config)
    else:
        _take_over_from_torchao(model)
        for layer in layers.values():
            narrow_layer(layer, format)
    if "transformers" in sys.modules and isinstance(model, sys.modules["transformers"].PreTrainedModel):
        from fusejit.torch._narrow import quantizer

        quantizer.describe(model, config)
    return list(layers)
