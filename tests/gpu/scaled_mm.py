"""scaled_mm.py FUSEJIT: fp8 codes and per-token scales feed torch._scaled_mm as they are."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

SKIPPED = 77

try:
    import torch
    from safetensors.torch import load_file, save_file
except ImportError as error:
    print(f"skipped: {error}")
    sys.exit(SKIPPED)


def quantize(op, inputs):
    entry = {
        "name": op,
        "op": op,
        "dtype": "bf16",
        "shape": list(inputs["x"].shape),
        "inputs": [name for name in inputs if name != "x"],
        "quant": {"dtype": "fp8_e4m3", "mode": "per_token"},
    }
    with tempfile.TemporaryDirectory() as folder:
        config, source, result = (Path(folder, name) for name in ("config.json", "in", "out"))
        config.write_text(json.dumps({"version": 1, "ops": [entry]}))
        save_file(inputs, source)
        command = [sys.argv[1], "run", config, "--input", source, "--output", result, "--cache-dir", folder]
        subprocess.run(command, check=True)
        outputs = load_file(result, device="cuda")
    return outputs["y"], outputs["scale"]


def relative_error(got, want):
    return ((got.double() - want).norm() / want.norm()).item()


def main():
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() < (8, 9):
        print("skipped: needs a GPU with fp8")
        return SKIPPED
    torch.manual_seed(0)
    x, gain, matrix = (torch.randn(shape).bfloat16() for shape in ((256, 4096), (4096,), (512, 4096)))
    a, a_scale = quantize("rms_norm", {"x": x, "weight": gain})
    b, b_scale = quantize("add", {"x": matrix})
    product = torch._scaled_mm(a, b.t(), scale_a=a_scale, scale_b=b_scale.t(), out_dtype=torch.bfloat16)

    of_codes = (a.double() * a_scale) @ (b.double() * b_scale).t()
    exact = torch.nn.functional.rms_norm(x.double(), (4096,), gain.double(), 1e-6) @ matrix.double().t()
    errors = relative_error(product, of_codes), relative_error(product.cpu(), exact)
    print("relative error: {:.4f} against the codes' product, {:.4f} against the unquantized one".format(*errors))
    # The first is bf16's rounding. The second is e4m3's, about 2.6% in each operand.
    assert errors[0] < 0.004
    assert errors[1] < 0.05
    return 0


if __name__ == "__main__":
    sys.exit(main())
