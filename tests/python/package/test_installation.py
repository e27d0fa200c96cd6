"""What an installed package loads, how it finds NVRTC, and its command."""

import json
import os
import shutil
from importlib import metadata, resources

import pytest

import fusejit

from support.paths import CHECKOUT, FAKES

EXAMPLE = CHECKOUT / "examples" / "gpt2" / "deploy.json"
ON_FAKE_DRIVER = {"LD_LIBRARY_PATH": FAKES / "fake_driver", "FUSEJIT_NVRTC": FAKES / "libfake_nvrtc.so"}
CREATE_OP = "fusejit.Op({'op': 'add', 'dtype': 'f32', 'shape': [8]})"
PRINT_LIBRARIES = "print(open('/proc/self/maps').read())"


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


@pytest.mark.parametrize(("driver", "wanted"), [(12040, 12), (13000, 13), (14000, 13), (11080, 12)])
def test_of_two_nvrtc_wheels_the_driver_chooses(driver, wanted, python, tmp_path):
    wheels = {12: tmp_path / "nvidia/cuda_nvrtc/lib/libnvrtc.so.12", 13: tmp_path / "nvidia/cu13/lib/libnvrtc.so.13"}
    for library in wheels.values():
        library.parent.mkdir(parents=True)
        shutil.copy(FAKES / "libfake_nvrtc.so", library)
    settings = ON_FAKE_DRIVER | {"FUSEJIT_NVRTC": None, "FAKE_CUDA_VERSION": driver, "FUSEJIT_CACHE_DIR": tmp_path}
    # Both "-c" and "-m" look for packages in the working folder first.
    assert "libcuda" not in python("-c", f"import fusejit; {PRINT_LIBRARIES}", **settings)
    assert str(wheels[wanted]) in python("-c", f"import fusejit; {CREATE_OP}; {PRINT_LIBRARIES}", **settings)
    assert str(wheels[wanted]) in python("-m", "fusejit", "doctor", **settings)


@pytest.mark.parametrize(("driver", "wanted"), [(12040, 12), (13000, 13)])
def test_of_two_toolkits_the_driver_chooses(driver, wanted, python, tmp_path):
    for major in (12, 13):
        shutil.copy(FAKES / "libfake_nvrtc.so", tmp_path / f"libnvrtc.so.{major}")
    script = f"import fusejit; fusejit._nvrtc.find_in_wheels = lambda: None; {CREATE_OP}; {PRINT_LIBRARIES}"
    folders = {"LD_LIBRARY_PATH": f"{FAKES / 'fake_driver'}:{tmp_path}", "FUSEJIT_CACHE_DIR": tmp_path}
    assert f"{tmp_path}/libnvrtc.so.{wanted}" in python(
        "-c", script, FUSEJIT_NVRTC=None, FAKE_CUDA_VERSION=driver, **folders
    )


INTERRUPTED = """
import fusejit, os, pathlib, signal, sys, threading, time
def interrupt():
    while not pathlib.Path("compiles").exists():
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=interrupt).start()
try:
    getattr(fusejit, sys.argv[1])("deploy.json")
except KeyboardInterrupt:
    print(fusejit.counters().compiles)
"""


@pytest.mark.parametrize("function", ["prewarm", "load"])
def test_ctrl_c_ends_a_run_of_compiles(function, python, tmp_path):
    ops = [{"name": str(width), "op": "rms_norm", "dtype": "f16", "shape": [-1, width]} for width in range(8, 4000, 8)]
    (tmp_path / "deploy.json").write_text(json.dumps({"version": 1, "targets": ["sm_90"], "ops": ops}))
    slow = {"FAKE_NVRTC_LOG": "compiles", "FAKE_NVRTC_DELAY_MS": 200, "FUSEJIT_CACHE_DIR": tmp_path / "cache"}
    assert 0 < int(python("-c", INTERRUPTED, function, **ON_FAKE_DRIVER, **slow)) < len(ops) / 2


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
