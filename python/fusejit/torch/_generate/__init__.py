"""generate(), a loop for transformers' models whose steps replay as a CUDA graph. entry.py is the place to start.

All other files here import transformers, so entry.py imports them only when it is called.
"""
