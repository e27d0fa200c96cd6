"""The quantization method "fusejit" of transformers, by which NarrowLinear layers are saved and loaded.

Its quantization_config is {"quant_method": "fusejit", "version": 1, "layers": {format: [names]}}.
"""

from typing import Any

import transformers
from transformers import quantizers
from transformers.utils.quantization_config import QuantizationConfigMixin

from fusejit._native import ConfigError
from fusejit.torch._narrow.formats import FORMATS
from fusejit.torch._narrow.layer import NarrowLinear, is_wide, narrow_layer

_METHOD = "fusejit"
_VERSION = 1


class _Config(QuantizationConfigMixin):  # type: ignore[misc]
    def __init__(self, layers: dict[str, list[str]], version: int = _VERSION, **_: Any) -> None:
        if version != _VERSION:
            raise ConfigError(f"this checkpoint's narrow layers have version {version}; this release reads {_VERSION}")
        if unknown := layers.keys() - FORMATS.keys():
            raise ConfigError(f"this checkpoint has layers in the format {min(unknown)!r}, which this release lacks")
        self.quant_method, self.version, self.layers = _METHOD, version, layers


class _Quantizer(quantizers.HfQuantizer):  # type: ignore[misc]
    requires_calibration = True  # which is how a quantizer says that it only loads
    is_trainable = False
    is_compileable = True

    def is_serializable(self) -> bool:
        return True

    def _process_model_before_weight_loading(self, model: Any, **_: Any) -> None:
        """Its tensors are on the meta device. It may have a head that the saved one lacked, or lack one that it had."""
        prefix = f"{model.base_model_prefix}."
        modules = {name.removeprefix(prefix): module for name, module in model.named_modules()}
        for format, names in self.quantization_config.layers.items():
            for name in names:
                if (layer := modules.get(name.removeprefix(prefix))) is not None and is_wide(layer):
                    narrow_layer(layer, format)


quantizers.register_quantization_config(_METHOD)(_Config)
quantizers.register_quantizer(_METHOD)(_Quantizer)


def describe(model: Any, torchao_config: Any) -> None:
    """Has save_pretrained() write the model's narrow layers. Without torchao's config, they are NarrowLinears."""
    layers: dict[str, list[str]] = {}
    wide = []
    for name, module in model.named_modules():
        if isinstance(module, NarrowLinear):
            layers.setdefault(module.format, []).append(name)
        elif is_wide(module):
            wide.append(name)
    config = transformers.TorchAoConfig(torchao_config, wide) if torchao_config else _Config(layers)
    model.config.quantization_config = config
    model.hf_quantizer = quantizers.AutoHfQuantizer.from_config(config, pre_quantized=True)
