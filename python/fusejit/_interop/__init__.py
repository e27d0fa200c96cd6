"""Other libraries' tensors and streams: PyTorch's, CuPy's, and any that speak DLPack."""
