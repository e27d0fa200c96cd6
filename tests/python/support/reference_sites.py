"""Gives the calls of a fused graph their values from the PyTorch reference, where there is no GPU.

The emulator has few ops, since each takes long to compile. A site here still launches, so that the library checks
every tensor.
"""

import json
from concurrent.futures import ThreadPoolExecutor

import torch

from fusejit import _calls
from fusejit._names import OPERANDS
from fusejit.torch._ops import sites
from fusejit.torch._ops.signature import decode, tensor_names
from torch_reference import decode as decode_ops
from torch_reference import experts, expression, pipeline
from torch_reference.dtypes import DTYPES

DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
real_site = sites.site
_REFERENCES = {"linear": decode_ops.linear, "attention": decode_ops.attention, "route": experts.route}
_APART = ThreadPoolExecutor(1)


@torch.inference_mode()
def in_float64(kind, arguments, outputs):
    """The named outputs of a call, whose tensors, keys and numbers are all in `arguments`."""
    tensors = {name: value for name, value in arguments.items() if isinstance(value, torch.Tensor)}
    if kind == "pointwise":
        return {"y": expression.evaluate(arguments["expression"], tensors, tensors["x"])["y"].clone()}
    entry = {name: value for name, value in arguments.items() if name not in tensors and value is not None}
    entry |= {"op": kind, "dtype": DTYPE_NAMES[tensors["x"].dtype], "outputs": set(outputs) - {"y", "scale"}}
    if "residual" in tensors:
        entry["residual_dtype"] = DTYPE_NAMES[tensors["residual"].dtype]
    if "mask" in tensors:
        entry["mask_dtype"] = DTYPE_NAMES[tensors["mask"].dtype]
    if "multiplier" in entry:
        entry["quant"] = {**entry["quant"], "multiplier": entry["multiplier"]}
    # Copies, since the launch may overwrite an input.
    wide = {name: x.to(torch.float64 if x.is_floating_point() else x.dtype, copy=True) for name, x in tensors.items()}
    wide |= {name: tensors[name].clone() for name in OPERANDS if name in tensors}
    values = _REFERENCES.get(kind, pipeline.compute)(entry, wide)
    return {name: values[name] for name in outputs}


def real_site_but_for_pointwise(signature, *others):
    """For a test of the emulator's own ops, among which a fused graph has calls of `pointwise`."""
    return (Site if json.loads(signature)["op"] == "pointwise" else real_site)(signature, *others)


class Site:
    """Stands for fusejit.torch._ops.sites.site()."""

    def __init__(self, signature, numbers, new_outputs=()):
        self.real, self.signature, self.numbers = real_site(signature, numbers, new_outputs), signature, numbers
        self.new_outputs, self.count = new_outputs, len(tensor_names(signature))

    def evaluate(self, tensors):
        """The outputs' values, and what the caches will hold."""
        kind, arguments = decode(self.signature, tensors[: self.count], self.numbers)
        caches = [name for name in pipeline.CACHES if name in arguments]
        # On a thread of its own, whose memory a profile of the call does not count.
        values = _APART.submit(in_float64, kind, arguments, [*_calls.output_names(kind, arguments), *caches]).result()
        return values, [(arguments[name], values.pop(name)) for name in caches]

    def launch(self, *tensors):
        (values, caches), outputs = self.evaluate(tensors), self.real.launch(*tensors)
        for cache, value in caches:
            cache.copy_(value)
        return tuple(output.copy_(value) for output, value in zip(outputs, values.values(), strict=True))

    def launch_into(self, *arguments):
        if "slots" in tensor_names(self.signature):
            self.real.launch_into(*arguments)  # a write into a paged cache is left to the emulator
            return
        tensors = [sites._as_tensor(each) for each in arguments]
        values, caches = self.evaluate(tensors)
        self.real.launch_into(*arguments)
        for output, value in (*zip(tensors[self.count :], map(values.get, self.new_outputs), strict=True), *caches):
            output.copy_(value)
