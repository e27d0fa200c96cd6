"""Times the kernels that "fusejit_eager" makes of pointwise code, beside eager PyTorch. Prints a Markdown table."""

from collections.abc import Callable

import torch
from torch.nn import functional

from benchmarks import timing

_WHOLE, _CHANNELS = (16, 1024, 2048), (16, 1024, 1)
# Each has its inputs' shapes, in bf16.
CASES: dict[str, tuple[Callable[..., torch.Tensor], list[tuple[int, ...]]]] = {
    "a sum of three": (lambda a, b, c: a + b + c, [_WHOLE] * 3),
    "Snake": (lambda x, alpha: x + torch.sin(x * alpha) ** 2 / alpha, [_WHOLE, _CHANNELS]),
    "a bias on 7 x 7 pixels": (lambda x, bias: x + bias, [(1024, 640, 7, 7), (640, 1, 1)]),
    "heads to the front": (lambda x: x.transpose(1, 2).contiguous(), [(16, 1024, 32, 64)]),
    "a transpose": (lambda x: x.mT.contiguous(), [_WHOLE]),
    "a transpose to rows of 49": (lambda x: x.mT.contiguous(), [(16384, 49, 32)]),
    "upsampling, channels first": (lambda x: functional.interpolate(x, scale_factor=2.0), [(4, 256, 128, 128)]),
    "upsampling, channels last": (
        lambda x: functional.interpolate(x.movedim(-1, 1), scale_factor=2.0),
        [(4, 128, 128, 256)],
    ),
}


@torch.no_grad()
def over_floor(function: Callable[..., torch.Tensor], shapes: list[tuple[int, ...]]) -> list[float]:
    """The fused time and eager PyTorch's."""
    sets = [[torch.rand(shape, device="cuda").bfloat16() + 0.5 for shape in shapes] for _ in range(4)]
    fused = torch.compile(function, backend="fusejit_eager", dynamic=False, fullgraph=True)
    result = fused(*sets[0])
    torch.testing.assert_close(result.float(), function(*(x.float() for x in sets[0])), rtol=8e-3, atol=1e-3)
    floor = timing.floor_time(sum(x.nbytes for x in (*sets[0], result)))
    return [timing.median_time(lambda inputs, run=run: run(*inputs), sets)[0] / floor for run in (fused, function)]  # type: ignore[misc]


def main() -> None:
    print("| time / floor | fusejit | eager PyTorch |\n|---|--:|--:|")
    for name, case in CASES.items():
        print(f"| {name} | {' | '.join(f'{ratio:.2f}' for ratio in over_floor(*case))} |")


if __name__ == "__main__":
    main()
