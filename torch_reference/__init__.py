"""The ops of docs/ops.md in PyTorch, for the tests and the benchmarks. Nothing here may import fusejit."""
