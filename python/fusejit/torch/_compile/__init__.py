"""The back ends of torch.compile. backends.py is the place to start."""
