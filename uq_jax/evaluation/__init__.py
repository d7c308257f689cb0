"""Splits, calibrated log-likelihood, the size curve, DEE and their error bars."""
