"""Can a classifier's confidence be trusted, and which way to improve it is worth its cost?

The parts load on first use, so scoring never imports Flax or matplotlib.
"""
