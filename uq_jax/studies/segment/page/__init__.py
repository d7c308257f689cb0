"""The page of `segment`."""
