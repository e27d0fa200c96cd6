"""What takes a GPU's place. Each function changes things through a pytest.MonkeyPatch.

`python -m support.stand_ins SCRIPT ARGUMENT...` runs a script with them, or as it is where there is a GPU.
"""

import ctypes
import os
import runpy
import sys
from pathlib import Path

import pytest
import torch
import torch._inductor.config

import fusejit._interop.pytorch
import fusejit.torch

from support import reference_sites
from support.capsules import claim_gpu
from support.paths import FAKES


def use_fake_driver(patch):
    ctypes.CDLL(str(FAKES / "fake_driver" / "libcuda.so.1"))
    patch.setenv("FUSEJIT_NVRTC", str(FAKES / "libfake_nvrtc.so"))


def use_capsules(patch):
    """PyTorch's tensors cross as they do in releases without DLPack's C interface."""
    patch.setattr(fusejit._interop.pytorch.PyTorch, "exchange_api", lambda self: None)


def use_emulator(patch):
    """Tensors on the CPU reach the kernels of emulated.json. It comes after the two above."""
    ctypes.CDLL(str(FAKES / "libpython_emulator.so"))
    adapter = fusejit._interop.pytorch.PyTorch
    to_capsule = adapter.to_capsule
    patch.setattr(
        adapter, "to_capsule", lambda self, x: claim_gpu(to_capsule(self, x)) if x.is_cpu else to_capsule(self, x)
    )
    patch.setattr(adapter, "stream", lambda self, gpu: 0)
    patch.setattr(adapter, "allocator", lambda *_: None)  # a CUDA build's would allocate on a GPU
    patch.setattr(fusejit._interop.torch_state, "GPU", "cpu")


def use_reference_sites(patch):
    patch.setattr(fusejit.torch._ops.sites, "site", reference_sites.Site)


def run_script(patch, script, *arguments):
    """Returns its globals."""
    patch.syspath_prepend(Path(script).parent)
    patch.setattr(sys, "argv", [str(each) for each in (script, *arguments)])
    return runpy.run_path(str(script), run_name="__main__")


def _share_one_gpu(patch):
    """Among torchrun's ranks, which NCCL refuses. gloo crashes if it gathers on a GPU, so Llama's head stays whole."""
    patch.setenv("LOCAL_RANK", "0")
    patch.setattr("transformers.LlamaForCausalLM._tp_plan", {})
    torch.distributed.init_process_group("gloo")


def _main():
    with pytest.MonkeyPatch.context() as patch:
        if not torch.cuda.is_available():
            nvrtc = os.environ.get("FUSEJIT_NVRTC")
            for use in (use_fake_driver, use_capsules, use_emulator, use_reference_sites):
                use(patch)
            if nvrtc:
                patch.setenv("FUSEJIT_NVRTC", nvrtc)
            torch._inductor.config.cpp.vec_isa_ok = False  # which compiles several times faster
        elif int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > torch.cuda.device_count():
            _share_one_gpu(patch)
        run_script(patch, *sys.argv[1:])


if __name__ == "__main__":
    _main()
