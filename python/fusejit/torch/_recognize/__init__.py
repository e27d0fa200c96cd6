"""Exact algebra that says which norm or activation some ATen ops compute, for patch() and the fuser alike."""
