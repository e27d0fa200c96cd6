"""Whole models, under the back ends and after patch()."""
