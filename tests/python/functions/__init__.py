"""The functions and Op, called directly or traced."""
