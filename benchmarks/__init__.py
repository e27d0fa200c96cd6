"""Each command runs from the repository's root, as `python -m benchmarks.kernels.compare`. See docs/performance.md."""
