"""The report of `shift`."""
