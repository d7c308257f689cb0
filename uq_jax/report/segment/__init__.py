"""The report of `segment`."""
