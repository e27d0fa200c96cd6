"""Tries an installed wheel with nothing beside it but NVIDIA's NVRTC wheel: no GPU, no PyTorch and no pytest."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import fusejit

EXAMPLE = Path(__file__).parents[2] / "examples" / "gpt2"
CONFIG = EXAMPLE / "deploy.json"


def command(*arguments):
    return subprocess.check_output([Path(sys.executable).with_name("fusejit"), *arguments], text=True)


def check_prewarm(cache):
    runtime = fusejit.Runtime(cache_dir=cache)
    first = runtime.prewarm(CONFIG, targets=["sm_90"])
    assert first.compiled == first.kernels > 0, first
    assert "/site-packages/nvidia/" in Path("/proc/self/maps").read_text(), "NVRTC did not come from its wheel"

    second = json.loads(command("prewarm", CONFIG, "--target=sm_90", "--target=sm_80", "--cache-dir", cache, "--json"))
    assert (second["cached"], second["compiled"]) == (first.kernels, second["kernels"] - first.kernels), second
    assert second["compiled"] > 0, second
    assert not runtime.prewarm(CONFIG, targets=["sm_80"], check=True).missing
    return second["kernels"]


def check_errors_reach_python():
    try:
        fusejit.Op({"op": "rms_norm", "dtype": "f16", "shape": [8], "esp": 1})
    except fusejit.ConfigError as error:
        assert 'did you mean "eps"' in str(error)
    else:
        raise AssertionError("an unknown key was accepted")


def main():
    with tempfile.TemporaryDirectory() as cache:
        kernels = check_prewarm(cache)
    check_errors_reach_python()
    tensors = ("--input", EXAMPLE / "inputs.safetensors", "--expect", EXAMPLE / "pytorch.safetensors")
    command("run", CONFIG, "--reference", *tensors)
    print(f"Python {sys.version.split()[0]} prewarmed {kernels} kernels with {Path(fusejit._native.__file__).name}")


if __name__ == "__main__":
    main()
