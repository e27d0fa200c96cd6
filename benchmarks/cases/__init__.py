"""The ops and shapes that are timed. Nothing here needs PyTorch."""
