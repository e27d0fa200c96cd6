"""patch(), which gives a model's norms a forward() that runs on the kernels. models.py is the place to start."""
