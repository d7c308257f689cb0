"""The page of `evaluate` and `compare`."""
