"""The models of steps.py and tokens.py, in bf16 with random weights, and the processes that time them."""

import functools
import multiprocessing
import os
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch

_LLAMA = {"model_type": "llama", "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256}
_QWEN = {"model_type": "qwen3", "num_attention_heads": 16, "num_key_value_heads": 8, "vocab_size": 151936}
_TIED = {"tie_word_embeddings": True}
_WHISPER = {"model_type": "whisper", "decoder_attention_heads": 20, "encoder_attention_heads": 20}
_MIXTURE = {"model_type": "qwen3_moe", "num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128}
_EXPERTS = {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768, "norm_topk_prob": True}
CONFIGS: dict[str, dict[str, Any]] = {
    "Llama 8B": _LLAMA | {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32},
    "Llama 1B": _LLAMA | _TIED | {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16},
    "Qwen3 0.6B": _QWEN | _TIED | {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28},
    "Qwen3 30B-A3B": _MIXTURE | _EXPERTS | {"hidden_size": 2048, "num_hidden_layers": 48},
    "Whisper turbo": _WHISPER | {"d_model": 1280, "decoder_ffn_dim": 5120, "decoder_layers": 4, "encoder_layers": 4},
}


def built(name: str, kind: str, **changes: Any) -> Any:
    """`kind` is one of transformers' automatic classes. Every process gets the same weights."""
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**(CONFIGS[name] | changes))
    with torch.device("cuda"):
        return getattr(transformers, kind).from_config(config, dtype=torch.bfloat16).eval()


def weight_bytes(model: torch.nn.Module, *, unread: tuple[str, ...] = ()) -> int:
    """Of the linear layers, but for those whose names end in one of `unread`."""
    layers = [
        each for name, each in model.named_modules() if isinstance(each, torch.nn.Linear) and not name.endswith(unread)
    ]
    return sum(layer.weight.nbytes for layer in layers)


def expert_bytes(model: Any, tokens: int) -> float:
    """Of the routers, and of the experts that so many tokens are expected to pick."""
    total = 0.0
    for name, parameter in model.named_parameters():
        if ".experts." in name:
            total += parameter.nbytes * (1 - (1 - model.config.num_experts_per_tok / len(parameter)) ** tokens)
        total += parameter.nbytes if name.endswith("mlp.gate.weight") else 0
    return total


# Compiles, and returns what then does the timing.
Job = Callable[[], Callable[[], dict[str, float]]]


def _serve(job: Job, ready: Any, turn: Any) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as caches, torch.no_grad():
        for variable in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "FUSEJIT_CACHE_DIR"):
            os.environ[variable] = f"{caches}/{variable}"
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
        try:
            try:
                measure = job()
                torch.cuda.synchronize()
            finally:
                ready.wait()
            with turn:
                times = measure()
        except Exception:
            traceback.print_exc()
            return {}
    print(job, times, file=sys.stderr, flush=True)  # so a run that is cut short keeps what it has
    return times


def run_jobs(jobs: Iterable[Job]) -> list[dict[str, float]]:
    """Each job has a process with empty caches. They compile side by side, and then take the GPU in turn."""
    context, listed = multiprocessing.get_context("spawn"), list(jobs)
    with context.Manager() as manager, ProcessPoolExecutor(len(listed), context) as pool:
        serve = functools.partial(_serve, ready=manager.Barrier(len(listed)), turn=manager.Lock())
        return list(pool.map(serve, listed))
