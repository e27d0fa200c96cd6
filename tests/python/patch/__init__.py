"""patch(), and the modules that it swaps in."""
