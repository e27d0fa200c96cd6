"""The ops of a decode step, against their floors and the libraries in PyTorch."""
