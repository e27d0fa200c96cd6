"""The ops and shapes of the sweep."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

_ELEMENTS = 40_000_000
_WIDTHS = (
    *(3, 4, 5, 8, 12, 17, 24, 31, 40, 64, 80, 100, 127, 192, 320, 513, 768, 1000, 1152, 2047, 2560, 3584, 4099, 7168),
    *(8191, 12288, 14336, 20000, 28672, 32769, 50257, 65536, 100000, 151936, 262144, 500001, 1000000),
)
_ADD = {"inputs": ["weight", "residual"], "outputs": ["residual_out"]}
_ROW_OPS: dict[str, dict[str, Any]] = {
    "layer norm, bf16": {"op": "layer_norm", "dtype": "bf16", "inputs": ["weight", "bias"]},
    "add + RMS norm, bf16": {"op": "rms_norm", "dtype": "bf16", **_ADD},
    "L2 norm, f32": {"op": "l2_norm", "dtype": "f32"},
    "GELU, f16": {"op": "activation", "dtype": "f16", "activation": "gelu_tanh"},
}
# Channels, and how much smaller than the image a layer is.
_UNET_LAYERS = ((320, 8), (960, 8), (640, 16), (1920, 16), (1280, 32), (2560, 64))
_DECODER_LAYERS = ((512, 8), (512, 4), (256, 2), (128, 1))
_IMAGES = ((1, 512, 512), (2, 768, 512), (4, 1024, 1024), (16, 512, 512), (3, 832, 1216))
_ODD_IMAGES = ((64, 256, 57, 57), (2, 256, 333, 333))
_SMALL_SAMPLES = ((8192, 64, 7, 7), (1024, 256, 14, 14), (512, 2048, 7, 7), (65536, 128, 2, 2), (4096, 32, 16, 16))
_STRIDED = (
    *((1, 3, 8000000), (64, 8, 50176), (16, 256, 6400), (512, 1024, 49), (4096, 2048, 3), (128, 768, 197)),
    *((1, 512, 50001), (1, 4096, 6144), (1, 65536, 384), (4, 1000000, 8)),
    *((2000000, 3, 5), (50000, 64, 8), (8000, 30, 131)),
)


class Point(NamedTuple):
    family: str
    series: str
    entry: dict[str, Any]
    shape: list[int]  # with the sizes that are -1 in the entry


def _case(entry: dict[str, Any], shape: list[int], dynamic: tuple[int, ...]) -> tuple[dict[str, Any], list[int]]:
    declared = [-1 if axis in dynamic else size for axis, size in enumerate(shape)]
    return {**entry, "shape": declared, "name": f"{entry['op']} {declared} as {shape}"}, shape


def _rows() -> Iterator[Point]:
    for (series, entry), width in itertools.product(_ROW_OPS.items(), _WIDTHS):
        yield Point("widths", series, *_case(entry, [_ELEMENTS // width, width], (0,)))
    for dynamic, rows in itertools.product(((), (0,)), (1, 3, 8, 33, 100, 256, 700, 1500, 4000, 10000, 32768)):
        for series, width in (("layer norm, bf16", 1280), ("add + RMS norm, bf16", 4096)):
            label = f"{series}, {width} wide, {'dynamic' if dynamic else 'static'}"
            yield Point("rows", label, *_case(_ROW_OPS[series], [rows, width], dynamic))


def _groups() -> Iterator[Point]:
    entry = {"op": "group_norm", "dtype": "f16", "groups": 32, "inputs": ["weight", "bias"], "activation": "silu"}
    shapes = [
        (part, (batch, channels, height // shrink, width // shrink))
        for part, layers in (("UNet", _UNET_LAYERS), ("decoder", _DECODER_LAYERS))
        for (batch, height, width), (channels, shrink) in itertools.product(_IMAGES, layers)
    ]
    shapes += [("small samples", shape) for shape in _SMALL_SAMPLES] + [("odd sizes", shape) for shape in _ODD_IMAGES]
    for part, (batch, channels, height, width) in shapes:
        first = _case(entry, [batch, channels, height, width], (0, 2, 3))
        last = _case({**entry, "layout": "channels_last"}, [batch, height, width, channels], (0, 1, 2))
        yield Point("group norm", f"{part}, channels first", *first)
        yield Point("group norm", f"{part}, channels last", *last)


def _strided() -> Iterator[Point]:
    for dtype, dynamic, shape in itertools.product(("f32", "f16"), ((), (0, 2)), _STRIDED):
        case = _case({"op": "l2_norm", "dtype": dtype, "axis": 1}, list(shape), dynamic)
        yield Point("strided axis", f"L2 norm, {dtype}, {'dynamic' if dynamic else 'static'}", *case)


def all_points() -> list[Point]:
    return [*_rows(), *_groups(), *_strided()]
