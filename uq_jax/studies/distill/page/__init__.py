"""The page of `distill`."""
