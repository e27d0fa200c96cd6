"""Questions about a functional ATen graph. Nothing here changes one."""
