"""Prediction files, saved calibrators and the work directory."""
