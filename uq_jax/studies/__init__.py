"""Whole jobs: a config in, a work directory out."""
