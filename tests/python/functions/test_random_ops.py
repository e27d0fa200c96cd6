"""The C++ tests' random mixes of options, on PyTorch's tensors in green contexts."""

import ctypes
import itertools
import json

import pytest
import torch

import fusejit

from support.green_contexts import green_context
from support.paths import FAKES

pytestmark = pytest.mark.gpu

OPS = 360
PARTS = 40
DTYPES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}
DTYPES |= {"fp8_e4m3": "float8_e4m3fn", "fp8_e5m2": "float8_e5m2", "fp4_e2m1": "uint8", "fp8_e8m0": "uint8"}


@pytest.fixture(scope="module")
def cases():
    library = ctypes.CDLL(str(FAKES / "librandom_cases.so"))
    library.draw_case.argtypes = ctypes.c_int, ctypes.c_size_t
    library.draw_case.restype = library.judge_case.restype = ctypes.c_char_p
    return library


def bytes_at(place):
    return torch.frombuffer((ctypes.c_char * place["bytes"]).from_address(place["address"]), dtype=torch.uint8)


def on_gpu(place):
    dtype = getattr(torch, DTYPES.get(place["dtype"], place["dtype"]))
    return bytes_at(place).cuda().view(dtype).view(place["shape"])


def run(case):
    inputs = {name: on_gpu(place) for name, place in case["inputs"].items()}
    outputs = inputs | fusejit.Op(case["entry"])(**inputs)
    for name, place in case["outputs"].items():
        bytes_at(place).copy_(outputs[name].unsqueeze(-1).view(torch.uint8).flatten())


@pytest.mark.parametrize("part", range(PARTS))
def test_random_mixes_agree_with_float64_in_green_contexts(cases, part):
    for seed in range(part, OPS, PARTS):
        for trial in itertools.count():
            if (text := cases.draw_case(seed, trial)) is None:
                break
            case = json.loads(text)
            for sms in (16, 64):
                with green_context(sms, as_stream=seed % 2 == 0):
                    run(case)
                assert cases.judge_case() == b"", (case["entry"], case["inputs"]["x"]["shape"], sms)
        assert trial > 0
