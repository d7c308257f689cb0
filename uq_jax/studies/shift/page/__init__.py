"""The page of `shift`."""
