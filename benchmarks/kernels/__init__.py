"""Single ops, against a plain copy and against other libraries."""
