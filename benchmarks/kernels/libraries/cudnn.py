"""The cases that cuDNN offers, through its front end. Each of cuDNN's first few plans is a way."""

import functools
import math
from typing import Any

import cudnn
import torch

from benchmarks.kernels.case import Case
from benchmarks.kernels.libraries.way import Way, form_of
from torch_reference.dtypes import DTYPES
from torch_reference.pipeline import EPS, Tensors

_MOST_PLANS = 3
_STATISTICS = ("mean", "rstd")


@functools.cache
def _handle() -> Any:
    return cudnn.create_handle()


class _Norm:
    """A layer or RMS norm over trailing axes, as a graph of 4-D tensors with one row for each sample."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.width = math.prod(case.parameter_shape)
        self.rows = math.prod(case.shape) // self.width
        self.dtype = DTYPES[case.entry["dtype"]]
        self.eps = torch.full([1, 1, 1, 1], EPS[case.entry["op"]], device="cpu")
        f32 = cudnn.data_type.FLOAT
        self.graph = cudnn.pygraph(intermediate_data_type=f32, compute_data_type=f32, handle=_handle())
        self.inputs = {name: self._input(name) for name in ("x", *case.entry["inputs"])}
        self.eps_input = self.graph.tensor([1] * 4, [1] * 4, torch.float32, is_pass_by_value=True)
        self.outputs = self._outputs()
        for name, tensor in self.outputs.items():
            tensor.set_output(True).set_data_type(torch.float32 if name in _STATISTICS else self.dtype)

    def _input(self, name: str) -> Any:
        rows = 1 if name in ("weight", "bias") else self.rows
        return self.graph.tensor([rows, self.width, 1, 1], [self.width, 1, 1, 1], self.dtype)

    def _outputs(self) -> dict[str, Any]:
        h, weight, wanted = self.inputs["x"], self.inputs["weight"], ("y", *self.case.entry.get("outputs", ()))
        if "residual" in self.inputs:
            h = self.graph.add(h, self.inputs["residual"])
        phase = cudnn.norm_forward_phase.TRAINING if "rstd" in wanted else cudnn.norm_forward_phase.INFERENCE
        if self.case.entry["op"] == "layer_norm":
            y, mean, rstd = self.graph.layernorm(phase, h, weight, self.inputs["bias"], self.eps_input)
        else:
            mean, (y, rstd) = None, self.graph.rmsnorm(phase, h, weight, None, self.eps_input)
        results = {"y": y, "residual_out": h, "mean": mean, "rstd": rstd}
        return {name: results[name] for name in wanted}

    def plans(self) -> list[int]:
        """Builds the first plans that cuDNN supports, and returns their indices."""
        try:
            self.graph.validate()
            self.graph.build_operation_graph()
            self.graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
            self.graph.check_support()
        except cudnn.cudnnGraphNotSupportedError:
            return []
        built = filter(self._builds, range(self.graph.get_execution_plan_count()))
        return [plan for _, plan in zip(range(_MOST_PLANS), built, strict=False)]

    def _builds(self, plan: int) -> bool:
        try:
            self.graph.build_plan_at_index(plan)
        except cudnn.cudnnGraphNotSupportedError:
            return False
        return True

    def launch(self, plan: int, t: Tensors) -> Tensors:
        x = t["x"]
        results = {
            name: x.new_empty(self.rows, dtype=torch.float32) if name in _STATISTICS else torch.empty_like(x)
            for name in self.outputs
        }
        buffers = {tensor: (t | results)[name] for name, tensor in (self.inputs | self.outputs).items()}
        workspace = x.new_empty(self.graph.get_workspace_size_plan_at_index(plan), dtype=torch.uint8)
        cudnn.set_stream(handle=_handle(), stream=torch.cuda.current_stream().cuda_stream)
        self.graph.execute_plan_at_index(buffers | {self.eps_input: self.eps}, workspace, plan, handle=_handle())
        return results


def ways(case: Case) -> list[Way]:
    match form_of(case):
        case (
            "layer_norm bias weight"
            | "layer_norm begin_axis bias weight"
            | "rms_norm weight"
            | "rms_norm residual weight"
        ):
            norm = _Norm(case)
            return [Way(functools.partial(norm.launch, plan)) for plan in norm.plans()]
    return []
