"""Why a call, a model or a cache must be left to transformers' own loop. Each function gives the reason, or nothing."""

import inspect
import warnings
from collections.abc import Mapping
from typing import Any

import torch
import transformers
from transformers import GenerationMixin, cache_utils, generation

from fusejit._interop import torch_private, torch_state

_LAYERS = ("DynamicLayer", "DynamicSlidingWindowLayer", "StaticLayer", "StaticSlidingWindowLayer")
_OWN_HOOKS = ("transformers.", "torch.distributed.")  # by their modules. These keep no state between steps


class Obstacle(Exception):
    """Found only once the loop has begun. The message is the reason."""


def warn(reason: str, outcome: str = "runs at the speed of transformers' own loop") -> None:
    warnings.warn(f"fusejit.torch.generate {outcome}, since {reason}", stacklevel=2)


def is_inherited(model: Any, method: str) -> bool:
    return getattr(getattr(model, method), "__func__", None) is getattr(GenerationMixin, method)


def in_release() -> str:
    prepares = inspect.signature(GenerationMixin.prepare_inputs_for_generation).parameters
    if "next_sequence_length" not in prepares or not hasattr(GenerationMixin, "_prefill"):
        return f"it does not know the loop of transformers {transformers.__version__}"
    return (
        f"this PyTorch lacks something that fusejit uses ({torch_private.lacking[0]})" if torch_private.lacking else ""
    )


def in_settings(config: Any, settings: Mapping[str, Any]) -> str:
    """`config` has the call's settings over the checkpoint's."""
    mode = config.get_generation_mode(settings.get("assistant_model")).value
    if mode not in ("greedy_search", "sample"):
        return f"it does no {mode.replace('_', ' ')}"
    given = [name for name in ("custom_generate", "synced_gpus") if settings.get(name)]
    of_config = ("output_attentions", "output_hidden_states", "token_healing", "disable_compile", "compile_config")
    given += [name for name in of_config if getattr(config, name, None)]
    return f"the call has {given[0]}" if given else ""


def in_design(model: Any) -> str:
    """Known before transformers prepares the call, which for such a model must have no hook."""
    if generation.utils.is_deepspeed_zero3_enabled() or generation.utils.is_fsdp_managed_module(model):
        return "the model gathers its weights from other ranks"
    return "the model has an encoder" if model.config.is_encoder_decoder else ""


def in_model(model: Any, input_ids: torch.Tensor) -> str:
    devices = {parameter.device for parameter in model.parameters()} | {input_ids.device}
    if len(devices) > 1 or input_ids.device.type != torch_state.GPU:
        return "the model and the prompt are not on one NVIDIA GPU"
    if not getattr(model, "_can_compile_fullgraph", False):
        return f"transformers does not say that {type(model).__name__} works with a static cache"
    if (attention := model.config.get_text_config(decoder=True)._attn_implementation) not in ("sdpa", "eager"):
        return f'the attn_implementation is "{attention}", and not "sdpa" or "eager"'
    if not is_inherited(model, "_update_model_kwargs_for_generation") or not is_inherited(model, "_sample"):
        return f"{type(model).__name__} has a loop or a state of its own"
    for name, module in model.named_modules():
        hooks = (*module._forward_pre_hooks.values(), *module._forward_hooks.values())
        if not all(str(getattr(hook, "__module__", "")).startswith(_OWN_HOOKS) for hook in hooks):
            return f"a CUDA graph would not call the hook on {name or 'the model'}"
    return ""


def in_graph(module: torch.fx.GraphModule) -> str:
    """For Dynamo's graph of a step. A capture that fails leaves PyTorch's allocator and generator in a bad state."""
    for node in module.graph.nodes:
        value: Any = node.meta.get("example_value")
        if node.meta.get("unbacked_bindings"):
            return f"its {node.name} needs the host"
        is_elsewhere = isinstance(value, torch.Tensor) and value.device.type != torch_state.GPU
        if is_elsewhere and (node.op == "placeholder" or value.ndim):  # a scalar of the graph's own is a constant
            return f"its {node.name} is not on the GPU"
    return ""


def in_cache(cache: Any) -> str:
    """For a cache that holds the prompt."""
    if type(cache) not in (cache_utils.DynamicCache, cache_utils.StaticCache) or cache.offloading:
        return "the call has no cache, or one that is not plain keys and values on the GPU"
    for layer in cache.layers:
        if type(layer) not in [getattr(cache_utils, name) for name in _LAYERS] or getattr(layer, "record_past", False):
            return f"the cache has a {type(layer).__name__}"
    if not all(layer.is_initialized and layer.keys.ndim == layer.values.ndim == 4 for layer in cache.layers):
        return "the model leaves some of its cache's layers empty"
    lengths = {int(layer.get_seq_length()) for layer in cache.layers}
    return "" if len(lengths) == 1 else "the cache's layers differ in length"
