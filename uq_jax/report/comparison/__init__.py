"""The report of `compare` and `evaluate`."""
