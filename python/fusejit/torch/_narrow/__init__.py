"""narrow(), which stores the weights of a model's linear layers as codes."""
