"""How each library computes a case."""
