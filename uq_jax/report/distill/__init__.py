"""The report of `distill`."""
