"""Finds the norms, activations, rotations and quantizers of a graph, however they are spelled."""
