"""The scripts of examples/recipes, on small checkpoints."""
