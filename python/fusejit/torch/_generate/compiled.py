"""A model's compiled step, which is all that outlives a call. It holds no tensor of the model's."""

import types
import weakref
from typing import Any

import torch

from fusejit._interop import torch_private
from fusejit._native import Error
from fusejit.torch._compile.backends import fusejit_eager
from fusejit.torch._compile.fuser.decode.products import MOST_ROWS
from fusejit.torch._generate.caches import KEY_AXIS
from fusejit.torch._generate.obstacles import Obstacle, in_graph
from fusejit.torch._generate.replay import Pool


def _step(model: Any, inputs: dict[str, Any], cache: Any) -> Any:
    """The checks become guards. They tell the fuser whether the rows are few, and which sizes are one symbol."""
    batch, room = inputs["input_ids"].shape[0], cache.layers[0].keys.shape[KEY_AXIS]
    if batch <= MOST_ROWS:
        torch_private.check(batch <= MOST_ROWS)
    if (mask := inputs.get("attention_mask")) is not None:
        torch_private.check(mask.shape[0] == batch)
        torch_private.check(mask.shape[1] == room)
    for layer in cache.layers:
        for each in (layer.keys, layer.values):
            torch_private.check(each.shape[0] == batch)
            torch_private.check(each.shape[KEY_AXIS] == room)
    return model(**inputs, return_dict=True).logits[:, -1]


def _backend(module: torch.fx.GraphModule, inputs: list[Any]) -> Any:
    if reason := in_graph(module):
        raise Obstacle(f"no CUDA graph can hold the model's step: {reason}")
    return fusejit_eager(module, inputs)


class CompiledStep:
    def __init__(self) -> None:
        # Dynamo keeps its graphs, and counts them against a limit, by the code object. So each model gets its own.
        own = types.FunctionType(_step.__code__.replace(), _step.__globals__)
        self._compiled = torch.compile(own, backend=_backend, fullgraph=True, dynamic=False)
        self._failure = ""
        self.idle_pools: list[Pool] = []

    def __call__(self, model: Any, inputs: dict[str, Any], cache: Any) -> Any:
        """The last token's logits. `cache` is one of the inputs. Nothing has run if it raises an Obstacle."""
        if self._failure:
            raise Obstacle(self._failure)
        try:
            return self._compiled(model, dict(sorted(inputs.items())), cache)  # Dynamo guards the order
        except (torch_private.TorchDynamoException, torch_private.FailOnRecompileLimitHit) as error:
            if isinstance(cause := getattr(error, "inner_exception", None), Error):  # a kernel that cannot be had
                raise
            broken = f"the model's step does not compile as one graph ({str(error).strip().splitlines()[0]})"
            self._failure = str(cause) if isinstance(cause, Obstacle) else broken
        raise Obstacle(self._failure)


_steps: weakref.WeakKeyDictionary[torch.nn.Module, CompiledStep] = weakref.WeakKeyDictionary()


def compiled_step_of(model: torch.nn.Module) -> CompiledStep:
    return _steps.get(model) or _steps.setdefault(model, CompiledStep())
