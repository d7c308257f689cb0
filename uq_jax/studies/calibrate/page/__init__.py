"""The page of `calibrate`."""
