"""Rewrites a functional ATen graph so that fusejit's ops do what lies between its matrix products.

docs/python-architecture.md has the map. fuse.py is the place to start.
"""
