"""Studies with their settings. Run one as `python -m experiments.NAME`."""
