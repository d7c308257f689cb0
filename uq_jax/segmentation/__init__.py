"""Scores, calibrators and inference for networks that label every pixel."""
