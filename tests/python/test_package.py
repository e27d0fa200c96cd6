import json
import os
from importlib import metadata, resources
from pathlib import Path

import pytest

import fusejit

EXAMPLE = Path(__file__).parents[2] / "examples" / "gpt2" / "deploy.json"


def test_importing_loads_no_cuda_and_no_framework(python):
    script = "import fusejit, sys; print(open('/proc/self/maps').read(), *sys.modules)"
    loaded = python("-c", script)
    assert "fusejit/_native" in loaded
    assert not any(name in loaded for name in ("libcuda", "libnvrtc", "libfmt", " torch ", " cupy "))


def test_the_package_has_its_types_and_its_command(python):
    assert all((resources.files("fusejit") / name).is_file() for name in ("py.typed", "_native.pyi"))
    (script,) = metadata.entry_points(group="console_scripts", name="fusejit")
    version = python("-c", f"import {script.module} as module; module.{script.attr}()", "--version")
    assert version == f"fusejit {metadata.version('fusejit')}\n" == f"fusejit {fusejit.__version__}\n"


def test_nvrtc_is_found_in_nvidias_wheel(python, tmp_path):
    plain = {"FUSEJIT_NVRTC": None, "LD_LIBRARY_PATH": None, "CUDA_HOME": os.devnull, "FUSEJIT_CACHE_DIR": tmp_path}
    script = (
        "import fusejit, sys; print(fusejit.prewarm(sys.argv[1], targets=['sm_90']), open('/proc/self/maps').read())"
    )
    output = python("-c", script, EXAMPLE, **plain)
    assert "compiled=8" in output
    assert "/nvidia/cu13/lib/libnvrtc.so" in output or "/nvidia/cuda_nvrtc/lib/libnvrtc.so" in output
    assert "/nvidia/" in python("-m", "fusejit", "doctor", **plain)
    assert json.loads(python("-m", "fusejit", "prewarm", EXAMPLE, "--target=sm_90", "--json", **plain))["cached"] == 8


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"op": "rms_norm", "dtype": "f16", "shape": [8], "esp": 1}, 'did you mean "eps"'),
        ({"name": "n", "op": "rms_norm", "shape": [8]}, 'op "n".*dtype'),
        ({"op": "rms_norm", "dtype": "f16", "shape": [8], "eps": float("nan")}, "JSON"),
        ("rms_norm", "dict"),
    ],
)
def test_a_bad_entry_is_refused_before_cuda_is_needed(entry, words):
    with pytest.raises(fusejit.ConfigError, match=words) as caught:
        fusejit.Op(entry)
    assert isinstance(caught.value, fusejit.Error)
    assert isinstance(caught.value, ValueError)
