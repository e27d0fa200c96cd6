"""Importing this lets transformers' from_pretrained() load a model that was saved with NarrowLinear layers."""

from fusejit.torch._narrow import quantizer  # noqa: F401
