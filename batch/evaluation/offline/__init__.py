"""`evaluate` and `analyze`: experiments on held-out rows."""
