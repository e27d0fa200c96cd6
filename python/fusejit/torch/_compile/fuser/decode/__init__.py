"""The fuser's passes for graphs of a few tokens, which make the calls of linear and attention."""
